"""The packing pass: floats in any layout in, the planes and notes of slices.py out.

A program owns a few whole lines. To read them only once, it guesses each scale from the first
terms, with room to spare, and goes over them again only if a later term was too large. Where
the first terms are all zero or far apart in size, it searches the line instead.

Several threads share a line. Each takes runs of neighbouring terms in turn, which it stores with
one instruction, and keeps its own notes until the end. Values have the axes [lines, sharers, own].
"""

import math
from typing import Any, NamedTuple

import numpy as np
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div, round_up, stacked_strides, stored_shape
from ....problem import Operand, Product
from ..gpu import Gpu
from ..launch import Launch, Scratch
from .costs import read_bytes
from .layouts import LANES, indices, power_of_two, wait_for_warps
from .slices import (
    BLOCK,
    FIRST,
    FLAGGED,
    LAST,
    LEFT_OUT,
    LONGEST,
    LOSS,
    LOW_SCALE,
    NOTES,
    PEAK,
    PEAKED,
    POSITION,
    SCALE,
    Packed,
    exponent_of,
    halves_of_power,
    magnitude_bits,
    note,
    width,
)
from .tiles import Segments, View, addresses, depth_of, matrix_start, segments_of, view

WARPS = 8
OWN = gl.constexpr(16)  # terms for each thread and step
RUN = gl.constexpr(8)  # of them are neighbours
HEADROOM = gl.constexpr(2)  # binades by which later terms may exceed the first ones
SHORT = gl.constexpr(2048)  # so many terms are packed again as quickly as they are searched
EXPONENT = gl.constexpr(0x7F800000)
COUNTED = gl.constexpr(1 << OWN.value)  # above a bit for each of a thread's terms in a step
NOT_FINITE = gl.constexpr(255)


class Job(NamedTuple):
    """One operand's share of a launch."""

    batch: Any  # the sizes of the product's batch, with 1 where this operand is broadcast
    packed: Any
    programs: Any
    # The rest are compiled in.
    lines: Any
    sharers: Any
    layout: Any


