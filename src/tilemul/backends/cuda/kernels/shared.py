"""The product through a shared-memory tile, for every real type and any strides.

A program of 256 threads owns 64 x 64 of the result, and each thread 4 x 4 of that. The threads
fetch a slab of a and one of b together, reading along memory, and lay both down with k as the slow
axis. So each value comes from global memory once and is used 64 times, whatever the layout.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .costs import Pace, tiled_routes
from .layouts import indices
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    addresses,
    biased,
    count_tiles,
    depth_of,
    input_views,
    is_wide,
    locate_tile,
    matrix_start,
    product_arguments,
    view,
    write_result,
)

SIDE = gl.constexpr(64)
STEPS = (16, 8)  # terms in a slab
WARPS = 8
OWNERS = gl.constexpr(gl.BlockedLayout([4, 4], [2, 16], [WARPS, 1], [1, 0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


@gluon.constexpr_function
def readers(step: int, along_terms: bool) -> Any:
    if along_terms:
        return gl.BlockedLayout([step // 4, 1], [2, 16], [2, 4], [0, 1])
    return gl.BlockedLayout([1, step // 4], [step // 8, 256 // step], [8, 1], [1, 0])


@gluon.jit
def slab(
    x: View,
    start: gl.tensor,
    line: gl.tensor,
    done: gl.tensor,
    depth: gl.tensor,
    STEP: gl.constexpr,
) -> gl.tensor:
    """STEP terms of SIDE lines. Past an edge it holds zeros, which add nothing."""
    LAYOUT: gl.constexpr = readers(STEP, x.row_major)
    terms, lines = indices(STEP, 0, LAYOUT), line + indices(SIDE, 1, LAYOUT)
    where = addresses(start, x, lines, terms) + gl.cast(done, gl.int64) * x.column
    return gl.load(where, (terms < depth - done) & (lines < x.rows), 0)


@gluon.jit
def tile_product(
    a: View,
    b: View,
    a_start: gl.tensor,
    b_start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    depth: gl.tensor,
    SUM: gl.constexpr,
    STEP: gl.constexpr = 16,
) -> gl.tensor:
    PRODUCTS: gl.constexpr = gl.BlockedLayout([4, STEP, 4], [2, 1, 16], [8, 1, 1], [2, 0, 1])
    a_shared = gl.allocate_shared_memory(SUM, [STEP, SIDE], PLAIN)
    b_shared = gl.allocate_shared_memory(SUM, [STEP, SIDE], PLAIN)
    total = gl.zeros((SIDE, SIDE), SUM, OWNERS)
    a_next, b_next = slab(a, a_start, row, 0, depth, STEP), slab(b, b_start, column, 0, depth, STEP)
    for done in range(0, depth, STEP):
        a_shared.store(a_next.to(SUM))
        b_shared.store(b_next.to(SUM))
        a_next = slab(a, a_start, row, done + STEP, depth, STEP)  # on its way during the arithmetic
        b_next = slab(b, b_start, column, done + STEP, depth, STEP)
        left = a_shared.permute((1, 0)).load(gl.SliceLayout(2, PRODUCTS))[:, :, None]
        right = b_shared.load(gl.SliceLayout(0, PRODUCTS))[None, :, :]
        total += gl.convert_layout(gl.sum(left * right, 1), OWNERS)
    return total


@gluon.jit
def shared_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    SUM: gl.constexpr,
    STEP: gl.constexpr,
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SIDE, SIDE)
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    total = tile_product(a, b, a_start, b_start, row, column, depth, SUM, STEP)
    rows, columns = row + indices(SIDE, 0, OWNERS), column + indices(SIDE, 1, OWNERS)
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    total = biased(total, c, rows, columns, factors)
    write_result(where, total, (rows < c.rows) & (columns < c.columns), factors)


def launches(step: int, p: Product, scratch: Scratch) -> list[Launch]:
    programs = count_tiles(p, SIDE.value, SIDE.value)
    return [Launch.of(shared_product, programs, warps=WARPS, STEP=step, **product_arguments(p))]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    share = {"float32": 0.46, "float64": 0.32}.get(accumulator(p).name, 0.87)
    turned = sum(x.row_major.value for x in input_views(p))
    stores = 128 / (min(4, ALIGNMENT // p.c.dtype.itemsize) if is_wide(view(p.c, p.m, p.n)) else 1)
    resident = 3 if accumulator(p).itemsize == 4 else 2
    for step in STEPS:
        pace = Pace(share, 0.98, resident, 0.35e-6, 15 + 2.7 * turned * step, 55 + 9.7 * stores)
        tile = (SIDE.value, SIDE.value, step)
        yield from tiled_routes(p, gpu, partial(launches, step), tile, pace)
