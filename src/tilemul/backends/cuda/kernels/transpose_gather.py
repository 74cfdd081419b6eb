"""The transpose of narrow matrices and of stacks of tiny ones, and any copy with a short side.

The data is cut along its one long axis into boxes of about 512 elements. Threads lie along the
target's memory, and each works out once where in a box its elements come from. A program then moves
several boxes with those offsets. A box's source spans few cache lines, so L1 serves the scatter.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Copy
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds
from .layouts import blocked, indices, power_of_two
from .tiles import View, matrix_start, view
from .words import conjugated, in_words, parts

LARGEST_SECTION = 1024  # of the axes that a box holds whole


class Box(NamedTuple):
    """For each axis, in the target's order: a box's size, and the strides of source and target."""

    sizes: Any
    source: Any
    target: Any


@gluon.jit
def offsets(box: Box, place: gl.tensor, LONG: gl.constexpr) -> tuple[gl.tensor, ...]:
    """For places in a box: the source's and the target's offsets, and the index on the long axis.

    A place beyond the box gets an index beyond any length.
    """
    rest = place.to(gl.uint32)
    source, target, along = place.to(gl.int64) * 0, place.to(gl.int64) * 0, rest
    for axis in gl.static_range(len(box.sizes) - 1, -1, -1):
        at, rest = rest % box.sizes[axis].to(gl.uint32), rest // box.sizes[axis].to(gl.uint32)
        source += at.to(gl.int64) * box.source[axis]
        target += at.to(gl.int64) * box.target[axis]
        if axis == LONG:
            along = at
    return source, target, gl.where(rest == 0, along.to(gl.int32), 1 << 30)


@gluon.jit
def gather_boxes(
    a: View,
    c: View,
    batch: gl.tuple,
    box: Box,
    length: gl.tensor,
    LONG: gl.constexpr,
    CONJ: gl.constexpr,
    PARTS: gl.constexpr,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
) -> None:
    WIDTH: gl.constexpr = SHAPE[2]
    step = box.sizes[LONG]
    programs = gl.cdiv(length, step * SHAPE[0])  # for each index of the batch
    index = gl.program_id(0) // programs
    first = (gl.program_id(0) % programs).to(gl.int64) * step * SHAPE[0]
    turns, within = indices(SHAPE[0], 0, LAYOUT), indices(WIDTH, 2, LAYOUT)
    place = indices(SHAPE[1], 1, LAYOUT) * WIDTH + within
    source, target, along = offsets(box, place, LONG)
    starts = first + turns * step
    left = gl.minimum(length - first, step * SHAPE[0]).to(gl.int32) - turns * step

    words = gl.load(
        matrix_start(a, batch, index) + starts * box.source[LONG] + source, along < left
    )
    if CONJ:
        words = conjugated(words, place % PARTS == PARTS - 1)
    c_starts = matrix_start(c, batch, index) + starts * box.target[LONG]
    if WIDTH > 1 and first + step * SHAPE[0] <= length:  # narrow elements go out a word at a time
        joined = gl.sum(
            words.to(gl.uint32) << (within * (32 // WIDTH)).to(gl.uint32), 2, keep_dims=True
        )
        where = (c_starts + target).to(gl.pointer_type(gl.uint32))
        gl.store(where, joined, (along < step) & (within == 0))
    else:
        gl.store(c_starts + target, words, along < left)


def _long_axis(p: Copy) -> int:
    """0 for the last axis of the batch, 1 for the rows, 2 for the columns."""
    if p.m * p.n * parts(p.c.dtype) <= LARGEST_SECTION // 2:
        return 0
    return 1 if p.m > p.n else 2


def launches(turns: int, warps: int, p: Copy, scratch: Scratch) -> list[Launch]:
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
    room = max(32 * warps * width, power_of_two(2 * section))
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
    launch = Launch.of(
        gather_boxes,
        math.prod(batch) * ceil_div(length, sizes[long] * turns),
        warps=warps,
        a=view(a, p.m, p.n, width=1),
        c=view(c, p.m, p.n, width=1),
        batch=batch,
        box=Box(tuple(sizes), tuple(source), tuple(target)),
        length=length,
        LONG=long,
        CONJ=p.conj,
        PARTS=parts(p.c.dtype),
        SHAPE=(turns, room // width, width),
        LAYOUT=blocked((turns, room // width, width), (1, 1, width), (2, 1, 0), warps),
    )
    return [launch]


def routes(p: Copy, gpu: Gpu) -> Iterator[Route]:
    short = min(p.m, p.n)
    if _long_axis(p) == 0 or short <= 32:
        # A warp's load touches more cache lines as the short side grows.
        share = 0.9 * min(1, 12 / short)
        yield Route(LAUNCH_SECONDS + memory_seconds(p, gpu) / share, partial(launches, 8, 4))