@gluon.jit
def term_of(job: Job, sharer: gl.tensor, own: gl.tensor) -> gl.tensor:
    """Where in its line a sharer's term with this number lies."""
    return (own // RUN * job.sharers + sharer) * RUN + own % RUN


@gluon.jit
def high_at(term: gl.tensor, SLICES: gl.constexpr) -> gl.tensor:
    return term // BLOCK * (BLOCK * SLICES) + term % BLOCK


@gluon.jit
def read(x: View, job: Job, source: gl.tensor, done: gl.tensor, depth: gl.tensor) -> gl.tensor:
    """One step's terms. Past the end they are zero."""
    first = indices(job.sharers, 1, job.layout) * RUN
    later = term_of(job, 0, indices(OWN, 2, job.layout))
    where = addresses(addresses(source, x, 0, done + first), x, 0, later)
    return gl.load(where, later < depth - done - first, 0)


@gluon.jit
def write(
    job: Job,
    target: gl.tensor,
    values: gl.tensor,
    live: gl.tensor,
    left: gl.tensor,
    SLICES: gl.constexpr,
) -> None:
    own = indices(OWN, 2, job.layout)
    # Through `term_of`, the compiler would not see that a run's terms are neighbours.
    run = (own // RUN * job.sharers + indices(job.sharers, 1, job.layout)) * RUN
    where = target + high_at(run, SLICES) + own % RUN
    gl.store(where, values, live & (run < left))


@gluon.jit
def count_under(sizes: gl.tensor, limit: gl.constexpr) -> gl.tensor:
    """By the sign of a difference, which takes half as long as a comparison."""
    return gl.sum((sizes - limit).to(gl.uint32, bitcast=True) >> 31, 2).to(gl.int32)


@gluon.jit
def leave_out(
    start: gl.tensor, term: gl.tensor, mask: gl.tensor, SLICES: gl.constexpr
) -> gl.tensor:
    for part in gl.static_range(SLICES):
        gl.store(start + high_at(term, SLICES) + part * BLOCK, 0, mask)
    return gl.where(mask, term, -1)


@gluon.jit
def guess_ceiling(
    x: View, job: Job, source: gl.tensor, first: gl.tensor, depth: gl.tensor
) -> gl.tensor:
    """Each line's largest exponent field, from its first step's terms if they are a fair sample."""
    STEP: gl.constexpr = job.sharers * OWN
    tops = gl.max(magnitude_bits(first), 2)
    top = gl.max(tops, 1)
    ceiling = (top >> 23) + HEADROOM
    if depth > SHORT:
        mean = gl.sum(gl.sum(gl.abs(first), 2), 1) / STEP
        is_wild = 32 * mean <= top.to(gl.float32, bitcast=True)
        if gl.max(is_wild.to(gl.int32)) > 0:
            for done in range(STEP, depth, STEP):
                later = read(x, job, source, done, depth).to(gl.float32)
                tops = gl.maximum(tops, gl.max(magnitude_bits(later), 2))
            ceiling = gl.where(is_wild, gl.max(tops, 1) >> 23, ceiling)
    return ceiling


@gluon.jit
def pack_lines(
    program: gl.tensor, x: View, job: Job, segments: Segments, SLICES: gl.constexpr
) -> None:
    THREADS: gl.constexpr = gl.SliceLayout(2, job.layout)
    STEP: gl.constexpr = job.sharers * OWN
    groups = gl.cdiv(x.rows, job.lines)
    index, first_line = program // groups, program % groups * job.lines
    depth, pitch = depth_of(x, segments, index), segments.depth * SLICES
    line = first_line + gl.arange(0, job.lines, gl.SliceLayout(1, THREADS))
    live, lines = line < x.rows, index.to(gl.int64) * x.rows + line
    # Past the edge, the last line is read again.
    source = addresses(matrix_start(x, job.batch, index), x, gl.minimum(line, x.rows - 1), 0)
    source = source[:, None][:, :, None]
    packed, start = job.packed, job.packed.planes + lines * pitch
    target, stored = start[:, None][:, :, None], live[:, None][:, :, None]
    sharer = gl.arange(0, job.sharers, gl.SliceLayout(0, THREADS))[None, :]
    own = indices(OWN, 2, job.layout)

    ahead = read(x, job, source, 0, depth)
    ceiling = guess_ceiling(x, job, source, ahead.to(gl.float32), depth)
    unsettled = 1
    while unsettled > 0:
        scale = ceiling - 127 - 14
        up_first, up_second = halves_of_power(-scale[:, None][:, :, None])
        # A thread numbers its own terms. It finds the last and the first with the top exponent.
        zeros = gl.zeros((job.lines, job.sharers), gl.int32, THREADS)
        peaks, rivals, firsts, lasts, losses = zeros, zeros, zeros + LONGEST, zeros - 1, zeros
        masses = zeros.to(gl.float32)
        for done in range(0, segments.depth, STEP):
            value, before = ahead.to(gl.float32), done // job.sharers
            ahead = read(x, job, source, done + STEP, depth)
            scaled = value * up_first * up_second
            high, left = scaled.to(gl.float16), segments.depth - done
            write(job, target + done * SLICES, high, stored, left, SLICES)
            if SLICES == 2:
                low = ((scaled - high.to(gl.float32)) * LOW_SCALE).to(gl.float16)
                write(job, target + done * SLICES + BLOCK, low, stored, left, SLICES)

            exponents = value.to(gl.int32, bitcast=True) & EXPONENT
            peaks = gl.maximum(peaks, gl.max(exponents + own, 2) + before)
            rivals = gl.maximum(rivals, gl.max(exponents - own, 2) + (POSITION - before))
            # A bit for each term that is not zero, and above those their count.
            marks = gl.sum(gl.where(value != 0, COUNTED + (1 << own), 0), 2)
            present, absent = marks & COUNTED - 1, OWN - (marks >> OWN)
            lowest = before + exponent_of((present & -present).to(gl.float32))
            firsts = gl.where(present > 0, gl.minimum(firsts, lowest), firsts)
            lasts = gl.where(present > 0, before + exponent_of(present.to(gl.float32)), lasts)
            # Under 2^-13 the slices run out of bits. A term then loses at most 2^-35, or itself.
            size = gl.abs(scaled)
            losses += 64 * count_under(size, 2.0**-13) - 63 * count_under(size, 2.0**-41) - absent
            masses += gl.sum(size, 2)

        peak = gl.max(peaks & EXPONENT | term_of(job, sharer, peaks & POSITION), 1)
        rivals = rivals & EXPONENT | POSITION - term_of(job, sharer, POSITION - (rivals & POSITION))
        rival = POSITION - (gl.max(rivals, 1) & POSITION)
        first = gl.min(gl.where(lasts < 0, LONGEST, term_of(job, sharer, firsts)), 1)
        last = gl.max(gl.where(lasts < 0, -1, term_of(job, sharer, lasts)), 1)
        loss, mass, exponent = gl.sum(losses, 1), gl.sum(masses, 1), peak >> 23
        too_large = (exponent > ceiling) & (exponent != NOT_FINITE)
        peak_power = (gl.minimum(exponent - scale, 254) << 23).to(gl.float32, bitcast=True)
        peaked = (mass < 48 * peak_power) & (last >= 0)
        # Tensor cores can cut 9.5u of the largest power of two off a sum, so none that is over a
        # third of its line may stay.
        outweighs = live & (mass < 3 * peak_power) & (last >= 0) & ~too_large
        largest = gl.minimum(peak & POSITION, last)  # among subnormals, the peak may be a zero
        has_rival = outweighs & (rival < largest) & (exponent > 0)
        wait_for_warps()  # other threads wrote these terms
        gl.store(note(packed, LEFT_OUT, lines), leave_out(start, largest, outweighs, SLICES), live)
        rival = leave_out(start, rival, has_rival, SLICES)
        gl.store(note(packed, LEFT_OUT + 1, lines), rival, live)
        flagged = (loss > 0) | outweighs | (exponent == NOT_FINITE)
        gl.store(note(packed, PEAKED, lines), peaked.to(gl.int32), live)
        gl.store(note(packed, SCALE, lines), scale, live)
        gl.store(note(packed, PEAK, lines), peak, live)
        gl.store(note(packed, FIRST, lines), first, live)
        gl.store(note(packed, LAST, lines), last, live)
        gl.store(note(packed, LOSS, lines), loss, live)
        gl.store(note(packed, FLAGGED, lines), flagged.to(gl.int32), live)
        ceiling = gl.where(too_large, exponent, ceiling)
        unsettled = gl.max(too_large.to(gl.int32))
        ahead = read(x, job, source, 0, depth * unsettled)


@gluon.jit
def pack(
    early: View, early_job: Job, late: View, late_job: Job, segments: Segments, SLICES: gl.constexpr
) -> None:
    program = gl.program_id(0)
    if program < early_job.programs:
        pack_lines(program, early, early_job, segments, SLICES)
    else:
        pack_lines(program - early_job.programs, late, late_job, segments, SLICES)


class Grouping(NamedTuple):
    """It shapes the scales, and so the bits: all of a product's panels must share it."""

    lines: int  # for each program
    warp_lines: int
    is_across: bool  # whether neighbouring lines, and not terms, are neighbours in memory

    @property
    def sharers(self) -> int:
        return LANES * WARPS // self.lines


def groupings(p: Product, segments: int) -> tuple[Grouping, ...]:
    found = []
    for x, rows in ((p.a, p.m), (p.b.T, p.n)):
        lines, is_short = _lines(p, x, rows) * segments, p.k <= 1024 * segments
        if 0 < abs(x.row) < abs(x.column):  # longer runs of memory, as far as programs stay many
            own = min(max(8, power_of_two(lines + 1) // 512), 64 if is_short else 32)
            found.append(Grouping(own, 8, True))
        else:
            own = 32 if is_short and lines >= 768 else 8
            found.append(Grouping(own, own // WARPS, False))
    return tuple(found)


def _lines(p: Product, x: Operand, rows: int) -> int:
    return math.prod(stored_shape(p.batch, x.batch)) * rows


def launch(
    p: Product, slices: int, groupings: tuple[Grouping, ...], scratch: Scratch
) -> tuple[Launch, Packed, Packed]:
    a, b = (
        (view(x, rows, p.whole_k or p.k), _job(p, x, rows, slices, grouping, scratch))
        for x, rows, grouping in zip((p.a, p.b.T), (p.m, p.n), groupings, strict=True)
    )
    # Lines that lie across memory make the longer programs, which should start first.
    early, late = (a, b) if groupings[0].is_across else (b, a)
    both = Launch.of(
        pack,
        a[1].programs + b[1].programs,
        warps=WARPS,
        registers=128,
        early=early[0],
        early_job=early[1],
        late=late[0],
        late_job=late[1],
        segments=segments_of(p),
        SLICES=slices,
    )
    return both, a[1].packed, b[1].packed


def _job(p: Product, x: Operand, rows: int, slices: int, g: Grouping, scratch: Scratch) -> Job:
    batch = stored_shape(p.batch, x.batch)
    if p.whole_k:  # the last segment is shorter, even if the terms repeat
        batch = (*batch[:-1], p.batch[-1])
    lines = math.prod(batch) * rows
    strides = stacked_strides(batch, rows)
    planes = scratch.take(lines * width(p, slices), np.dtype(np.float16))
    notes = scratch.take(lines * NOTES, np.dtype(np.int32))
    lanes, down = [g.warp_lines, LANES // g.warp_lines, 1], g.lines // g.warp_lines
    order = [2, 0, 1] if g.is_across else [2, 1, 0]
    layout = gl.BlockedLayout([1, 1, OWN.value], lanes, [down, WARPS // down, 1], order)
    compiled = map(gl.constexpr, (g.lines, g.sharers, layout))
    programs = math.prod(batch) * ceil_div(rows, g.lines)
    return Job(batch, Packed(planes, notes, lines, strides), programs, *compiled)


def seconds(p: Product, segments: int, gpu: Gpu) -> float:
    """A program packs whole lines, so with few lines their length sets the time."""
    depth = round_up(ceil_div(p.k, segments), BLOCK.value)
    moved = busy = longest = 0.0
    for x, rows, g in zip((p.a, p.b.T), (p.m, p.n), groupings(p, segments), strict=True):
        lines, steps = _lines(p, x, rows) * segments, ceil_div(depth, g.sharers * OWN.value)
        programs = lines // rows * ceil_div(rows, g.lines)
        moved += read_bytes(x, p.batch, rows, p.k) + 4 * lines * depth
        busy += programs * (1.5e-6 + 0.8e-6 * steps) / gpu.processors
        longest = max(longest, 2.5e-6 + 0.7e-6 * steps)
    return max(1.55 * moved / gpu.bytes_per_second, busy, longest)
