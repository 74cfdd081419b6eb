"""The register-tiled product of complex numbers, in one launch and for any strides.

As in fma.py, a program owns one tile of the result. It reads whole numbers and parts them, and each
part of a slab then serves two of the four real products.
"""

from typing import Any

import triton
import triton.language as tl

from ....problem import Product
from ..launch import Launch, Scratch, element_type
from .complexes import in_real_parts, with_factors
from .fma import Form
from .tiles import (
    Factors,
    Segments,
    View,
    addresses,
    count_tiles,
    depth_of,
    factors_of,
    locate_tile,
    matrix_start,
    product_arguments,
    tile_at,
)


@triton.jit
def pairs_at(
    corner: tl.tensor,
    x: View,
    rows_left: tl.tensor,
    columns_left: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The addresses of a tile's parts, with memory's way last, and which lie inside the matrix."""
    SIZE: tl.constexpr = corner.dtype.element_ty.primitive_bitwidth // 4
    if x.row_major:
        down, flat = tl.arange(0, ROWS)[:, None], tl.arange(0, 2 * COLUMNS)[None, :]
        across = flat // 2
    else:
        flat, across = tl.arange(0, 2 * ROWS)[None, :], tl.arange(0, COLUMNS)[:, None]
        down = flat // 2
    where = corner + (down.to(tl.int64) * x.row + across.to(tl.int64) * x.column + flat % 2)
    where = tl.max_contiguous(tl.multiple_of(where, [1, SIZE]), [1, 2])
    return where, (down < rows_left) & (across < columns_left)


@triton.jit
def read_parts(
    x: View,
    start: tl.tensor,
    line: tl.tensor,
    done: tl.tensor,
    depth: tl.tensor,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
    TERM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    corner = addresses(start, x, line, done)
    where, inside = pairs_at(corner, x, x.rows - line, depth - done, LINES, STEP)
    pairs = tl.load(where, inside, 0).to(TERM)
    real, imaginary = tl.split(pairs.reshape(pairs.shape[0], pairs.shape[1] // 2, 2))
    if not x.row_major:
        real, imaginary = real.T, imaginary.T
    return real, imaginary


@triton.jit
def complex_tiles(
    a: View,
    b: View,
    c: View,
    batch: tl.tuple,
    segments: Segments,
    factors: Factors,
    TERM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    real, imaginary = tl.zeros((ROWS, COLUMNS), TERM), tl.zeros((ROWS, COLUMNS), TERM)
    for done in range(0, depth, STEP):
        x, y = read_parts(a, a_start, row, done, depth, ROWS, STEP, TERM)
        u, v = read_parts(b, b_start, column, done, depth, COLUMNS, STEP, TERM)
        real = tl.dot(x, u.T, real, input_precision="ieee", out_dtype=TERM)
        imaginary = tl.dot(x, v.T, imaginary, input_precision="ieee", out_dtype=TERM)
        real = tl.dot(y, v.T * -1, real, input_precision="ieee", out_dtype=TERM)
        imaginary = tl.dot(y, u.T, imaginary, input_precision="ieee", out_dtype=TERM)

    start = matrix_start(c, batch, index)
    down, across = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    where, inside = tile_at(start, c, row, column, down, across)
    real, imaginary = with_factors(where, real, imaginary, inside, factors)
    if not c.row_major:
        real, imaginary = real.T, imaginary.T
    corner = addresses(start, c, row, column)
    where, inside = pairs_at(corner, c, c.rows - row, c.columns - column, ROWS, COLUMNS)
    pairs = tl.join(real, imaginary).to(corner.dtype.element_ty)
    tl.store(where, pairs.reshape(where.shape), inside)


def launches(form: Form, p: Product, scratch: Scratch) -> list[Launch]:
    p, tile = p.T if form.is_transposed else p, form.tile
    arguments: dict[str, Any] = {**product_arguments(in_real_parts(p)), "factors": factors_of(p)}
    launch = Launch.of(
        complex_tiles,
        count_tiles(p, tile.rows, tile.columns),
        warps=tile.warps,
        stages=tile.stages,
        **arguments,
        TERM=element_type(form.term),
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        STEP=tile.step,
    )
    return [launch]
