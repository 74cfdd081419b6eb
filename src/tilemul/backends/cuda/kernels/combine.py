"""Moves a result from scratch to its place: adds its segments in order, and applies the factors.

A program owns a tile of the result, shaped to fit it. It reads several segments at once where
there are many, and adds those in a fixed tree.
"""

import triton
import triton.language as tl

from ....problem import Product
from ..launch import Launch
from .tiles import (
    Factors,
    View,
    addresses,
    count_tiles,
    factors_of,
    locate_tile,
    matrix_start,
    view,
    write_result,
)


@triton.jit
def combine(
    parts: View,
    c: View,
    batch: tl.tuple,
    segments: tl.tensor,
    factors: Factors,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    rows = row + tl.arange(0, ROWS)[:, None]
    columns = column + tl.arange(0, COLUMNS)[None, :]
    inside = (rows < c.rows) & (columns < c.columns)
    size = parts.rows.to(tl.int64) * parts.columns
    first = addresses(parts.start + index.to(tl.int64) * segments * size, parts, rows, columns)
    if AT_ONCE == 1:
        total = tl.load(first, inside)
        for segment in range(1, segments):
            total += tl.load(first + segment * size, inside)
    else:
        sums = tl.zeros((AT_ONCE, ROWS, COLUMNS), first.dtype.element_ty)
        for done in range(0, segments, AT_ONCE):
            group = done + tl.arange(0, AT_ONCE)[:, None, None]
            sums += tl.load(first[None] + group * size, inside[None] & (group < segments), 0)
        total = tl.sum(sums, 0)
    write_result(addresses(matrix_start(c, batch, index), c, rows, columns), total, inside, factors)


def launch(staged: Product, p: Product) -> Launch:
    """`staged` is `p` as it was run: dense, and with its segments as a last batch axis."""
    segments = staged.matrices // p.matrices
    at_once = 1 if segments <= 4 else 16 if segments <= 64 else 256
    elements = 2048 // at_once
    columns = min(elements, 4 if p.n <= 4 else 32 if p.n <= 64 else 256)
    return Launch.of(
        combine,
        count_tiles(p, elements // columns, columns),
        parts=view(staged.c, p.m, p.n),
        c=view(p.c, p.m, p.n),
        batch=p.batch,
        segments=segments,
        factors=factors_of(p),
        ROWS=elements // columns,
        COLUMNS=columns,
        AT_ONCE=at_once,
    )
