"""The packing pass: float32 in any layout in, aligned planes of float16 slices out.

A *line* is a row of a or a column of b. Each is scaled by a power of two, so that its largest value
is under 2^15, and a scaled value x becomes `high + low / 2^11`. A packed line holds its slices side
by side in blocks of 64 terms, filled up with zeros:

    | high 0..63 | low 0..63 | high 64..127 | low 64..127 | ...

A program owns a few whole lines. To read them only once, it guesses each scale from the first
terms, with room to spare, and goes over them again only if a later term was too large.
It also takes notes on each line, from which the guard finds what the slices cannot be trusted with.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ....layout import ceil_div, dense_strides, round_up, stored_shape
from ....problem import Operand, Product
from ..launch import Launch, Scratch
from .tiles import Segments, View, addresses, depth_of, matrix_start, segments_of, view

BLOCK = tl.constexpr(64)
LOW_SCALE = tl.constexpr(2048.0)
LONGEST = tl.constexpr(1 << 22)  # a position shares a word with an exponent, and a line's loss must fit one
HEADROOM = tl.constexpr(2)  # binades by which later terms may exceed the first ones
NOT_FINITE = tl.constexpr(255)

# The notes on a line, each an int32.
SCALE = tl.constexpr(0)  # the power of two that undoes the scaling
PEAK = tl.constexpr(1)  # the largest exponent field, above the position of a term that has it
FIRST = tl.constexpr(2)  # the first term that is not zero
LAST = tl.constexpr(3)  # the last such term; negative if there is none
LOSS = tl.constexpr(4)  # a bound on what tiny terms lost in all, in units of 2^LOSS_UNIT
FLAGGED = tl.constexpr(5)  # 1 if the guard must look at this line
NOTES = 6
LOSS_UNIT = tl.constexpr(-41)


class Packed(NamedTuple):
    """One operand's lines. Matrices that are broadcast are packed once."""

    planes: Any
    notes: Any
    lines: Any  # of all the matrices
    batch: Any  # the strides of the product's batch, in lines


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
def pack_lines(
    program: tl.tensor,
    x: View,
    batch: tl.tuple,
    packed: Packed,
    segments: Segments,
    SLICES: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    groups = tl.cdiv(x.rows, LINES)
    index = program // groups
    own = program % groups * LINES + tl.arange(0, LINES)
    live = own < x.rows
    lines = index.to(tl.int64) * x.rows + own
    depth = depth_of(x, segments, index)
    terms = tl.arange(0, TERMS)[None, :]
    source = addresses(matrix_start(x, batch, index), x, own[:, None], terms)
    target = packed.planes + lines[:, None] * (segments.depth * SLICES)
    target += terms // BLOCK * (BLOCK * SLICES) + terms % BLOCK

    sample = tl.load(source, live[:, None] & (terms < depth), 0)
    ceiling = (tl.max(magnitude_bits(sample), 1) >> 23) + HEADROOM
    unsettled = 1
    while unsettled > 0:
        scale = ceiling - 127 - 14
        up_first, up_second = halves_of_power(-scale[:, None])
        # Each thread keeps its own running notes, with positions counted in whole steps.
        peaks = tl.zeros((LINES, TERMS), tl.int32)
        firsts = tl.full((LINES, TERMS), LONGEST, tl.int32)
        lasts = tl.full((LINES, TERMS), -LONGEST, tl.int32)
        losses = tl.zeros((LINES, TERMS), tl.int32)
        for done in tl.range(0, segments.depth, TERMS, num_stages=STAGES):
            present = live[:, None] & (terms < depth - done)
            value = tl.load(source + tl.cast(done, tl.int64) * x.column, present, 0)
            scaled = value * up_first * up_second
            high = scaled.to(tl.float16)
            stored = live[:, None] & (terms < segments.depth - done)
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

        peak, loss = tl.max(peaks + terms, 1), tl.sum(losses, 1)
        first, last = tl.min(firsts + terms, 1), tl.max(lasts + terms, 1)
        exponent = peak >> 23
        flagged = (loss > 0) | (first == last) | (exponent == NOT_FINITE)
        tl.store(note(packed, SCALE, lines), scale, live)
        tl.store(note(packed, PEAK, lines), peak, live)
        tl.store(note(packed, FIRST, lines), first, live)
        tl.store(note(packed, LAST, lines), last, live)
        tl.store(note(packed, LOSS, lines), loss, live)
        tl.store(note(packed, FLAGGED, lines), flagged.to(tl.int32), live)
        too_large = (exponent > ceiling) & (exponent != NOT_FINITE)
        ceiling = tl.where(too_large, exponent, ceiling)
        unsettled = tl.max(too_large.to(tl.int32))


class Job(NamedTuple):
    """One operand's share of a launch."""

    source: Any
    batch: Any  # the sizes of the product's batch, with 1 where this operand is broadcast
    packed: Any
    lines: Any
    terms: Any
    programs: Any


@triton.jit
def pack(a: Job, b: Job, segments: Segments, SLICES: tl.constexpr, STAGES: tl.constexpr) -> None:
    program = tl.program_id(0)
    if program < b.programs:
        pack_lines(program, b.source, b.batch, b.packed, segments, SLICES, b.lines, b.terms, STAGES)
    else:
        program -= b.programs
        pack_lines(program, a.source, a.batch, a.packed, segments, SLICES, a.lines, a.terms, STAGES)


class Shape(NamedTuple):
    along: tuple[int, int]  # lines and terms at a time, where a line's terms are neighbours
    across: tuple[int, int]  # the same, where the lines are neighbours
    warps: int
    stages: int
    registers: int | None


SHAPE = Shape((4, 512), (16, 128), 8, 4, 128)


def launch(
    p: Product, slices: int, scratch: Scratch, shape: Shape = SHAPE
) -> tuple[Launch, Packed, Packed]:
    a = _job(p, p.a, p.m, slices, scratch, shape)
    b = _job(p, p.b.T, p.n, slices, scratch, shape)
    # Lines that lie across memory make the longer programs, which should start first.
    early, late = (a, b) if a.lines.value > b.lines.value else (b, a)
    both = Launch.of(
        pack,
        a.programs + b.programs,
        warps=shape.warps,
        stages=shape.stages,
        registers=shape.registers,
        a=late,
        b=early,
        segments=segments_of(p),
        SLICES=slices,
        STAGES=shape.stages,
    )
    return both, a.packed, b.packed


def _job(p: Product, x: Operand, rows: int, slices: int, scratch: Scratch, shape: Shape) -> Job:
    batch = stored_shape(p.batch, x.batch)
    if p.whole_k:  # the last segment is shorter, even if the terms repeat
        batch = (*batch[:-1], p.batch[-1])
    lines = math.prod(batch) * rows
    strides = tuple(s * rows * (n > 1) for n, s in zip(batch, dense_strides(batch), strict=True))
    planes = scratch.take(lines * width(p, slices), np.dtype(np.float16))
    notes = scratch.take(lines * NOTES, np.dtype(np.int32))
    group, terms = shape.across if 0 < abs(x.row) < abs(x.column) else shape.along
    return Job(
        view(x, rows, p.whole_k or p.k),
        batch,
        Packed(planes, notes, lines, strides),
        tl.constexpr(group),
        tl.constexpr(terms),
        math.prod(batch) * ceil_div(rows, group),
    )


def width(p: Product, slices: int) -> int:
    """The float16 values in a packed line."""
    return round_up(p.k, BLOCK.value) * slices
