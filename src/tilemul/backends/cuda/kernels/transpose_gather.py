"""The transpose of narrow matrices and of stacks of tiny ones, and any copy with a short side.

The data is cut along its one long axis into boxes of about 512 elements. Threads lie along the
target's memory, and each works out once where in a box its elements come from. A program then moves
several boxes with those offsets. A box's source spans few cache lines, so L1 serves the scatter.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT, Layout, ceil_div, round_up
from ....problem import Copy
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds
from .layouts import LANES, blocked, indices, power_of_two
from .tiles import View, matrix_start, view
from .words import conjugated, in_words, parts

WARPS = gl.constexpr(4)
LARGEST_SECTION = 256  # of the axes that a box holds whole


@gluon.jit
def offsets(
    sizes: gl.tuple, sources: gl.tuple, targets: gl.tuple, place: gl.tensor, LONG: gl.constexpr
) -> tuple[gl.tensor, ...]:
    """For places in a box: the source's and target's offsets, and the index on the long axis."""
    rest = place.to(gl.uint32)
    source, target, along = place.to(gl.int64) * 0, place.to(gl.int64) * 0, rest
    for axis in gl.static_range(len(sizes) - 1, -1, -1):
        size = gl.cast(sizes[axis], gl.uint32)
        at, rest = rest if axis == 0 else rest % size, rest // size
        source += at.to(gl.int64) * sources[axis]
        target += at.to(gl.int64) * targets[axis]
        if axis == LONG:
            along = at
    return source, target, along.to(gl.int32)


@gluon.jit
def by_shared_memory(
    corner: gl.tensor, run_stride: gl.tensor, at: gl.tensor, STAGED: gl.tuple, LAYOUT: gl.constexpr
) -> gl.tensor:
    """Reads a program's source with the widest loads, and returns its elements `at` these places.

    STAGED has the number of runs, the elements in each, their pitch, and room for them all.
    """
    WIDE: gl.constexpr = 128 // corner.dtype.element_ty.primitive_bitwidth
    flat = gl.arange(0, STAGED[3], gl.BlockedLayout([WIDE], [32], [WARPS], [0]))
    where = corner + (flat // STAGED[2]).to(gl.int64) * run_stride + flat % STAGED[2]
    where = gl.max_contiguous(gl.multiple_of(where, 16), WIDE)
    present = (flat < STAGED[0] * STAGED[2]) & (flat % STAGED[2] < STAGED[1])
    values = gl.load(where, gl.max_constancy(present, WIDE))
    return gl.convert_layout(
        gl.gather(values, gl.ravel(at.to(gl.int32)), 0).reshape(at.shape), LAYOUT
    )


@gluon.jit
def gather_boxes(
    a: View,
    c: View,
    batch: gl.tuple,
    sizes: gl.tuple,
    sources: gl.tuple,
    targets: gl.tuple,
    volume: gl.tensor,
    length: gl.tensor,
    run_stride: gl.tensor,
    STAGED: gl.tuple,
    STAGED_STRIDES: gl.tuple,
    LONG: gl.constexpr,
    CONJ: gl.constexpr,
    PARTS: gl.constexpr,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
) -> None:
    """The tuples give a box's axes in the target's order: sizes, and the two arrays' strides."""
    WIDTH: gl.constexpr = SHAPE[2]
    reach = sizes[LONG] * SHAPE[0]  # of a program, along the long axis
    programs = gl.cdiv(length, reach)  # for each index of the batch
    index, first = gl.program_id(0) // programs, (gl.program_id(0) % programs).to(gl.int64) * reach
    within = indices(WIDTH, 2, LAYOUT)
    word = indices(SHAPE[1], 1, LAYOUT) * WIDTH
    place = gl.minimum(word, volume - WIDTH) + within
    source, target, along = offsets(sizes, sources, targets, place, LONG)
    corner = matrix_start(a, batch, index) + first * sources[LONG]
    source += corner
    target += matrix_start(c, batch, index) + first * targets[LONG]
    starts = (indices(SHAPE[0], 0, LAYOUT) * sizes[LONG]).to(gl.int64)

    if WIDTH > 1 and first + reach <= length:  # narrow elements go out a word at a time
        if STAGED[0]:
            at, _, _ = offsets(sizes, STAGED_STRIDES, targets, place, LONG)
            narrow = by_shared_memory(
                corner, run_stride, at + starts * STAGED_STRIDES[LONG], STAGED, LAYOUT
            )
        else:
            narrow = gl.load(source + starts * sources[LONG])
        joined = gl.sum(
            narrow.to(gl.uint32) << (within * (32 // WIDTH)).to(gl.uint32), 2, keep_dims=True
        )
        where = (target + starts * targets[LONG]).to(gl.pointer_type(gl.uint32))
        gl.store(where, joined, (word < volume) & (within == 0))
    else:
        left = gl.minimum(length - first, reach).to(gl.int32)
        inside = (word < volume) & (starts.to(gl.int32) + along < left)
        words = gl.load(source + starts * sources[LONG], inside)
        if CONJ:
            words = conjugated(words, place % PARTS == PARTS - 1)
        gl.store(target + starts * targets[LONG], words, inside)


def _long_axis(p: Copy) -> int:
    """0 for the last axis of the batch, 1 for the rows, 2 for the columns."""
    if p.m * p.n <= LARGEST_SECTION and max(p.m, p.n) <= 64:
        return 0
    return 1 if p.m > p.n else 2


def launches(turns: int, p: Copy, scratch: Scratch) -> list[Launch]:
    a, c = in_words(p.a), in_words(p.c)
    long = _long_axis(p)
    axes = [(p.batch[-1], a.batch[-1], c.batch[-1]), (p.m, a.row, c.row), (p.n, a.column, c.column)]
    batch = p.batch
    if long == 0:
        batch = (*batch[:-1], 1)
    else:
        axes, long = axes[1:], long - 1
    if parts(p.c.dtype) == 2:
        axes.append((2, 1, 1))
    sizes, source, target = (list(column) for column in zip(*axes, strict=True))
    length, section = sizes[long], math.prod(sizes) // sizes[long]

    word = c.dtype.itemsize
    width = max(4 // word, 1)
    room = max(LANES * WARPS.value * width, power_of_two(2 * section))
    sizes[long] = room // section
    for multiple in (width, 32 // word):  # whole words, and whole sectors if little is wasted
        multiple //= math.gcd(multiple, target[long])
        if sizes[long] >= (multiple if multiple <= width else 4 * multiple):
            sizes[long] -= sizes[long] % multiple
    # A thread stores `width` words at once, if they are sure to be aligned neighbours.
    run, jumps = 1, [*c.batch[:-1], c.batch[-1] * (batch[-1] > 1), sizes[long] * target[long]]
    for size, stride in zip(reversed(sizes), reversed(target), strict=True):
        if stride == run:
            run *= size
        elif size > 1:
            jumps.append(stride)
    if not c.aligned or any(count % width for count in (run, c.offset // word, *jumps)):
        width = 1
    # The source is staged if it is one aligned run for a program, or one for each short index.
    runs, run_length, pitch, run_stride, staged = 0, 0, 0, 0, source
    reach = turns * sizes[long]
    if width > 1 and source[long] == 1 and len(sizes) == 2:
        runs, run_length, run_stride = section, reach, source[1 - long]
        pitch = (
            round_up(reach * word, 128) + round_up(128 // runs, ALIGNMENT)
        ) // word  # across banks
        staged = [1 if axis == long else pitch for axis in range(2)]
    elif (
        width > 1
        and Layout(tuple(sizes), tuple(source), a.dtype).is_packed
        and source[long] == section
    ):
        runs, run_length = 1, reach * section
        pitch = run_length
    steps = (run_length, run_stride, a.offset // word, *a.batch[:-1], a.batch[-1] * (batch[-1] > 1))
    if not runs or not a.aligned or any(step * word % ALIGNMENT for step in steps):
        runs, run_length, pitch, staged = 0, 0, 0, [0] * len(sizes)

    def known(value: int) -> Any:
        """Narrow elements leave no time to work out addresses, so their box is compiled in."""
        return gl.constexpr(value) if word < 4 else value

    launch = Launch.of(
        gather_boxes,
        math.prod(batch) * ceil_div(length, sizes[long] * turns),
        registers=96,  # or the rare ragged box would set the count
        a=view(a, p.m, p.n, width=1),
        c=view(c, p.m, p.n, width=1),
        batch=batch,
        sizes=tuple(map(known, sizes)),
        sources=tuple(known(s) if s in (1, section) else s for s in source),
        targets=tuple(known(s) if s in (1, section) else s for s in target),
        volume=math.prod(sizes),
        length=length,
        run_stride=run_stride,
        STAGED=(runs, run_length, pitch, power_of_two(runs * pitch)),
        STAGED_STRIDES=tuple(staged),
        LONG=long,
        CONJ=p.conj,
        PARTS=parts(p.c.dtype),
        SHAPE=(turns, room // width, width),
        LAYOUT=blocked((turns, room // width, width), (1, 1, width), (2, 1, 0)),
    )
    return [launch]


def routes(p: Copy, gpu: Gpu) -> Iterator[Route]:
    short = min(p.m, p.n)
    if _long_axis(p) == 0 or short <= 16:
        # A warp's load touches more cache lines as the short side grows.
        share = 0.95 * min(1, 10 / short)
        turns = 32 if p.c.dtype.itemsize == 1 else 16
        yield Route(LAUNCH_SECONDS + memory_seconds(p, gpu) / share, partial(launches, turns))
