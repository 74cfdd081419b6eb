"""Moves a result from scratch to its place: adds its segments in order, and applies the factors.

A program owns a tile of the result, shaped to fit it. It reads several segments at once where
there are many, and adds those in a fixed tree.
"""

from typing import Any

import triton
import triton.language as tl

from ....layout import ALIGNMENT
from ....problem import Operand, Product
from ..launch import Int64, Launch, Multiple
from .complexes import real_parts, write_complex
from .modular import BY_A_WORD, Modulus, modulus_of, reduced, residue
from .tiles import (
    Factors,
    View,
    addresses,
    biased,
    count_tiles,
    factors_of,
    is_wide,
    locate_tile,
    matrix_start,
    turned,
    view,
    write_result,
)


@triton.jit
def summed(
    first: tl.tensor,
    inside: tl.tensor,
    segments: tl.tensor,
    size: tl.tensor,
    AT_ONCE: tl.constexpr,
    SUM: tl.constexpr,
) -> tl.tensor:
    """The sum of the segments that lie `size` apart."""
    if AT_ONCE == 1:
        total = tl.load(first, inside).to(SUM)
        for segment in range(1, segments):
            total += tl.load(first + segment * size, inside).to(SUM)
    else:
        sums = tl.zeros((AT_ONCE, first.shape[0], first.shape[1]), SUM)
        for done in range(0, segments, AT_ONCE):
            group = done + tl.arange(0, AT_ONCE)[:, None, None]
            sums += tl.load(first[None] + group * size, inside[None] & (group < segments), 0).to(
                SUM
            )
        total = tl.sum(sums, 0)
    return total


@triton.jit
def locate(
    parts: View, c: View, batch: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A tile in the first segment and in the result, which of it lies inside, and its places."""
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    rows = row + turned(tl.arange(0, ROWS)[:, None], c)
    columns = column + turned(tl.arange(0, COLUMNS)[None, :], c)
    first = addresses(matrix_start(parts, batch, index), parts, rows, columns)
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    return first, where, (rows < c.rows) & (columns < c.columns), rows, columns


@triton.jit
def combine(
    parts: View,
    c: View,
    batch: tl.tuple,
    segments: tl.tensor,
    size: tl.tensor,
    factors: Factors,
    modulus: Modulus,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    first, where, inside, rows, columns = locate(parts, c, batch, ROWS, COLUMNS)
    if modulus is None:
        total = summed(first, inside, segments, size, AT_ONCE, first.dtype.element_ty)
    else:  # residues would overflow, so their words are summed apart
        words = first.to(tl.pointer_type(tl.uint32))
        high = summed(words + 1, inside, segments, 2 * size, AT_ONCE, tl.int64)
        low = summed(words, inside, segments, 2 * size, AT_ONCE, tl.int64)
        total = reduced(residue(high, modulus, BY_A_WORD) + low, modulus)
    write_result(where, biased(total, c, rows, columns, factors), inside, factors)


@triton.jit
def combine_complex(
    parts: View,
    c: View,
    batch: tl.tuple,
    segments: tl.tensor,
    size: tl.tensor,
    factors: Factors,
    a_imaginary: tl.tensor,
    b_imaginary: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    first, where, inside, _, _ = locate(parts, c, batch, ROWS, COLUMNS)
    SUM: tl.constexpr = first.dtype.element_ty
    real = summed(first, inside, segments, size, AT_ONCE, SUM)
    imaginary = tl.zeros(real.shape, SUM)
    if a_imaginary is not None:
        imaginary += summed(first + a_imaginary, inside, segments, size, AT_ONCE, SUM)
    if b_imaginary is not None:
        imaginary += summed(first + b_imaginary, inside, segments, size, AT_ONCE, SUM)
        if a_imaginary is not None:
            real -= summed(first + a_imaginary + b_imaginary, inside, segments, size, AT_ONCE, SUM)
    write_complex(where, real, imaginary, inside, factors)


def launch(staged: Product, p: Product) -> Launch:
    """`staged` is `p` as it was run, with any segments as a last batch axis."""
    if p.c.dtype.kind == "c":
        return launch_complex(staged, real_parts(staged.c), None, 1, p)
    # Only residues that came in segments are still to be reduced.
    modulus = modulus_of(p) if staged.whole_k else tl.constexpr(None)
    return _launch(combine, staged, staged.c, p, modulus=modulus)


def launch_complex(
    staged: Product, parts: Operand, a_imaginary: int | None, b_imaginary: int | None, p: Product
) -> Launch:
    """`parts` has the products of real parts. Those in which a's or b's imaginary part stands in
    lie this many elements further on, or nowhere if the operand is real."""
    a, b = (tl.constexpr(None) if x is None else Int64(x) for x in (a_imaginary, b_imaginary))
    return _launch(combine_complex, staged, parts, p, a_imaginary=a, b_imaginary=b)


def _launch(kernel: Any, staged: Product, parts: Operand, p: Product, **own: Any) -> Launch:
    segments, size = (staged.batch[-1], parts.batch[-1]) if staged.whole_k else (1, 0)
    at_once = next((count for count in (1, 4, 16) if segments <= 4 * count), 256)
    elements = 2048 // at_once
    columns = min(elements, 4 if p.n <= 4 else 32 if p.n <= 64 else 256)
    first = view(parts, p.m, p.n)
    width = ALIGNMENT // parts.dtype.itemsize if is_wide(first) else 1
    return Launch.of(
        kernel,
        count_tiles(p, elements // columns, columns),
        parts=first._replace(batch=first.batch[: len(p.batch)]),
        c=view(real_parts(p.c), p.m, p.n),
        batch=p.batch,
        segments=segments,
        size=Multiple(Int64(size), width),
        factors=factors_of(p),
        ROWS=elements // columns,
        COLUMNS=columns,
        AT_ONCE=at_once,
        **own,
    )
