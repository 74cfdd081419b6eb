"""Skinny products at the speed of memory: gemv, a few lines against a large matrix, long sums.

Whatever is large is read once, straight into registers, by lanes that lie along its memory:

    lanes along k       large a with its rows in memory, or a long sum: each lane sums its own
                        terms for a few results, and the lanes add up at the end
    lanes along n       large b with its rows in memory, or a large result: each lane owns
                        columns, and the few values of a are the same for all of them

Both are one loop over [rows, columns, sharers of the sum, terms], with different layouts.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .costs import Pace, tiled_routes
from .layouts import LANES, indices, power_of_two, without
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    addresses,
    at_edge,
    biased,
    count_tiles,
    depth_of,
    input_views,
    is_wide,
    locate_tile,
    matrix_start,
    product_arguments,
    read_addend,
    sum_across,
    tile_at,
    view,
    write_sum,
)
from .words import LINE


class Owners(NamedTuple):
    """Layouts that differ only in the order of a thread's registers, which sets how loads widen."""

    sums: Any
    a: Any
    b: Any
    run: Any  # how many neighbouring terms a sharer has


@gluon.jit
def read_terms(
    x: View,
    start: gl.tensor,
    first: gl.tensor,
    done: gl.tensor,
    depth: gl.tensor,
    owners: Owners,
    AXIS: gl.constexpr,
    SHAPE: gl.tuple,
    AT_EDGE: gl.constexpr,
) -> gl.tensor:
    """One step's terms of the lines from `first` on."""
    LAYOUT: gl.constexpr = owners.b if AXIS == 1 else owners.a
    own, sharer = indices(SHAPE[3], 3, LAYOUT), indices(SHAPE[2], 2, LAYOUT)
    terms = (own // owners.run * SHAPE[2] + sharer) * owners.run + own % owners.run
    lines = indices(SHAPE[AXIS], AXIS, LAYOUT)
    where = addresses(addresses(start, x, first, done), x, lines, terms)
    present = terms < depth - done
    if AT_EDGE:
        present &= lines < x.rows - first
    return gl.convert_layout(gl.load(where, present, 0), owners.sums)


@gluon.jit
def stream_tile(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    owners: Owners,
    index: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    SUM: gl.constexpr,
    SHAPE: gl.tuple,
    ONE_STEP: gl.constexpr,
    AT_EDGE: gl.constexpr,
) -> None:
    RESULT: gl.constexpr = without(owners.sums, 3)
    down, across = indices(SHAPE[0], 0, RESULT), indices(SHAPE[1], 1, RESULT)
    where, inside = tile_at(matrix_start(c, batch, index), c, row, column, down, across, AT_EDGE)
    addend = read_addend(where, inside, factors)  # first, since in an update it is the large one

    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    sums = gl.zeros((SHAPE[0], SHAPE[1], SHAPE[2], 1), SUM, owners.sums)
    for done in range(0, 1 if ONE_STEP else depth, SHAPE[2] * SHAPE[3]):
        left = read_terms(a, a_start, row, done, depth, owners, 0, SHAPE, AT_EDGE)
        right = read_terms(b, b_start, column, done, depth, owners, 1, SHAPE, AT_EDGE)
        sums += gl.sum(left.to(SUM) * right.to(SUM), 3, keep_dims=True)
    total = gl.convert_layout(sum_across(sums, 2), RESULT)
    total = biased(total, c, row + down, column + across, factors)
    write_sum(where, total, addend, inside, factors)


@gluon.jit
def stream_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    owners: Owners,
    SUM: gl.constexpr,
    SHAPE: gl.tuple,
    ONE_STEP: gl.constexpr,
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SHAPE[0], SHAPE[1])
    # A program of one step is so short that masks would be most of it.
    masked = at_edge(c, row, column, SHAPE[0], SHAPE[1]) | (not ONE_STEP)
    for AT_EDGE in gl.static_range(0 if ONE_STEP else 1, 2):
        if masked.to(gl.int32) == AT_EDGE:
            stream_tile(
                a,
                b,
                c,
                batch,
                segments,
                factors,
                owners,
                index,
                row,
                column,
                SUM,
                SHAPE,
                ONE_STEP,
                AT_EDGE,
            )


class Tiling(NamedTuple):
    """Counts along rows, columns and sharers of the sum."""

    own: tuple[int, int]  # rows and columns of each thread
    lanes: tuple[int, int, int]
    warps: tuple[int, int, int]
    terms: int  # for each thread and step
    resident: int | None = None  # where measured; else it follows from the registers

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = zip((*self.own, 1), self.lanes, self.warps, strict=True)
        return (*(own * lanes * warps for own, lanes, warps in sizes), self.terms)


def _is_wide_along_k(views: tuple[View, View]) -> bool:
    return all(x.row_major.value and is_wide(x) for x in views)


def launches(t: Tiling, transposed: bool, p: Product, scratch: Scratch) -> list[Launch]:
    p = p.T if transposed else p
    a, b = input_views(p)
    width = ALIGNMENT // max(p.a.dtype.itemsize, p.b.dtype.itemsize)
    # Neighbouring terms allow wide loads along k, but scatter the lanes over any other operand.
    along_k = _is_wide_along_k((a, b))
    run = min(t.terms, width) if along_k else t.terms if t.lanes[2] == 1 else 1
    columns = t.own[1]
    if t.lanes[1] > 1:  # unaligned, lanes take single columns in turn, so that they stay together
        columns = min(columns, width) if is_wide(b) else 1

    def layout(first: int) -> Any:
        """A load is widened along the first axis in the order. Only lanes along k run fastest."""
        order = [first, *(axis for axis in (3, 2, 1, 0) if axis != first)]
        return gl.BlockedLayout(
            [t.own[0], columns, 1, t.terms], [*t.lanes, 1], [*t.warps, 1], order
        )

    a_read, b_read = layout(3 if a.row_major.value else 0), layout(3 if b.row_major.value else 1)
    launch = Launch.of(
        stream_product,
        count_tiles(p, *t.shape[:2]),
        warps=math.prod(t.warps),
        **product_arguments(p),
        SHAPE=t.shape,
        ONE_STEP=p.k <= t.shape[2] * t.terms,
        owners=Owners(*map(gl.constexpr, (layout(1), a_read, b_read, run))),
    )
    return [launch]


