"""The packing pass: floats in any layout in, aligned planes of float16 slices out.

A *line* is a row of a or a column of b. Each is scaled by a power of two, so that its largest value
is under 2^15, and a scaled value x becomes `high + low / 2^11`. A packed line holds its slices side
by side in blocks of 64 terms, filled up with zeros:

    | high 0..63 | low 0..63 | high 64..127 | low 64..127 | ...

A program owns a few whole lines. To read them only once, it guesses each scale from the first
terms, with room to spare, and goes over them again only if a later term was too large.
It also takes notes on each line, from which the guard finds what the slices cannot be trusted with.
One or two terms that outweigh the rest of their line are left out of the planes, for the guard.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ....layout import ceil_div, round_up, stacked_strides, stored_shape
from ....problem import Operand, Product
from ..gpu import Gpu
from ..launch import Launch, Scratch
from .tiles import (
    Segments,
    View,
    addresses,
    along_memory,
    depth_of,
    matrix_start,
    segments_of,
    view,
)

BLOCK = tl.constexpr(64)
LOW_SCALE = tl.constexpr(2048.0)
LONGEST = tl.constexpr(1 << 22)  # a position shares a word with an exponent
POSITION = tl.constexpr((1 << 23) - 1)
_TILE = 2048  # elements that a program reads at a time
HEADROOM = tl.constexpr(2)  # binades by which later terms may exceed the first ones
NOT_FINITE = tl.constexpr(255)

# The notes on a line, each an int32.
SCALE = tl.constexpr(0)  # the power of two that undoes the scaling
PEAK = tl.constexpr(1)  # the largest exponent field, above the position of a term that has it
FIRST = tl.constexpr(2)  # the first term that is not zero
LAST = tl.constexpr(3)  # the last such term; negative if there is none
LOSS = tl.constexpr(4)  # a bound on what tiny terms lost in all, in units of 2^LOSS_UNIT
FLAGGED = tl.constexpr(5)  # 1 if the guard must look at this line
PEAKED = tl.constexpr(6)  # 1 if a few terms are so much of the line that they would cut off others
LEFT_OUT = tl.constexpr(7)  # and the next: the position of a term that is not in the planes, or -1
NOTES = 9
LOSS_UNIT = tl.constexpr(-41)


class Packed(NamedTuple):
    """One operand's lines. Matrices that are broadcast are packed once."""

    planes: Any
    notes: Any
    lines: Any  # of all the matrices
    batch: Any  # the strides of the product's batch, in lines


class Job(NamedTuple):
    """One operand's share of a launch."""

    batch: Any  # the sizes of the product's batch, with 1 where this operand is broadcast
    packed: Any
    programs: Any
    lines: Any  # for each program
    terms: Any  # at a time
    axis: Any  # of the terms in a tile


@triton.jit
def note(packed: Packed, WHICH: tl.constexpr, lines: tl.tensor) -> tl.tensor:
    return packed.notes + packed.lines.to(tl.int64) * WHICH + lines


