"""Short complex sums in one launch, as outer products added up in registers.

A row of the result is taken as real numbers, so its stores are wide. The thread that owns a part
reads the same part of b, and the other one, which is what embed.py would have written out:

    real part         x u + y (-v)
    imaginary part    x v + y u          for the terms x + iy of a and u + iv of b
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .complexes import in_real_parts
from .costs import Pace, splits_sectors, tiled_routes
from .layouts import blocked, indices
from .tiles import (
    View,
    addresses,
    count_tiles,
    input_views,
    locate_tile,
    matrix_start,
    tile_at,
    widest_view,
)

_LONGEST = 16
_TILES = ((4, 256), (16, 64), (64, 16), (256, 4))  # in complex numbers
_PACE = Pace(0.9, 0.86, 8, 0.3e-6, 80, 100)
_SEAM_SECONDS = 0.55e-9  # for a sector that two programs write


@gluon.jit
def outer_products(
    a: View, b: View, c: View, batch: gl.tuple, SHAPE: gl.tuple, LAYOUT: gl.constexpr
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SHAPE[0], SHAPE[1])
    down, across = indices(SHAPE[0], 0, LAYOUT), indices(SHAPE[1], 1, LAYOUT)
    # Past the edge, the last line is read again and its result dropped.
    rows, columns = (
        gl.minimum(row + down, a.rows - 1),
        gl.minimum((column + across) // 2, b.rows - 1),
    )
    a_at = addresses(matrix_start(a, batch, index), a, rows, 0)
    b_at, part = addresses(matrix_start(b, batch, index), b, columns, 0), across % 2
    total = gl.zeros(SHAPE, a.start.dtype.element_ty, LAYOUT)
    for k in range(a.columns):
        left, right = addresses(a_at, a, 0, k), addresses(b_at, b, 0, k)
        other = gl.load(right + (1 - part))
        total += gl.load(left) * gl.load(right + part)
        total += gl.load(left + 1) * gl.where(part == 0, -other, other)
    where, inside = tile_at(matrix_start(c, batch, index), c, row, column, down, across)
    gl.store(where, total, inside)


def launches(tile: tuple[int, int], p: Product, scratch: Scratch) -> list[Launch]:
    real, shape = in_real_parts(p), (tile[0], 2 * tile[1])
    a, b = input_views(real)
    c, width = widest_view(replace(real.c, column=1), p.m, 2 * p.n)
    layout = blocked(shape, (1, width), (1, 0))
    programs = count_tiles(p, *tile)
    return [
        Launch.of(
            outer_products, programs, a=a, b=b, c=c, batch=p.batch, SHAPE=shape, LAYOUT=layout
        )
    ]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    is_alike = p.a.dtype == p.b.dtype == p.c.dtype == p.sum_dtype
    if not (is_alike and p.c.dtype.kind == "c" and p.k <= _LONGEST and p.c.column == 1):
        return
    for tile in _TILES:
        seams = splits_sectors(p, tile[1]) * p.matrices * p.m * ((p.n - 1) // tile[1])
        for route in tiled_routes(p, gpu, partial(launches, tile), (*tile, 1), _PACE):
            seconds = route.seconds + seams * _SEAM_SECONDS
            yield route._replace(seconds=seconds, applies_factors=False)