def _along_k(p: Product) -> Iterator[Tiling]:
    words, columns = accumulator(p).itemsize // 4, power_of_two(p.n)
    rows = min(power_of_two(p.m), 2 if columns == 1 else 8, max(64 // words // columns, 2))
    if not input_views(p)[0].row_major.value:  # so that a thread uses the whole of its sectors
        rows = min(power_of_two(p.m), max(64 // words // columns, 2))
    terms = 2 * ALIGNMENT // max(p.a.dtype.itemsize, 2) if rows * columns <= 8 else 4
    sharers = max(4, min(LANES, power_of_two(p.k) // terms))
    lanes = (LANES // sharers, 1, sharers)
    yield Tiling((rows, columns), lanes, (4, 1, 1), terms)
    if sharers == LANES and (columns <= 2 or p.m <= 16):
        down = min(max(power_of_two(p.m) // rows, 1), 2) if columns > 2 else 1
        warps = (1, 1, 8) if columns <= 2 else (down, 1, 4 // down)
        yield Tiling((rows, columns), lanes, warps, terms)


def _along_n(p: Product) -> Iterator[Tiling]:
    width = ALIGNMENT // max(p.b.dtype.itemsize, 2)
    lanes, words = (1, LANES, 1), accumulator(p).itemsize // 4
    rows = min(power_of_two(p.m), 8)
    terms = min(power_of_two(p.k), 8 if rows <= 4 else 4)
    if p.k <= 16:
        own = (rows, max(width, 32 // words // max(rows, 4)))
        yield Tiling(own, lanes, (1, 4, 1), terms)
        yield Tiling((rows, width), lanes, (4, 1, 1), terms)
        return
    # Long runs of each row suit aligned rows, which may all start in the same bank of memory.
    warps, resident = (1, 1, 8), 4
    if is_wide(input_views(p)[1]) and p.n >= 4096:
        warps, resident, terms = (1, 4, 1), 16, 2 * terms if rows == 1 else terms
    across = max(4, min(LANES, power_of_two(p.n) // width))
    if across < LANES:
        lanes, warps = (1, across, LANES // across), (1, 1, 4)
    yield Tiling((rows, width), lanes, warps, terms, resident)


def _pace(t: Tiling, p: Product, gpu: Gpu) -> Pace:
    """Cycles are first counted for one warp."""
    views, warps, words = input_views(p), math.prod(t.warps), accumulator(p).itemsize // 4
    loading = 0.0
    for x, own, lanes in zip(views, t.own, t.lanes, strict=False):
        size, along_k = x.start.dtype.itemsize, x.row_major.value
        widens = is_wide(x) and (not along_k or t.lanes[2] == 1 or _is_wide_along_k(views))
        width = min(ALIGNMENT // size, t.terms if along_k else own) if widens else 1
        pitch = x.row if along_k else x.column
        lines = LANES * abs(getattr(pitch, "value", pitch)) * size / LINE
        apart = min(lanes if along_k else t.lanes[2], max(lines, 1))  # cache lines for one load
        loading += own * t.terms / width * (1.46 + 0.47 * apart)
    sums, sharers = math.prod(t.own), t.lanes[2]
    adding = 0.7 * math.log2(sharers) + 58 * (t.warps[2] > 1) / sharers
    if t.shape[2] > 2 and p.sum_dtype.kind == "f":
        adding *= max(1, gpu.float64_slowdown / 8)
    stores = sums / (min(t.own[1], 4) if is_wide(view(p.c, p.m, p.n)) else 1)
    finishing = 17 + 1.7 * sums * words * adding + stores * (2.6 if p.c.column == 1 else 7.7)
    is_held = t.shape[2] > 1 or p.k > t.terms  # else each sum is stored as soon as it is known
    registers = (sums * is_held + sum(t.own) * t.terms) * words
    resident = t.resident or max(1, min(16, int(2048 / ((1.3 * registers + 16) * warps))))
    step_seconds = 0.49e-6 + 0.08e-6 * t.terms * (sharers == 1)
    # Over 1, since a vector is read again from the L1 cache, and is costed as from L2.
    share = 1.1 if t.shape[2] == 256 else 0.99 if p.k <= 16 or t.shape[1] <= 2 else 0.88
    return Pace(0.9, share, resident, step_seconds, warps * loading, warps * finishing)


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    for transposed, q in ((False, p), (True, p.T)):
        a, b = input_views(q)
        found: list[Tiling] = []
        if q.n <= 16 and (a.row_major.value or q.m <= 16):
            found += _along_k(q)
        writes_along_memory = q.k <= 16 and (not transposed or q.m == 1)
        writes_little = q.m <= 16 and (not transposed or q.k >= 16 * q.m)
        if writes_along_memory or (writes_little and not b.row_major.value):
            found += _along_n(q)
        for t in found:
            rows, columns, sharers, terms = t.shape
            tile, pace = (rows, columns, sharers * terms), _pace(t, q, gpu)
            yield from tiled_routes(q, gpu, partial(launches, t, transposed), tile, pace)
