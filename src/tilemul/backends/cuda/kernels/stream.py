"""Skinny products at the speed of memory: gemv, ger, a few lines against a large matrix, long sums.

Whatever is large is read once, straight into registers, by lanes that lie along its memory:

    lanes along k       large a with its rows in memory, or a long sum: each lane sums its own
                        terms for a few results, and the lanes add up at the end
    lanes along n       large b with its rows in memory, or a large result: each lane owns
                        columns, and the few values of a are the same for all of them

Both are one loop over [rows, columns, sharers of the sum, terms], with different layouts.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch
from .costs import tiled_routes
from .layouts import LANES, indices, power_of_two, without
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    addresses,
    count_tiles,
    depth_of,
    input_views,
    is_wide,
    locate_tile,
    matrix_start,
    product_arguments,
    write_result,
)


@gluon.jit
def read_terms(
    x: View,
    start: gl.tensor,
    first: gl.tensor,
    left: gl.tensor,
    AXIS: gl.constexpr,
    SHAPE: gl.tuple,
    RUN: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> gl.tensor:
    """One step's terms of the lines from `first` on. Each sharer has runs of RUN neighbours."""
    own = indices(SHAPE[3], 3, LAYOUT)
    terms = own // RUN * (RUN * SHAPE[2]) + indices(SHAPE[2], 2, LAYOUT) * RUN + own % RUN
    lines = first + indices(SHAPE[AXIS], AXIS, LAYOUT)
    return gl.load(addresses(start, x, lines, terms), (lines < x.rows) & (terms < left), 0)


@gluon.jit
def stream_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    SUM: gl.constexpr,
    SHAPE: gl.tuple,
    RUN: gl.constexpr,
    OWNERS: gl.constexpr,
    A_READ: gl.constexpr,
    B_READ: gl.constexpr,
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SHAPE[0], SHAPE[1])
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    sums = gl.zeros((SHAPE[0], SHAPE[1], SHAPE[2], 1), SUM, OWNERS)
    for done in range(0, depth, SHAPE[2] * SHAPE[3]):
        a_at = a_start + gl.cast(done, gl.int64) * a.column
        b_at = b_start + gl.cast(done, gl.int64) * b.column
        left = read_terms(a, a_at, row, depth - done, 0, SHAPE, RUN, A_READ)
        right = read_terms(b, b_at, column, depth - done, 1, SHAPE, RUN, B_READ)
        left = gl.convert_layout(left, OWNERS).to(SUM)
        right = gl.convert_layout(right, OWNERS).to(SUM)
        sums += gl.sum(left * right, 3, keep_dims=True)
    RESULT: gl.constexpr = without(OWNERS, 3)
    rows, columns = row + indices(SHAPE[0], 0, RESULT), column + indices(SHAPE[1], 1, RESULT)
    where = addresses(matrix_start(c, batch, index), c, rows, columns)
    total = gl.convert_layout(gl.sum(sums, 2, keep_dims=True), RESULT)
    write_result(where, total, (rows < c.rows) & (columns < c.columns), factors)


class Tiling(NamedTuple):
    """Counts along rows, columns and sharers of the sum."""

    own: tuple[int, int]  # rows and columns of each thread
    lanes: tuple[int, int, int]
    warps: tuple[int, int, int]
    terms: int  # for each thread and step

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = zip((*self.own, 1), self.lanes, self.warps, strict=True)
        return (*(own * lanes * warps for own, lanes, warps in sizes), self.terms)


def launches(t: Tiling, transposed: bool, p: Product, scratch: Scratch) -> list[Launch]:
    p = p.T if transposed else p
    a, b = input_views(p)
    width = ALIGNMENT // max(p.a.dtype.itemsize, p.b.dtype.itemsize)
    # Neighbouring terms allow wide loads along k, but scatter the lanes over any other operand.
    along_k = all(x.row_major.value and is_wide(x) for x in (a, b))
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

    launch = Launch.of(
        stream_product,
        count_tiles(p, *t.shape[:2]),
        warps=t.warps[0] * t.warps[1] * t.warps[2],
        **product_arguments(p),
        SHAPE=t.shape,
        RUN=run,
        OWNERS=layout(1),
        A_READ=layout(3 if a.row_major.value else 0),
        B_READ=layout(3 if b.row_major.value else 1),
    )
    return [launch]


def tilings(p: Product) -> Iterator[Tiling]:
    words = accumulator(p).itemsize // 4
    width = ALIGNMENT // max(p.b.dtype.itemsize, 2)
    if p.n <= 16 and (abs(p.a.column) <= abs(p.a.row) or p.m <= 16):
        columns = power_of_two(p.n)
        rows = min(power_of_two(p.m), 4 if columns == 1 else 8, 64 // words // columns)
        terms = 2 * width if rows * columns <= 8 else 4
        sharers = max(4, min(LANES, power_of_two(p.k) // terms))
        lanes = (LANES // sharers, 1, sharers)
        yield Tiling((rows, columns), lanes, (4, 1, 1), terms)
        if sharers == LANES:
            yield Tiling((rows, columns), lanes, (1, 1, 4), terms)
    if p.k <= 16 or (p.m <= 16 and abs(p.b.column) <= abs(p.b.row)):
        rows = min(power_of_two(p.m), 8 if p.k <= 16 else 64 // words // width)
        terms = min(power_of_two(p.k), 8 if rows <= 4 else 4)
        lanes = (1, LANES, 1)
        yield Tiling((rows, width), lanes, (1, 4, 1), terms)
        yield Tiling((rows, width), lanes, (4, 1, 1) if p.k <= 16 else (1, 1, 4), terms)


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    for transposed, oriented in ((False, p), (True, p.T)):
        for t in tilings(oriented):
            if transposed and t.lanes[1] > 1 and p.k <= 16 and p.n > 1:
                continue  # its lanes would lie across the result's memory
            rows, columns, sharers, terms = t.shape
            run = partial(launches, t, transposed)
            # A sum across lanes costs about as much as five more steps.
            efficiency = 0.5 * p.k / (p.k + 5 * (t.lanes[2] > 1) * sharers * terms) or 0.5
            tile = (rows, columns, sharers * terms)
            yield from tiled_routes(oriented, gpu, run, tile, efficiency, 0.85, resident=6)
