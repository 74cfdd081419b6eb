"""The product of packed planes on the tensor cores, in plain Triton, for sm_80 and later.

A program owns one tile of the result. With two slices, a @ b is `high high` plus the two cross
products; `low low` is under the rounding error. Tensor cores cut each term off 25 bits under the
largest in their sum, so each block of `high high` is summed from zero and added to the total
outside them; where a line is peaked, each 16 terms are. The cross products weigh 2^-11, and can
stay inside.
"""

import triton
import triton.language as tl

from ....problem import Product
from ..launch import Launch
from .slices import BLOCK, LOW_SCALE, PEAKED, SCALE, Packed, note, unscaled
from .tiles import (
    Factors,
    View,
    addresses,
    batch_offset,
    biased,
    count_tiles,
    factors_of,
    locate_tile,
    matrix_start,
    segments_of,
    view,
)

ROWS = tl.constexpr(128)
COLUMNS = tl.constexpr(64)
SHORT_SPAN = tl.constexpr(16)  # the terms in one instruction


@triton.jit
def store_tile(
    total: tl.tensor,
    a: Packed,
    b: Packed,
    c: View,
    batch: tl.tuple,
    index: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    factors: Factors,
) -> None:
    """Undoes the lines' scales. `rows` is a column vector and `columns` a row vector."""
    a_lines = batch_offset(index, batch, a.batch) + rows
    b_lines = batch_offset(index, batch, b.batch) + columns
    row_scale = tl.load(note(a, SCALE, a_lines), rows < c.rows)
    column_scale = tl.load(note(b, SCALE, b_lines), columns < c.columns)
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    inside = (rows < c.rows) & (columns < c.columns)
    total = unscaled(total, row_scale, column_scale)
    tl.store(where, biased(total, c, rows, columns, factors), inside)


@triton.jit
def sum_blocks(
    a_at: tl.tensor, b_at: tl.tensor, depth: tl.tensor, SLICES: tl.constexpr, SPAN: tl.constexpr
) -> tl.tensor:
    """One tile's scaled sums, from the starts of its packed lines."""
    a_at, b_at = a_at + tl.arange(0, SPAN)[None, :], b_at + tl.arange(0, SPAN)[:, None]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    cross = tl.zeros((ROWS, COLUMNS), tl.float32)
    for block in range(0, depth * SLICES, BLOCK * SLICES):
        for k in tl.static_range(0, BLOCK, SPAN):
            a_high, b_high = tl.load(a_at + block + k), tl.load(b_at + block + k)
            if SLICES == 1:
                total = tl.dot(a_high, b_high, total)
            else:
                # Written as `+`, Triton would move the addition into the tensor cores.
                total = tl.fma(tl.dot(a_high, b_high), 1.0, total)
                cross = tl.dot(tl.load(a_at + block + k + BLOCK), b_high, cross)
                cross = tl.dot(a_high, tl.load(b_at + block + k + BLOCK), cross)
    return total + cross * (1 / LOW_SCALE)


@triton.jit
def multiply_planes(
    a: Packed,
    b: Packed,
    c: View,
    batch: tl.tuple,
    factors: Factors,
    depth: tl.tensor,
    SLICES: tl.constexpr,
) -> None:
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    rows = row + tl.arange(0, ROWS)[:, None]
    columns = column + tl.arange(0, COLUMNS)[None, :]
    # Past the edge, the last line is read again and its result dropped.
    a_lines = batch_offset(index, batch, a.batch) + tl.minimum(rows, c.rows - 1)
    b_lines = batch_offset(index, batch, b.batch) + tl.minimum(columns, c.columns - 1)
    a_at, b_at = a.planes + a_lines * (depth * SLICES), b.planes + b_lines * (depth * SLICES)
    peaked = tl.max(tl.load(note(a, PEAKED, a_lines))) | tl.max(tl.load(note(b, PEAKED, b_lines)))
    if SLICES == 2 and peaked > 0:
        total = sum_blocks(a_at, b_at, depth, SLICES, SHORT_SPAN)
    else:
        total = sum_blocks(a_at, b_at, depth, SLICES, BLOCK)
    store_tile(total, a, b, c, batch, index, rows, columns, factors)


def launch(p: Product, a: Packed, b: Packed, slices: int) -> Launch:
    return Launch.of(
        multiply_planes,
        count_tiles(p, ROWS.value, COLUMNS.value),
        warps=8,
        stages=3,
        a=a,
        b=b,
        c=view(p.c, p.m, p.n),
        batch=p.batch,
        factors=factors_of(p),
        depth=segments_of(p).depth,
        SLICES=slices,
    )
