"""Stacks of tiny matrices, and tall matrices times small ones, at the speed of memory.

A program takes a run of whole matrices, or of rows of a tall one. It reads the run flat, with the
widest loads, into shared memory. There each thread picks the terms for a few results:

    a 9 x 9 result has 27 threads      t0  t1  ... t8      row 0, and also rows 3 and 6
                                       t9  t10 ... t17     row 1, and also rows 4 and 7
                                       t18 t19 ... t26     row 2, and also rows 5 and 8

so neighbouring threads store neighbouring elements. The small sizes are compiled in.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT, ceil_div
from ....problem import Operand, Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import overlapped, plain_rate, touched_bytes
from .layouts import LANES, blocked, indices, power_of_two, without
from .tiles import (
    Factors,
    View,
    accumulator,
    addresses,
    biased,
    matrix_start,
    product_arguments,
    write_result,
)

WARPS = gl.constexpr(4)
THREADS = LANES * WARPS.value
_MOST_STAGED = 16 << 10  # bytes of an operand in shared memory
_MOST_HELD = 256  # terms that a thread picks in all its turns; more would spill
LARGEST = 64  # of a size that is compiled in


class Run(NamedTuple):
    """How a program reads one operand. All are compiled in."""

    groups: Any  # matrices; 1 if they are all the same
    lines: Any  # of each
    size: Any  # the elements, rounded up to a power of two
    width: Any  # the elements in one load; 0 unless the run is dense and aligned


@gluon.jit
def read(
    x: View,
    run: Run,
    start: gl.tensor,
    groups_left: gl.tensor,
    lines_left: gl.tensor,
    K: gl.constexpr,
) -> gl.tensor:
    """The run from `start`, flat and in memory's order."""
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
    return values


