"""The product through a shared-memory tile, for every real type and any strides.

A program of 256 threads owns 64 x 64 of the result, and each thread 4 x 4 of that. The threads
fetch a slab of a and one of b together, reading along memory, and lay both down with k as the slow
axis. So each value comes from global memory once and is used 64 times, whatever the layout.
"""

from collections.abc import Iterator

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .costs import Pace, tiled_routes
from .layouts import indices
from .tiles import (
    Factors,
    Segments,
    View,
    addresses,
    biased,
    count_tiles,
    depth_of,
    locate_tile,
    matrix_start,
    product_arguments,
    write_result,
)

SIDE = gl.constexpr(64)
STEP = gl.constexpr(16)
WARPS = 8
OWNERS = gl.constexpr(gl.BlockedLayout([4, 4], [2, 16], [WARPS, 1], [1, 0]))
PRODUCTS = gl.constexpr(gl.BlockedLayout([4, STEP.value, 4], [2, 1, 16], [WARPS, 1, 1], [2, 0, 1]))
ALONG_TERMS = gl.constexpr(gl.BlockedLayout([4, 1], [2, 16], [2, 4], [0, 1]))
ALONG_LINES = gl.constexpr(gl.BlockedLayout([1, 4], [2, 16], [WARPS, 1], [1, 0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


@gluon.jit
def slab(
    x: View, start: gl.tensor, line: gl.tensor, done: gl.tensor, depth: gl.tensor
) -> gl.tensor:
    """STEP terms of SIDE lines. Past an edge it holds zeros, which add nothing."""
    LAYOUT: gl.constexpr = ALONG_TERMS if x.row_major else ALONG_LINES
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
) -> gl.tensor:
    a_shared = gl.allocate_shared_memory(SUM, [STEP, SIDE], PLAIN)
    b_shared = gl.allocate_shared_memory(SUM, [STEP, SIDE], PLAIN)
    total = gl.zeros((SIDE, SIDE), SUM, OWNERS)
    a_next, b_next = slab(a, a_start, row, 0, depth), slab(b, b_start, column, 0, depth)
    for done in range(0, depth, STEP):
        a_shared.store(a_next.to(SUM))
        b_shared.store(b_next.to(SUM))
        a_next = slab(a, a_start, row, done + STEP, depth)  # on its way during the arithmetic
        b_next = slab(b, b_start, column, done + STEP, depth)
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
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SIDE, SIDE)
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    total = tile_product(a, b, a_start, b_start, row, column, depth_of(a, segments, index), SUM)
    rows, columns = row + indices(SIDE, 0, OWNERS), column + indices(SIDE, 1, OWNERS)
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    total = biased(total, c, rows, columns, factors)
    write_result(where, total, (rows < c.rows) & (columns < c.columns), factors)


def launches(p: Product, scratch: Scratch) -> list[Launch]:
    programs = count_tiles(p, SIDE.value, SIDE.value)
    return [Launch.of(shared_product, programs, warps=WARPS, **product_arguments(p))]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    pace = Pace(0.5, 0.6, 3, 0.5e-6)
    yield from tiled_routes(p, gpu, launches, (SIDE.value, SIDE.value, STEP.value), pace)
