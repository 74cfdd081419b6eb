"""The register-tiled product, for any strides.

A program owns one tile of the result, and each thread a block of it in registers. Slabs of a and b
pass through shared memory, loaded a few steps ahead. float32 takes plain multiply-adds. The same
loop runs on the tensor cores for half types and bytes (the kernel "mma"), and for float64 where
they take it. Other operands are converted as they are loaded.

Loads are wide wherever rows start aligned, whatever their length, and in a's rows even where they
do not: see skews.py. The steps at the ends of the sum drop what such loads bring in besides.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....layout import ALIGNMENT, DType, round_up
from ....problem import Operand, Product
from ..launch import Launch, Scratch, element_type
from .costs import Pace
from .skews import (
    Grid,
    aligned,
    as_argument,
    grid_of,
    in_whole_stores,
    locate_skewed,
    rows_apart,
    write_ends,
)
from .tiles import (
    Factors,
    Segments,
    View,
    addresses,
    biased,
    depth_of,
    is_wide,
    longest_sum,
    matrix_start,
    product_arguments,
    read_tile,
    turned,
    view,
    widest_view,
    write_result,
)
from .words import skew_of


class Loads(NamedTuple):
    """All are compiled in."""

    a_terms: Any  # in one load of a
    b_terms: Any
    a_aligning: Any  # a's rows are read from a multiple of this many elements before them; or 0
    is_ragged: Any  # a load may reach outside the sum


@triton.jit
def read_terms(
    x: View,
    where: tl.tensor,
    inside: tl.tensor,
    k: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    WIDTH: tl.constexpr,
    TERM: tl.constexpr,
    AT_END: tl.constexpr,
) -> tl.tensor:
    """A slab, with zeros outside the terms from `first` to `end`."""
    present = k < (end + WIDTH - 1) // WIDTH * WIDTH
    if AT_END:
        present &= k >= tl.maximum(first, 0) // WIDTH * WIDTH
    slab = read_tile(where, inside & present, x, 1 if k.shape[0] > 1 else 0).to(TERM)
    if AT_END and WIDTH > 1:
        slab = tl.where((k >= first) & (k < end), slab, tl.zeros_like(slab))
    return slab


@triton.jit
def add_step(
    total: tl.tensor,
    a: View,
    b: View,
    walk: tl.tuple,
    done: tl.tensor,
    loads: Loads,
    STEP: tl.constexpr,
    TERM: tl.constexpr,
    BY_SLAB: tl.constexpr,
    AT_END: tl.constexpr,
) -> tl.tensor:
    a_start, down, a_inside, b_start, across, b_inside, first, end = walk
    a_k, b_k = tl.arange(0, STEP)[None, :], tl.arange(0, STEP)[:, None]
    first, end = first - done, end - done
    # Hints about addresses are lost if anything is added to them, so each step has its own.
    if loads.a_aligning:
        a_at = aligned(a_start + done, a, down, a_k)
    else:
        a_at = addresses(addresses(a_start, a, 0, done), a, down, a_k)
    b_at = addresses(addresses(b_start, b, 0, done), b, across, b_k)
    left = read_terms(a, a_at, a_inside, a_k, first, end, loads.a_terms, TERM, AT_END)
    right = read_terms(b, b_at, b_inside, b_k, first, end, loads.b_terms, TERM, AT_END)
    if BY_SLAB:
        # Summing each slab apart cuts the error. Written as `+`, Triton would undo it.
        return tl.fma(tl.dot(left, right, input_precision="ieee"), 1.0, total)
    else:
        return tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)


@triton.jit
def fma_product(
    a: View,
    b: View,
    c: View,
    batch: tl.tuple,
    grid: Grid,
    segments: Segments,
    factors: Factors,
    loads: Loads,
    SUM: tl.constexpr,
    TERM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    STORE: tl.constexpr,
    BY_SLAB: tl.constexpr,
) -> None:
    index, row, column = locate_skewed(grid, c, batch, ROWS, COLUMNS)
    down, across = tl.arange(0, ROWS)[:, None] * grid.apart, tl.arange(0, COLUMNS)[None, :]
    rows, columns, first = row + down, column + across, 0
    a_start = addresses(matrix_start(a, batch, index), a, row, 0)
    if loads.a_aligning:
        first = skew_of(a_start, loads.a_aligning)
        a_start -= first
    b_start = addresses(matrix_start(b, batch, index), b, column, -first)
    b_inside, end = columns < b.rows, first + depth_of(a, segments, index)
    if grid.aligning is not None:
        b_inside &= columns >= 0
    walk = (a_start, down, rows < a.rows, b_start, across, b_inside, first, end)

    total = tl.zeros((ROWS, COLUMNS), SUM)
    START: tl.constexpr = STEP if loads.a_aligning else 0
    if loads.a_aligning:
        total = add_step(total, a, b, walk, 0, loads, STEP, TERM, BY_SLAB, True)
    stop = tl.maximum(end // STEP * STEP, START) if loads.is_ragged else end
    for done in range(START, stop, STEP):
        total = add_step(total, a, b, walk, done, loads, STEP, TERM, BY_SLAB, False)
    if loads.is_ragged:
        if stop < end:
            total = add_step(total, a, b, walk, stop, loads, STEP, TERM, BY_SLAB, True)

    total = biased(total, c, rows, columns, factors)
    corner = addresses(matrix_start(c, batch, index), c, row, column)
    if grid.aligning is None:
        where, inside = addresses(corner, c, down, across), (rows < c.rows) & (columns < c.columns)
        write_result(turned(where, c), turned(total, c), turned(inside, c), factors)
    else:
        where = aligned(corner, c, down, across)
        inside = (rows < c.rows) & in_whole_stores(c, column, across, STORE)
        write_result(where, total, inside, factors)
        write_ends(c, where, total, rows, column, across, factors, STORE)


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int
    by_slab: bool
    pace: Pace


class Form(NamedTuple):
    """One way to run the kernel."""

    tile: Tile
    term: DType  # what the operands are converted to
    is_transposed: bool = False
    a_aligning: int = 0  # as in Loads, and no more than a step
    aligns_c: bool = False


class Access(NamedTuple):
    """An array, and how many of its elements a thread moves at once."""

    view: View
    width: int

    @property
    def size(self) -> int:
        return self.width * self.view.start.dtype.itemsize

    @property
    def terms(self) -> int:
        return self.width if self.view.row_major.value else 1


def _reading(x: Operand, lines: int, terms: int) -> Access:
    """A last load may run over a row's end, but never out of the aligned 16 bytes that hold it."""
    width = ALIGNMENT // x.dtype.itemsize
    found = view(x, round_up(lines, width), round_up(terms, width))
    if not is_wide(found):
        return Access(*widest_view(x, lines, terms))
    rows = lines if found.row_major.value else found.rows
    return Access(found._replace(rows=rows, columns=terms), width)


