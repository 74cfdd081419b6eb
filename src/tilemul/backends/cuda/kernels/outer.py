"""Short sums for a large result, as outer products added up in registers: ger, and up to 16 terms.

A thread owns one wide store in each of a few rows, and reads the terms for them from the cache.
The number of terms is compiled in. skews.py has how unaligned rows are stored.

A row of a complex result is taken as real numbers. The thread that owns a part reads the same part
of b, and the other one, which is what embed.py would have written out:

    real part         x u + y (-v)
    imaginary part    x v + y u          for the terms x + iy of a and u + iv of b
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT
from ....problem import Operand, Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch, element_type
from .complexes import in_real_parts
from .costs import Pace, tiled_routes
from .layouts import LANES, blocked, indices, without
from .skews import (
    Grid,
    aligned,
    as_argument,
    can_align,
    grid_of,
    in_whole_stores,
    locate_skewed,
    write_ends,
)
from .tiles import (
    Factors,
    View,
    accumulator,
    addresses,
    biased,
    factors_of,
    input_views,
    matrix_start,
    read_addend,
    view,
    write_sum,
)
from .words import LINE

_LONGEST = 16
_WARPS = 4
# Rows, and stores along each of them.
TILES = {
    (2, 256): Pace(1, 0.95, 18, 0.1e-6),
    (4, 128): Pace(1.1, 1, 18, 0.1e-6),
    (8, 128): Pace(1.2, 0.91, 16, 0.1e-6),
    (32, 32): Pace(0.85, 0.52, 8.8, 0.1e-6),
    (64, 8): Pace(0.64, 0.82, 5.7, 0.1e-6),
}


@gluon.jit
def outer_products(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    grid: Grid,
    factors: Factors,
    SUM: gl.constexpr,
    K: gl.constexpr,
    PARTS: gl.constexpr,
    SHAPE: gl.tuple,
    WIDTH: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> None:
    index, row, column = locate_skewed(grid, c, batch, SHAPE[0], SHAPE[1])
    down, across = indices(SHAPE[0], 0, LAYOUT) * grid.apart, indices(SHAPE[1], 1, LAYOUT)
    rows, columns = row + down, column + across
    corner = addresses(matrix_start(c, batch, index), c, row, column)
    if grid.aligning is None:
        where, inside = addresses(corner, c, down, across), (rows < c.rows) & (columns < c.columns)
    else:
        where = aligned(corner, c, down, across)
        inside = (rows < c.rows) & in_whole_stores(c, column, across, WIDTH)
    addend = read_addend(where, inside, factors)  # first, since in an update it is the large one

    # Past an edge, the nearest line is read again and its result dropped.
    a_lines = gl.minimum(row + indices(SHAPE[0], 0, without(LAYOUT, 1)) * grid.apart, a.rows - 1)
    b_lines = gl.minimum(gl.maximum(columns, 0) // PARTS, b.rows - 1)
    a_at = addresses(matrix_start(a, batch, index), a, a_lines, 0)
    b_at, part = addresses(matrix_start(b, batch, index), b, b_lines, 0), across % PARTS
    total = gl.zeros(SHAPE, SUM, LAYOUT)
    for k in gl.static_range(K):
        left, right = addresses(a_at, a, 0, k), addresses(b_at, b, 0, k)
        x = gl.convert_layout(gl.load(left).to(SUM), LAYOUT)
        total += x * gl.load(right + part).to(SUM)
        if PARTS == 2:
            y, other = gl.convert_layout(gl.load(left + 1), LAYOUT), gl.load(right + (1 - part))
            total += y * gl.where(part == 0, -other, other)

    total = biased(total, c, rows, columns, factors)
    write_sum(where, total, addend, inside, factors)
    if grid.aligning is not None:
        write_ends(c, where, total, rows, column, across, factors, WIDTH)


def _as_real(p: Product) -> Product:
    if p.c.dtype.kind != "c":
        return p
    real = in_real_parts(p)
    return replace(real, n=2 * p.n, c=replace(real.c, column=1))


def _width(real: Product) -> int:
    """Elements in a store. Bytes have sums of 32 bits, and 16 of those would fill the registers."""
    return ALIGNMENT // max(real.c.dtype.itemsize, accumulator(real).itemsize // 2)


def _shape_and_grid(tile: tuple[int, int], real: Product) -> tuple[tuple[int, int], Grid]:
    shape = tile[0], tile[1] * _width(real)
    return shape, grid_of(real, *shape, 1, can_align(real.c, real.m, real.n))


def launches(tile: tuple[int, int], p: Product, scratch: Scratch) -> list[Launch]:
    real = _as_real(p)
    (shape, grid), (a, b) = _shape_and_grid(tile, real), input_views(replace(real, n=p.n))
    launch = Launch.of(
        outer_products,
        p.matrices * grid.tiles(*shape),
        warps=_WARPS,
        a=a,
        b=b,
        c=view(real.c, real.m, real.n),
        batch=p.batch,
        grid=as_argument(grid, bool(grid.aligning)),
        factors=factors_of(real),
        SUM=element_type(accumulator(real)),
        K=p.k,
        PARTS=real.n // p.n,
        SHAPE=shape,
        WIDTH=_width(real),
        LAYOUT=blocked(shape, (1, _width(real)), (1, 0), _WARPS),
    )
    return [launch]


def _lines_of_cache(x: Operand, lines: int, step: int) -> float:
    """For one load of a warp from so many of x's rows, which are `step` apart."""
    return max(1, lines * min(1, abs(x.row) * step * x.dtype.itemsize / LINE))


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    is_complex = p.c.dtype.kind == "c"
    is_alike = p.a.dtype == p.b.dtype == p.c.dtype == p.sum_dtype
    if p.k > _LONGEST or p.c.column != 1 or (is_complex and not is_alike):
        return
    real = _as_real(p)
    parts, width = real.n // p.n, _width(real)
    for tile, pace in TILES.items():
        (rows, columns), grid = _shape_and_grid(tile, real)
        across, own = min(LANES, tile[1]), max(1, tile[1] // (LANES * _WARPS))
        a_loads, b_loads = tile[0] * tile[1] // (LANES * _WARPS * own), own * width
        cycles = parts * a_loads * _lines_of_cache(p.a, LANES // across, grid.apart)
        cycles += b_loads * _lines_of_cache(p.b.T, across, width // parts)
        cycles *= _WARPS * (1.6 if p.c.dtype == "complex128" else 0.86)
        at_ends = bool(grid.aligning) * min(1, 2 * columns / real.n)
        packing = (p.c.dtype.itemsize == 1) * rows * columns / 29
        pace = pace._replace(step_cycles=cycles, fixed_cycles=66 + 174 * at_ends + packing)
        run, tiles = partial(launches, tile), p.matrices * grid.tiles(rows, columns)
        for route in tiled_routes(p, gpu, run, (rows, columns // parts, 1), pace, tiles):
            yield route._replace(applies_factors=not is_complex)
