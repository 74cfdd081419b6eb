"""Stacks of tiny matrices, and tall matrices times small ones, at the speed of memory.

A program takes a run of whole matrices, or of rows of a tall one. It reads the run flat, with the
widest loads, into shared memory. There each thread picks the terms for a few results:

    a 9 x 9 result has 27 threads      t0  t1  ... t8      row 0, and also rows 3 and 6
                                       t9  t10 ... t17     row 1, and also rows 4 and 7
                                       t18 t19 ... t26     row 2, and also rows 5 and 8

so neighbouring threads store neighbouring elements. The small sizes are compiled in.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT, ceil_div
from ....problem import Operand, Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds, plain_rate
from .layouts import LANES, indices, power_of_two, without
from .tiles import (
    Factors,
    View,
    accumulator,
    addresses,
    matrix_start,
    product_arguments,
    write_result,
)

WARPS = gl.constexpr(4)
THREADS = LANES * WARPS.value
LARGEST = 64  # of a size that is compiled in


class Run(NamedTuple):
    """How a program reads one operand. All are compiled in."""

    groups: Any  # matrices; 1 if they are all the same
    lines: Any  # of each
    size: Any  # the elements, rounded up to a power of two
    width: Any  # the elements in one load; 0 unless the run is dense and aligned


@gluon.jit
def picked(
    x: View,
    run: Run,
    start: gl.tensor,
    groups_left: gl.tensor,
    lines_left: gl.tensor,
    group: gl.tensor,
    line: gl.tensor,
    term: gl.tensor,
    K: gl.constexpr,
    OWNERS: gl.constexpr,
) -> gl.tensor:
    """Reads the run from `start`, and returns its elements at (group, line, term)."""
    EACH: gl.constexpr = run.lines * K
    FLAT: gl.constexpr = gl.BlockedLayout([run.width or 1], [32], [WARPS], [0])
    flat = gl.arange(0, run.size, FLAT)
    groups, lines = gl.minimum(groups_left, run.groups), gl.minimum(lines_left, run.lines)
    if run.width:
        # The last load may run over the end, but never out of the aligned 16 bytes that hold it.
        count = ((groups - 1) * EACH + lines * K + run.width - 1) // run.width * run.width
        where = gl.max_contiguous(gl.multiple_of(start + flat, 16), run.width)
        values = gl.load(where, flat < count)
    else:
        within = flat % EACH
        flat_line = within // K if x.row_major else within % run.lines
        flat_term = within % K if x.row_major else within // run.lines
        where = addresses(start, x, flat_line, flat_term)
        where += (flat // EACH).to(gl.int64) * x.batch[len(x.batch) - 1]
        values = gl.load(where, (flat // EACH < groups) & (flat_line < lines))
    at = gl.minimum(group, run.groups - 1) * EACH
    at += line * K + term if x.row_major else term * run.lines + line
    found = gl.gather(values, gl.ravel(at), 0).reshape(at.shape)
    return gl.convert_layout(found, OWNERS)


@gluon.jit
def tiny_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    factors: Factors,
    a_run: Run,
    b_run: Run,
    SUM: gl.constexpr,
    K: gl.constexpr,
    GROUPS: gl.constexpr,
    STRIP: gl.constexpr,
    SHAPE: gl.tuple,
) -> None:
    M: gl.constexpr = a_run.lines
    N: gl.constexpr = b_run.lines
    WIDTH: gl.constexpr = SHAPE[3]
    OWNERS: gl.constexpr = gl.BlockedLayout(
        [1, SHAPE[1], SHAPE[2], WIDTH], [32, 1, 1, 1], [WARPS, 1, 1, 1], [3, 2, 1, 0]
    )
    stack = batch[len(batch) - 1]
    blocks, runs = gl.cdiv(c.rows, M), gl.cdiv(stack, GROUPS)
    program = gl.program_id(0)
    first_row = (program % blocks).to(gl.int64) * M
    first_group = (program // blocks % runs).to(gl.int64) * GROUPS
    index = (program // blocks // runs).to(gl.int64) * stack + first_group
    groups_left = gl.minimum(stack - first_group, GROUPS).to(gl.int32)
    rows_left = gl.minimum(c.rows - first_row, M).to(gl.int32)

    slot, strip = indices(SHAPE[0], 0, OWNERS), indices(SHAPE[1], 1, OWNERS)
    k = indices(SHAPE[2], 2, OWNERS)
    group = slot // (N // WIDTH * STRIP)
    row = slot // (N // WIDTH) % STRIP + strip * STRIP
    column = slot % (N // WIDTH) * WIDTH + indices(WIDTH, 3, OWNERS)
    inside = (group < groups_left) & (row < rows_left) & (strip * STRIP < M)

    a_start = matrix_start(a, batch, index) + first_row * a.row
    b_start = matrix_start(b, batch, index)
    term, line = gl.minimum(k, K - 1), gl.minimum(row, M - 1)
    left = picked(a, a_run, a_start, groups_left, rows_left, group, line, term, K, OWNERS)
    right = picked(b, b_run, b_start, groups_left, N, group, column, term, K, OWNERS)
    total = gl.sum(gl.where(k < K, left.to(SUM) * right.to(SUM), 0), 2, keep_dims=True)

    where = addresses(matrix_start(c, batch, index) + first_row * c.row, c, row, column)
    where += group.to(gl.int64) * c.batch[len(batch) - 1]
    RESULT: gl.constexpr = without(OWNERS, 2)
    where, inside = gl.convert_layout(where, RESULT), gl.convert_layout(inside, RESULT)
    write_result(where, gl.convert_layout(total, RESULT), inside, factors)


class Tiling(NamedTuple):
    rows: int  # of a group
    groups: int  # for each program
    strip: int  # rows that neighbouring threads cover at once
    strips: int  # for each thread
    width: int  # columns for each thread
    slots: int  # for each program; a thread has several if they are small


def tiling(p: Product, results: int = 1024, most_strips: int = 4) -> Tiling:
    size = accumulator(p).itemsize
    width = min(p.n & -p.n, ALIGNMENT // size)
    across = p.n // width
    most_strips = max(1, min(most_strips, 256 // (p.k * size)))  # what registers hold of a
    results = results * 4 // p.c.dtype.itemsize * p.n // max(p.n, p.k)
    if p.m > LARGEST:
        strips = most_strips
        slots = max(THREADS, power_of_two(results // (strips * width)), power_of_two(8 * across))
        strip = slots // across // 8 * 8  # so that every run starts aligned
        return Tiling(strip * strips, 1, strip, strips, width, slots)
    # A strip of under 96 bytes would leave too many of memory's 32-byte sectors part written.
    strips = max(1, min(most_strips, p.m // ceil_div(96, p.n * p.c.dtype.itemsize)))
    strip = ceil_div(p.m, strips)
    slots = max(THREADS, power_of_two(results // (strips * width)), power_of_two(strip * across))
    groups = slots // (strip * across)
    return Tiling(p.m, groups // 4 * 4 or groups, strip, ceil_div(p.m, strip), width, slots)


def _run(x: Operand, p: Product, groups: int, lines: int, all_lines: int) -> Run:
    groups = groups if x.batch[-1] else 1
    width = ALIGNMENT // x.dtype.itemsize
    dense = (lines == 1 or x.row == p.k) and (p.k == 1 or x.column == 1)
    dense |= (x.row, x.column, lines) == (1, lines, all_lines)
    dense &= groups == 1 or x.batch[-1] == lines * p.k
    starts = (*x.batch[:-1], groups * x.batch[-1], lines * p.k * (lines != all_lines))
    aligned = x.aligned and x.offset % ALIGNMENT == 0 and not any(s % width for s in starts)
    size = max(power_of_two(groups * lines * p.k), THREADS)
    return Run(*map(gl.constexpr, (groups, lines, size, width if dense and aligned else 0)))


def launches(t: Tiling, p: Product, scratch: Scratch) -> list[Launch]:
    stack = p.batch[-1]
    launch = Launch.of(
        tiny_product,
        p.matrices // stack * ceil_div(stack, t.groups) * ceil_div(p.m, t.rows),
        **product_arguments(p, result_width=t.width),
        a_run=_run(p.a, p, t.groups, t.rows, p.m),
        b_run=_run(p.b.T, p, t.groups, p.n, p.n),
        K=p.k,
        GROUPS=t.groups,
        STRIP=t.strip,
        SHAPE=(t.slots, power_of_two(t.strips), power_of_two(p.k), t.width),
    )
    return [launch]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if not 0 < p.k <= LARGEST or p.n > LARGEST:
        return
    t = tiling(p)
    registers = t.slots // THREADS * p.k * (t.strips + t.width) * accumulator(p).itemsize // 4
    staged = max(t.rows, p.n) * p.k * t.groups * max(p.a.dtype.itemsize, p.b.dtype.itemsize)
    if registers > 512 or staged > 32 << 10:
        return
    (launch,) = launches(t, p, Scratch())
    # Each multiply-add needs reads of shared memory, which run at a quarter of its rate.
    reads = t.slots * p.k * (t.strips + t.width) / t.width**0.5
    work = 4 * reads + t.slots * t.strips * t.width * p.k
    arithmetic = ceil_div(launch.programs, gpu.processors) * work / plain_rate(p, gpu)
    # Its sizes are compiled in, so it must gain enough to be worth another variant.
    seconds = 2 * LAUNCH_SECONDS + max(memory_seconds(p, gpu) / 0.85, arithmetic)
    yield Route(seconds, partial(launches, t))
