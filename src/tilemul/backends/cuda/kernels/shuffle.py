"""The product with a's rows passed between a warp's lanes, and no shared memory. 32-bit types.

A warp owns 8 rows and 32 columns of the result, a column for each lane. Lane l fetches term l of
each row of a. Then, for each of the 32 terms, every lane asks the lane that holds it:

    total[row] += shuffle(a[row], from lane e) * b[e, own column]
"""

from collections.abc import Iterator

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .costs import Pace, tiled_routes
from .layouts import FROM_LANE, LANES, indices, shuffle
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    addresses,
    biased,
    count_tiles,
    depth_of,
    locate_tile,
    matrix_start,
    product_arguments,
    write_result,
)

SIDE = gl.constexpr(LANES)
OWNERS = gl.constexpr(gl.BlockedLayout([8, 1], [1, LANES], [4, 1], [1, 0]))


@gluon.jit
def shuffle_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    SUM: gl.constexpr,
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SIDE, SIDE)
    lanes = indices(SIDE, 1, OWNERS)
    rows, columns = row + indices(SIDE, 0, OWNERS), column + lanes
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    total = gl.zeros((SIDE, SIDE), SUM, OWNERS)
    for done in range(0, depth, SIDE):
        present = (rows < c.rows) & (done + lanes < depth)
        held = gl.load(addresses(a_start, a, rows, done + lanes), present, 0).to(SUM)
        for e in gl.static_range(SIDE):
            where = addresses(b_start, b, columns, done + e)
            term = gl.load(where, (columns < c.columns) & (done + e < depth), 0).to(SUM)
            total += shuffle(held, e, FROM_LANE) * term
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    total = biased(total, c, rows, columns, factors)
    write_result(where, total, (rows < c.rows) & (columns < c.columns), factors)


def launches(p: Product, scratch: Scratch) -> list[Launch]:
    return [Launch.of(shuffle_product, count_tiles(p, LANES, LANES), **product_arguments(p))]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if accumulator(p).itemsize == 4:
        yield from tiled_routes(p, gpu, launches, (LANES, LANES, LANES), Pace(0.2, 0.4, 4, 1.5e-6))