@gluon.jit
def picked(
    values: gl.tensor,
    x: View,
    run: Run,
    group: gl.tensor,
    line: gl.tensor,
    term: gl.tensor,
    K: gl.constexpr,
    OWNERS: gl.constexpr,
) -> gl.tensor:
    """A run's elements at (group, line, term), by way of shared memory."""
    at = line * K + term if x.row_major else term * run.lines + line
    if run.groups > 1:
        at += group * (run.lines * K)
    return gl.convert_layout(gl.gather(values, gl.ravel(at), 0).reshape(at.shape), OWNERS)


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
    DENSE: gl.constexpr,
    SHAPE: gl.tuple,
    OWNERS: gl.constexpr,
) -> None:
    """Values have the axes [turns, threads, strips, terms, columns]."""
    M: gl.constexpr = a_run.lines
    N: gl.constexpr = b_run.lines
    ACROSS: gl.constexpr = N // SHAPE[4]
    AT_ONCE: gl.constexpr = GROUPS // SHAPE[0]
    stack = batch[len(batch) - 1]
    blocks, runs = gl.cdiv(c.rows, M), gl.cdiv(stack, GROUPS)
    program = gl.program_id(0)
    first_row = (program % blocks).to(gl.int64) * M
    first_group = (program // blocks % runs).to(stack.dtype) * GROUPS
    index = (program // blocks // runs).to(gl.int64) * stack + first_group
    groups_left = gl.minimum(stack - first_group, GROUPS).to(gl.int32)
    rows_left = gl.minimum(c.rows - first_row, M).to(gl.int32)

    # All but `thread` are constants, so most addresses are one register and an offset.
    thread, strip, k = (
        indices(SHAPE[1], 1, OWNERS),
        indices(SHAPE[2], 2, OWNERS),
        indices(SHAPE[3], 3, OWNERS),
    )
    working = thread < AT_ONCE * STRIP * ACROSS
    thread = gl.minimum(thread, AT_ONCE * STRIP * ACROSS - 1)
    group = thread // (STRIP * ACROSS) + indices(SHAPE[0], 0, OWNERS) * AT_ONCE
    row = thread // ACROSS % STRIP + strip * STRIP
    column = thread % ACROSS * SHAPE[4] + indices(SHAPE[4], 4, OWNERS)
    inside = working & (group < groups_left) & (row < rows_left) & (strip * STRIP < M)

    a_start = matrix_start(a, batch, index) + first_row * a.row
    b_start = matrix_start(b, batch, index)
    term = gl.minimum(k, K - 1)
    line = gl.where(strip * STRIP + STRIP <= M, row, gl.minimum(row, M - 1))
    a_values, b_values = (
        read(a, a_run, a_start, groups_left, rows_left, K),
        read(b, b_run, b_start, groups_left, N, K),
    )
    right = picked(b_values, b, b_run, group, column, term, K, OWNERS).to(SUM)
    left = picked(a_values, a, a_run, group, line, term, K, OWNERS).to(SUM)
    nothing = gl.zeros((1, 1, 1, 1, 1), SUM, OWNERS)
    if SUM.is_floating():
        nothing *= -1  # the compiler may leave out a sum with -0, but not one with 0
    total = gl.sum(gl.where(k < K, left * right, nothing), 3, keep_dims=True)
    total = biased(total, c, first_row + row, column, factors)

    where = matrix_start(c, batch, index) + first_row * c.row
    if DENSE:
        where += group * (M * N) + row * N + column
    else:
        where = addresses(where, c, row, column) + group.to(gl.int64) * c.batch[len(batch) - 1]
    RESULT: gl.constexpr = without(OWNERS, 3)
    where, inside = gl.convert_layout(where, RESULT), gl.convert_layout(inside, RESULT)
    write_result(where, gl.convert_layout(total, RESULT), inside, factors)


class Tiling(NamedTuple):
    rows: int  # of a group
    groups: int  # for each program
    turns: int  # groups for each thread
    strip: int  # rows that neighbouring threads cover at once
    strips: int  # for each thread
    width: int  # columns for each thread


def tiling(p: Product) -> Tiling:
    width = min(p.n & -p.n, ALIGNMENT // accumulator(p).itemsize)
    across = p.n // width
    # About 4 KiB of the largest array for each program, as results for each thread.
    results = 4096 // p.c.dtype.itemsize * p.n // max(p.n, p.k) // THREADS
    if p.m > LARGEST:
        strip = THREADS // across
        most = power_of_two(_MOST_STAGED // (strip * p.k * p.a.dtype.itemsize) + 1) // 2
        strips = max(1, min(max(8, power_of_two(results // width)), most))
        return Tiling(strip * strips, 1, 1, strip, strips, width)
    # A strip of under 96 bytes would leave too many of memory's 32-byte sectors part written.
    strips = max(1, min(4 if p.m <= 16 else 8, p.m // ceil_div(96, p.n * p.c.dtype.itemsize)))
    strip = min(ceil_div(p.m, strips), THREADS // across)
    strips, at_once = ceil_div(p.m, strip), THREADS // (strip * across)
    # So many turns make each run start aligned.
    aligning = 4 // math.gcd(4, at_once * math.gcd(p.m * p.k, p.n * p.k))
    most = power_of_two(_MOST_HELD // (p.k * (strips + width)) + 1) // 2
    turns = min(power_of_two(ceil_div(results, strips * width)), most)
    turns = max(turns, aligning if p.m <= 16 else 1)
    return Tiling(p.m, at_once * turns, turns, strip, strips, width)


def _run(x: Operand, p: Product, t: Tiling, lines: int, all_lines: int) -> Run:
    groups = t.groups if x.batch[-1] else 1
    width = ALIGNMENT // x.dtype.itemsize
    dense = (lines == 1 or x.row == p.k) and (p.k == 1 or x.column == 1)
    dense |= (x.row, x.column, lines) == (1, lines, all_lines)
    dense &= groups == 1 or x.batch[-1] == lines * p.k
    starts = (*x.batch[:-1], groups * x.batch[-1], lines * p.k * (lines != all_lines))
    aligned = x.aligned and x.offset % ALIGNMENT == 0 and not any(s % width for s in starts)
    size = max(power_of_two(groups * lines * p.k), THREADS)
    return Run(*map(gl.constexpr, (groups, lines, size, width if dense and aligned else 0)))


def _programs(t: Tiling, p: Product) -> int:
    stack = p.batch[-1]
    return p.matrices // stack * ceil_div(stack, t.groups) * ceil_div(p.m, t.rows)


def launches(t: Tiling, p: Product, scratch: Scratch) -> list[Launch]:
    shape = (t.turns, THREADS, power_of_two(t.strips), power_of_two(p.k), t.width)
    launch = Launch.of(
        tiny_product,
        _programs(t, p),
        **product_arguments(p, result_width=t.width),
        a_run=_run(p.a, p, t, t.rows, p.m),
        b_run=_run(p.b.T, p, t, p.n, p.n),
        K=p.k,
        GROUPS=t.groups,
        STRIP=t.strip,
        DENSE=(p.c.row, p.c.column) == (p.n, 1) and (t.groups == 1 or p.c.batch[-1] == p.m * p.n),
        SHAPE=shape,
        OWNERS=blocked(shape, (shape[0], 1, *shape[2:]), (4, 3, 2, 0, 1)),
    )
    return [launch]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if max(p.k, p.n) > LARGEST:
        return
    t, size = tiling(p), max(p.a.dtype.itemsize, p.b.dtype.itemsize)
    steps = t.turns * t.strips * t.width * p.k  # all unrolled, in each thread
    held = t.turns * p.k * t.width * accumulator(p).itemsize // 4  # registers, for b
    if held >= 256 and size == 8:
        return
    if steps > 1024 or max(t.rows, p.n) * p.k * t.groups * size > 2 * _MOST_STAGED:
        return
    # Shared memory serves a quarter as many reads as there could be multiply-adds, and rows that
    # start in the same bank take turns.
    conflicts = max(1, math.gcd(p.k * size // 4, 32) * t.width // (4 * p.n))
    reads = t.turns * p.k * (t.strips * conflicts + t.width) * max(size / 4, 1)
    turns = ceil_div(_programs(t, p), gpu.processors)
    if size == 1:  # which are slower to pick and to store
        reads *= 1.5
    arithmetic = turns * THREADS * (4 * reads + steps + 200) / gpu.fma_rate / 1.2
    arithmetic = max(arithmetic, turns * THREADS * steps / plain_rate(p, gpu))
    share = 0.75 if p.k > 8 and (p.k * t.width > 64 or size > 4) else 0.88  # b fills the registers
    if steps > 640:  # and so do the sums
        share = 0.55
    memory = touched_bytes(p) / share / gpu.bytes_per_second
    # Its sizes are compiled in, so it must gain enough to be worth another variant.
    seconds = 2 * LAUNCH_SECONDS + 0.84 * overlapped(memory, arithmetic)
    yield Route(seconds, partial(launches, t))