@triton.jit
def halves_of_power(exponent: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two factors of 2^exponent, which itself may lie outside float32."""
    half = exponent >> 1
    return (
        ((half + 127) << 23).to(tl.float32, bitcast=True),
        ((exponent - half + 127) << 23).to(tl.float32, bitcast=True),
    )


@triton.jit
def unscaled(total: tl.tensor, row_scale: tl.tensor, column_scale: tl.tensor) -> tl.tensor:
    """Goes in two like steps, so that it overflows or underflows only if the result does."""
    row_first, row_second = halves_of_power(row_scale)
    column_first, column_second = halves_of_power(column_scale)
    return total * (row_first * column_first) * (row_second * column_second)


@triton.jit
def magnitude_bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def high_at(term: tl.tensor, SLICES: tl.constexpr) -> tl.tensor:
    return term // BLOCK * (BLOCK * SLICES) + term % BLOCK


@triton.jit
def leave_out(
    start: tl.tensor, term: tl.tensor, mask: tl.tensor, SLICES: tl.constexpr
) -> tl.tensor:
    for part in tl.static_range(SLICES):
        tl.store(start + high_at(term, SLICES) + part * BLOCK, 0, mask)
    return tl.where(mask, term, -1)


@triton.jit
def pack_lines(
    program: tl.tensor,
    x: View,
    job: Job,
    segments: Segments,
    SLICES: tl.constexpr,
) -> None:
    LINES: tl.constexpr = job.lines
    TERMS: tl.constexpr = job.terms
    AXIS: tl.constexpr = job.axis
    SHAPE: tl.constexpr = (LINES, TERMS) if AXIS == 1 else (TERMS, LINES)
    packed = job.packed
    groups = tl.cdiv(x.rows, LINES)
    index, first_line = program // groups, program % groups * LINES
    depth = depth_of(x, segments, index)

    own = tl.expand_dims(first_line + tl.arange(0, LINES), AXIS)
    terms = tl.expand_dims(tl.arange(0, TERMS), 1 - AXIS)
    live = own < x.rows
    lines = index.to(tl.int64) * x.rows + own
    start = packed.planes + lines * (segments.depth * SLICES)
    target = start + high_at(terms, SLICES)
    read_line, read_term = own, terms
    if AXIS == 0:
        # Unless the tile is read flat, Triton stages unaligned loads across shared memory's banks.
        flat = tl.arange(0, LINES * TERMS)
        read_line, read_term = first_line + flat % LINES, flat // LINES
    source = addresses(matrix_start(x, job.batch, index), x, read_line, read_term)
    if AXIS == 1:
        source = along_memory(source, x)
    readable = read_line < x.rows

    sample = tl.load(source, readable & (read_term < depth), 0).to(tl.float32).reshape(SHAPE)
    ceiling = (tl.max(magnitude_bits(sample), AXIS, keep_dims=True) >> 23) + HEADROOM
    unsettled = 1
    while unsettled > 0:
        scale = ceiling - 127 - 14
        up_first, up_second = halves_of_power(-scale)
        # Each thread keeps its own running notes, with positions counted in whole steps.
        peaks = tl.zeros(SHAPE, tl.int32)
        firsts = tl.full(SHAPE, LONGEST, tl.int32)
        lasts = tl.full(SHAPE, -LONGEST, tl.int32)
        losses = tl.zeros(SHAPE, tl.int32)
        masses = tl.zeros(SHAPE, tl.int32)
        for done in tl.range(0, segments.depth, TERMS, num_stages=4):
            present = readable & (read_term < depth - done)
            value = tl.load(source + tl.cast(done, tl.int64) * x.column, present, 0)
            value = value.to(tl.float32).reshape(SHAPE)
            scaled = value * up_first * up_second
            high = scaled.to(tl.float16)
            stored = live & (terms < segments.depth - done)
            tl.store(target + done * SLICES, high, stored)
            if SLICES == 2:
                low = ((scaled - high.to(tl.float32)) * LOW_SCALE).to(tl.float16)
                tl.store(target + done * SLICES + BLOCK, low, stored)

            peaks = tl.maximum(peaks, value.to(tl.int32, bitcast=True) & 0x7F800000 | done)
            counts = value != 0
            firsts = tl.where(counts, tl.minimum(firsts, done), firsts)
            lasts = tl.where(counts, done, lasts)
            # Under 2^-13 the slices run out of bits. A term then loses at most 2^-35, or itself.
            size = tl.abs(scaled)
            losses += tl.where(counts & (size < 2.0**-13), tl.where(size < 2.0**-41, 1, 64), 0)
            masses += (size + 2.0**24).to(tl.int32, bitcast=True) & 0x7FFF  # in units of 2

        peak = tl.max(peaks + terms, AXIS, keep_dims=True)
        first = tl.min(firsts + terms, AXIS, keep_dims=True)
        last = tl.max(lasts + terms, AXIS, keep_dims=True)
        loss = tl.sum(losses, AXIS, keep_dims=True)
        exponent = peak >> 23
        mass = tl.sum(tl.minimum(masses, 1 << 20), AXIS, keep_dims=True)
        peak_power = (1 << 13) >> tl.minimum(tl.maximum(ceiling - exponent, 0), 13)
        peaked = (mass < 48 * peak_power) & (last >= 0)
        # Tensor cores can cut 9.5u of the largest power of two off a sum, so none that is over a
        # third of its line may stay.
        outweighs = live & (mass < 3 * peak_power) & (last >= 0)
        rival = tl.max(tl.where(peaks + terms == peak, 0, peaks + terms), AXIS, keep_dims=True)
        has_rival = outweighs & (rival >> 23 == exponent) & (exponent > 0)
        tl.debug_barrier()  # other threads wrote these terms
        largest = tl.minimum(peak & POSITION, last)  # among subnormals, the peak may be a zero
        tl.store(note(packed, LEFT_OUT, lines), leave_out(start, largest, outweighs, SLICES), live)
        second = leave_out(start, rival & POSITION, has_rival, SLICES)
        tl.store(note(packed, LEFT_OUT + 1, lines), second, live)
        flagged = (loss > 0) | outweighs | (exponent == NOT_FINITE)
        tl.store(note(packed, PEAKED, lines), peaked.to(tl.int32), live)
        tl.store(note(packed, SCALE, lines), scale, live)
        tl.store(note(packed, PEAK, lines), peak, live)
        tl.store(note(packed, FIRST, lines), first, live)
        tl.store(note(packed, LAST, lines), last, live)
        tl.store(note(packed, LOSS, lines), loss, live)
        tl.store(note(packed, FLAGGED, lines), flagged.to(tl.int32), live)
        too_large = (exponent > ceiling) & (exponent != NOT_FINITE)
        ceiling = tl.where(too_large, exponent, ceiling)
        unsettled = tl.max(too_large.to(tl.int32))


@triton.jit
def pack(
    early: View,
    early_job: Job,
    late: View,
    late_job: Job,
    segments: Segments,
    SLICES: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    if program < early_job.programs:
        pack_lines(program, early, early_job, segments, SLICES)
    else:
        pack_lines(program - early_job.programs, late, late_job, segments, SLICES)


# For a and b: a program's lines, and its tile's axis of terms.
Groupings = tuple[tuple[int, int], ...]


def groupings(p: Product, segments: int) -> Groupings:
    """They shape the scales, and so the bits: all of a product's panels must share them."""
    found = []
    for x, rows in ((p.a, p.m), (p.b.T, p.n)):
        many = _lines(p, x, rows) * segments >= 4096  # enough programs, even with 32 lines each
        if 0 < abs(x.row) < abs(x.column):
            found.append((32 if many else 16, 0))
        else:
            found.append((32 if many and p.k <= 1024 * segments else 8, 1))
    return tuple(found)


def _lines(p: Product, x: Operand, rows: int) -> int:
    return math.prod(stored_shape(p.batch, x.batch)) * rows


def launch(
    p: Product, slices: int, groupings: Groupings, scratch: Scratch
) -> tuple[Launch, Packed, Packed]:
    a, b = (
        (view(x, rows, p.whole_k or p.k), _job(p, x, rows, slices, grouping, scratch))
        for x, rows, grouping in zip((p.a, p.b.T), (p.m, p.n), groupings, strict=True)
    )
    # Lines that lie across memory make the longer programs, which should start first.
    early, late = (a, b) if a[1].axis.value == 0 else (b, a)
    both = Launch.of(
        pack,
        a[1].programs + b[1].programs,
        warps=8,
        registers=128,
        early=early[0],
        early_job=early[1],
        late=late[0],
        late_job=late[1],
        segments=segments_of(p),
        SLICES=slices,
    )
    return both, a[1].packed, b[1].packed


def _job(
    p: Product, x: Operand, rows: int, slices: int, grouping: tuple[int, int], scratch: Scratch
) -> Job:
    batch = stored_shape(p.batch, x.batch)
    if p.whole_k:  # the last segment is shorter, even if the terms repeat
        batch = (*batch[:-1], p.batch[-1])
    lines = math.prod(batch) * rows
    strides = stacked_strides(batch, rows)
    planes = scratch.take(lines * width(p, slices), np.dtype(np.float16))
    notes = scratch.take(lines * NOTES, np.dtype(np.int32))
    group, axis = grouping
    programs = math.prod(batch) * ceil_div(rows, group)
    packed = Packed(planes, notes, lines, strides)
    return Job(batch, packed, programs, *map(tl.constexpr, (group, _TILE // group, axis)))


def seconds(p: Product, segments: int, gpu: Gpu) -> float:
    """A program packs whole lines, so with few lines their length sets the time."""
    depth = round_up(ceil_div(p.k, segments), BLOCK.value)
    lives = []
    for x, rows, (group, _) in zip((p.a, p.b.T), (p.m, p.n), groupings(p, segments), strict=True):
        lines = _lines(p, x, rows) * segments
        life = 3e-6 + 0.5e-6 * ceil_div(depth * group, _TILE)
        lives.append((lines / rows * ceil_div(rows, group) * life, life))
    busy = sum(total for total, _ in lives) / (2 * gpu.processors)
    moved = p.input_bytes * (1 + depth * segments / p.k)
    return max(1.3 * moved / gpu.bytes_per_second, busy, *(life for _, life in lives))


def width(p: Product, slices: int) -> int:
    """The float16 values in a packed line."""
    return round_up(p.k, BLOCK.value) * slices
