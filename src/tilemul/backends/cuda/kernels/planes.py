"""The product of integer limbs or of half types on the tensor cores, in plain Triton.

A program owns one tile of the result. It multiplies each pair of limbs whose product can reach the
result, from the largest shift down, and moves its total up a byte between shifts (Horner's rule).
A half type is its own single limb. Tensor cores take only so many terms before an int32 overflows
or a float32 has lost too much, so they sum spans, which are added outside them.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....layout import DType
from ....problem import Product
from ..launch import Launch
from . import limbs
from .modular import BY_A_BYTE, Modulus, modulus_of, reduced, residue
from .tiles import (
    Factors,
    Segments,
    View,
    batch_offset,
    biased,
    count_tiles,
    depth_of,
    locate_tile,
    longest_sum,
    matrix_start,
    product_arguments,
    tile_at,
    write_result,
)

SIDE = tl.constexpr(128)
NOTES = tl.constexpr(64)  # the most for one tile's lines


class Planes(NamedTuple):
    """An operand as the tensor cores read it: all its matrices in one, with aligned rows."""

    start: Any
    pitch: Any  # elements from one row of memory to the next
    batch: Any  # the strides of the product's batch, in rows of memory
    rows: Any  # lines in each matrix
    columns: Any  # terms in each line
    along_k: Any  # compiled in: whether a row of memory is a line, or one term of all lines
    limbs: Any  # compiled in: the most that there can be
    notes: Any  # from packing, where there can be several
    shares: Any


class Pass(NamedTuple):
    """The tile in which the pairs of limbs at some shifts are multiplied."""

    rows: int
    columns: int
    shifts: range


def block_of(dtype: DType) -> int:
    """The terms in one step."""
    return 128 // dtype.itemsize


def span_of(p: Product) -> int:
    """The most steps within the tensor cores."""
    return longest_sum(p.a.dtype) // block_of(p.a.dtype) if p.sum_dtype.kind == "f" else 1023


@triton.jit
def limbs_in(
    x: Planes, origin: tl.tensor, line: tl.tensor, places: tl.tensor, LINES: tl.constexpr
) -> tl.tensor:
    """How many a tile's lines need. `origin` is their matrix's first row of memory."""
    if x.limbs == 1:
        return 1
    else:
        groups, group = tl.cdiv(x.rows, limbs.LINES), line // limbs.LINES
        first = x.notes + (origin // x.rows * groups + group) * x.shares
        count = tl.minimum(groups - group, LINES // limbs.LINES) * x.shares
        return tl.max(tl.load(first + places, places < count, 1))


@triton.jit
def top_shift(a_limbs: tl.tensor, b_limbs: tl.tensor, KEPT: tl.constexpr) -> tl.tensor:
    return tl.minimum(a_limbs + b_limbs - 2, KEPT - 1)


@triton.jit
def limbs_at(
    shift: tl.tensor, a_limbs: tl.tensor, b_limbs: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The range of a's limbs that meet one of b's at this shift."""
    return tl.maximum(shift - b_limbs + 1, 0), tl.minimum(shift + 1, a_limbs)


@triton.jit
def carried(total: tl.tensor, modulus: Modulus) -> tl.tensor:
    if modulus is not None:
        total = residue(total, modulus, BY_A_BYTE)
    elif total.dtype.is_int():
        total = total << 8
    return total


@triton.jit
def term_at(x: Planes, limb: tl.tensor, segments: Segments, index: tl.tensor) -> tl.tensor:
    """Where a limb's terms start in a line, for the segment that this index takes."""
    first = (index % segments.count).to(tl.int32) * segments.depth
    if x.limbs > 1:
        first += limb * tl.cdiv(x.columns, limbs.BLOCK) * limbs.BLOCK
    return first


@triton.jit
def read_block(
    x: Planes, origin: tl.tensor, line: tl.tensor, term: tl.tensor, left: tl.tensor
) -> tl.tensor:
    """One step of a tile's lines. `left` counts the terms that remain, if they are fewer."""
    BLOCK: tl.constexpr = 1024 // x.start.dtype.element_ty.primitive_bitwidth
    lines, terms = line + tl.arange(0, SIDE)[:, None], tl.arange(0, BLOCK)[None, :]
    if x.along_k:
        where = x.start + (origin + lines) * x.pitch + term + terms
        inside = lines < x.rows
    else:
        where = x.start + (origin + term + terms) * x.pitch + lines
        inside = lines < tl.cdiv(x.rows, 8) * 8  # whole loads; the surplus results are dropped
    if left is not None:
        inside &= terms < left
    return tl.load(where, inside, 0)


@triton.jit
def multiply_limbs(
    a: Planes,
    b: Planes,
    c: View,
    batch: tl.tuple,
    segments: Segments,
    factors: Factors,
    modulus: Modulus,
    SUM: tl.constexpr,
    KEPT: tl.constexpr,
    BLOCK: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    PART: tl.constexpr = tl.int32 if SUM.is_int() else tl.float32
    index, row, column = locate_tile(tl.program_id(0), c, SIDE, SIDE)
    a_origin, b_origin = batch_offset(index, batch, a.batch), batch_offset(index, batch, b.batch)
    a_limbs = limbs_in(a, a_origin, row, tl.arange(0, NOTES), SIDE)
    b_limbs = limbs_in(b, b_origin, column, tl.arange(0, NOTES), SIDE)
    depth = depth_of(a, segments, index)
    blocks = depth // BLOCK
    total = tl.zeros((SIDE, SIDE), SUM)
    for shift in range(top_shift(a_limbs, b_limbs, KEPT), -1, -1):
        total = carried(total, modulus)
        first, end = limbs_at(shift, a_limbs, b_limbs)
        for limb in range(first, end):
            a_k, b_k = term_at(a, limb, segments, index), term_at(b, shift - limb, segments, index)
            for done in range(0, tl.cdiv(depth, BLOCK), SPAN):
                part = tl.zeros((SIDE, SIDE), PART)
                for block in range(done, tl.minimum(done + SPAN, blocks)):
                    left = read_block(a, a_origin, row, a_k + block * BLOCK, None)
                    right = read_block(b, b_origin, column, b_k + block * BLOCK, None)
                    part = tl.dot(left, right.T, part, out_dtype=PART)
                if (done + SPAN > blocks) & (depth % BLOCK > 0):
                    left = read_block(a, a_origin, row, a_k + blocks * BLOCK, depth % BLOCK)
                    right = read_block(b, b_origin, column, b_k + blocks * BLOCK, depth % BLOCK)
                    part = tl.dot(left, right.T, part, out_dtype=PART)
                total += part.to(SUM)
    down, across = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    where, inside = tile_at(matrix_start(c, batch, index), c, row, column, down, across)
    total = biased(total, c, row + down, column + across, factors)
    write_result(where, reduced(total, modulus), inside, factors)


def launches(p: Product, a: Planes, b: Planes) -> list[Launch]:
    arguments: dict[str, Any] = {**product_arguments(p), "a": a, "b": b}
    launch = Launch.of(
        multiply_limbs,
        count_tiles(p, SIDE.value, SIDE.value),
        warps=8,
        stages=3,
        **arguments,
        modulus=modulus_of(p),
        KEPT=limbs.kept(p),
        BLOCK=block_of(a.start.dtype),
        SPAN=span_of(p),
    )
    return [launch]