def accesses(p: Product, aligns_a: bool, aligns_c: bool) -> tuple[Access, Access, Access]:
    """Of a, b and c. Moving the terms or the columns of a tile misaligns b's."""
    whole = p.whole_k or p.k
    a, b = _reading(p.a, p.m, whole), _reading(p.b.T, p.n, whole)
    c = Access(*widest_view(p.c, p.m, p.n))
    if aligns_a:
        a = Access(view(p.a, p.m, whole, 1), ALIGNMENT // p.a.dtype.itemsize)
    if aligns_a if b.view.row_major.value else aligns_c:
        b = Access(view(p.b.T, p.n, whole, 1), 1)
    if aligns_c:
        c = Access(view(p.c, p.m, p.n, 1), ALIGNMENT // p.c.dtype.itemsize)
    return a, b, c


def grid_for(form: Form, p: Product) -> Grid:
    apart = rows_apart(p.a, form.a_aligning or 1)
    return grid_of(p, form.tile.rows, form.tile.columns, apart, form.aligns_c)


def launches(form: Form, p: Product, scratch: Scratch) -> list[Launch]:
    p, tile = p.T if form.is_transposed else p, form.tile
    form = form._replace(aligns_c=form.aligns_c and p.c.column == 1)  # it may have been staged
    aligns_a = bool(form.a_aligning)
    (a, b, c), grid = accesses(p, aligns_a, form.aligns_c), grid_for(form, p)
    is_ragged = aligns_a or any((p.whole_k or p.k) % x.terms for x in (a, b))
    arguments: dict[str, Any] = {**product_arguments(p), "a": a.view, "b": b.view, "c": c.view}
    if form.term.itemsize == 8:
        arguments["SUM"] = tl.float64
    launch = Launch.of(
        fma_product,
        p.matrices * grid.tiles(tile.rows, tile.columns),
        warps=tile.warps,
        stages=tile.stages,
        **arguments,
        grid=as_argument(grid, aligns_a or form.aligns_c),
        loads=Loads(*map(tl.constexpr, (a.terms, b.terms, form.a_aligning, is_ragged))),
        TERM=element_type(form.term),
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        STEP=tile.step,
        STORE=c.width,
        BY_SLAB=tile.by_slab or (form.term.itemsize == 2 and p.k > longest_sum(form.term)),
    )
    return [launch]
