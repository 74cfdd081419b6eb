"""The transpose of narrow matrices and of stacks of tiny ones, and any copy with a short side.

The data is cut along its one long axis into boxes of 128 words or more. Threads lie along the
target's memory, and each works out once where in a box its elements come from. A program then moves
several boxes with those offsets. A box's source spans few cache lines, so L1 serves the scatter.
Where a large source is dense and aligned, it comes with wide loads through shared memory instead.
Tiny squares can be transposed in place, since a program owns whole matrices.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT, Layout, ceil_div, round_up
from ....problem import Copy, InPlace, Operand
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds
from .layouts import LANES, blocked, indices, power_of_two, wait_for_warps
from .tiles import View, matrix_start, view
from .words import LINE, SECTOR, conjugated, in_words, parts

WARPS = gl.constexpr(4)
WORTH_A_VARIANT = 1 << 20  # bytes
LARGEST_SECTION = 1024  # of the axes that a box holds whole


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
    IN_PLACE: gl.constexpr,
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

    if (WIDTH > 1 or STAGED[0] > 0) and first + reach <= length:
        if STAGED[0]:
            at, _, _ = offsets(sizes, STAGED_STRIDES, targets, place, LONG)
            at += starts * STAGED_STRIDES[LONG]
            whole = by_shared_memory(corner, run_stride, at, STAGED, LAYOUT)
        else:
            whole = gl.load(source + starts * sources[LONG])
        where = target + starts * targets[LONG]
        if WIDTH > 1:  # narrow elements go out a word at a time
            shifts = (within * (32 // WIDTH)).to(gl.uint32)
            whole = gl.sum(whole.to(gl.uint32) << shifts, 2, keep_dims=True)
            where = where.to(gl.pointer_type(gl.uint32))
        if IN_PLACE:
            wait_for_warps()
        gl.store(where, whole, (word < volume) & (within == 0))
    else:
        left = gl.minimum(length - first, reach).to(gl.int32)
        inside = (word < volume) & (starts.to(gl.int32) + along < left)
        words = gl.load(source + starts * sources[LONG], inside)
        if CONJ:
            words = conjugated(words, place % PARTS == PARTS - 1)
        if IN_PLACE:
            wait_for_warps()
        gl.store(target + starts * targets[LONG], words, inside)


def _long_axis(p: Copy | InPlace) -> int:
    """0 for the last axis of the batch, 1 for the rows, 2 for the columns."""
    is_tiny = p.m * p.n <= 256 and max(p.m, p.n) <= 64
    words = p.m * p.n * parts(p.c.dtype)
    if is_tiny or (words <= LARGEST_SECTION <= p.batch[-1] and min(p.m, p.n) <= 16):
        return 0
    return 1 if p.m > p.n else 2


class Box(NamedTuple):
    """Its axes, in words and in the target's order."""

    sizes: tuple[int, ...]
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    long: int  # which axis
    length: int  # of the data along that axis
    batch: tuple[int, ...]  # what is left of it

    @property
    def section(self) -> int:
        return math.prod(self.sizes) // self.sizes[self.long]

    def outer_strides(self, x: Operand) -> tuple[int, ...]:
        return tuple(s for s, size in zip(x.batch, self.batch, strict=True) if size > 1)


def _box(p: Copy, a: Operand, c: Operand, width: int) -> tuple[Box, int]:
    """The box, and the power of two that holds it."""
    axes = [(p.batch[-1], a.batch[-1], c.batch[-1]), (p.m, a.row, c.row), (p.n, a.column, c.column)]
    long, batch = _long_axis(p), (*p.batch[:-1], 1)
    if long:
        axes, long, batch = axes[1:], long - 1, p.batch
    if parts(p.c.dtype) == 2:
        axes.append((2, 1, 1))
    sizes, sources, targets = zip(*axes, strict=True)
    whole = Box(sizes, sources, targets, long, sizes[long], batch)
    room = max(LANES * WARPS.value * width, power_of_two(2 * whole.section))
    step = room // whole.section
    # Whole words, and sectors if that is cheap.
    for multiple in (width, SECTOR // c.dtype.itemsize):
        multiple //= math.gcd(multiple, targets[long])
        if step >= (multiple if multiple <= width else 4 * multiple):
            step -= step % multiple
    return whole._replace(sizes=(*sizes[:long], step, *sizes[long + 1 :])), room


def _stores_words(box: Box, c: Operand, width: int) -> bool:
    """Whether each `width` places in turn are sure to be aligned neighbours in the target."""
    run, jumps = 1, [*box.outer_strides(c), box.sizes[box.long] * box.targets[box.long]]
    for size, stride in zip(reversed(box.sizes), reversed(box.targets), strict=True):
        if stride == run:
            run *= size
        elif size > 1:
            jumps.append(stride)
    return c.aligned and not any(n % width for n in (run, c.offset // c.dtype.itemsize, *jumps))


def _reads_padded_rows(box: Box, a: Operand) -> bool:
    """Loads go by the cache line, and lanes that each took several such rows would share none."""
    pitch = abs(box.sources[box.long])
    is_padded = box.targets[box.long] == 1 and pitch > box.section
    return is_padded and ALIGNMENT <= pitch * a.dtype.itemsize < LINE


def _staging(box: Box, a: Operand, turns: int) -> dict[str, Any] | None:
    """How a program reads its source whole: as one aligned run, or one for each short index."""
    size, reach, long = a.dtype.itemsize, turns * box.sizes[box.long], box.long
    if len(box.sizes) == 2 and box.sources[long] == 1:
        runs, length, stride = box.section, reach, box.sources[1 - long]
        # Each run starts in another bank of shared memory.
        pitch = (round_up(reach * size, LINE) + round_up(LINE // runs, ALIGNMENT)) // size
        strides = tuple(1 if axis == long else pitch for axis in range(2))
    elif Layout(box.sizes, box.sources, a.dtype).is_packed and box.sources[long] == box.section:
        runs, length, stride, strides = 1, reach * box.section, 0, box.sources
        pitch = length
    else:
        return None
    steps = (length, stride, a.offset // size, *box.outer_strides(a))
    if not a.aligned or any(step * size % ALIGNMENT for step in steps):
        return None
    staged = (runs, length, pitch, power_of_two(runs * pitch))
    return {"run_stride": stride, "STAGED": staged, "STAGED_STRIDES": strides}


def _fewer(turns: int, each: int, box: Box) -> int:
    """For a box in which each thread has many words, or data that a few boxes hold."""
    turns = max(1, min(turns, 2 * turns // each))
    if box.batch[-1] >= 1024:  # else it is not worth another variant
        turns = min(turns, power_of_two(ceil_div(box.length, box.sizes[box.long])))
    return turns


def launches(problem: Copy | InPlace, scratch: Scratch) -> list[Launch]:
    p = problem.as_copy() if isinstance(problem, InPlace) else problem
    a, c = in_words(p.a), in_words(p.c)
    width, turns = max(4 // c.dtype.itemsize, 1), 32 // c.dtype.itemsize
    box, room = _box(p, a, c, width)
    if not _stores_words(box, c, width) or _reads_padded_rows(box, a):
        width, turns = 1, 16 // width
    large, each = p.result_bytes >= WORTH_A_VARIANT, room // width // (LANES * WARPS.value)
    turns = _fewer(turns, each, box)
    staging = _staging(box, a, turns) if large and not p.conj else None
    if not staging:  # each element has its own address, and they must fit the registers
        turns = _fewer(8 if large or width > 1 else 16, each, box)
    shape = (turns, room // width, width)

    def known(value: int) -> Any:
        """Working out addresses takes as long as the move, unless the box is compiled in."""
        return gl.constexpr(value) if large else value

    launch = Launch.of(
        gather_boxes,
        math.prod(box.batch) * ceil_div(box.length, box.sizes[box.long] * turns),
        registers=96 if each <= 8 else None,  # or the rare ragged box would set the count
        a=view(a, p.m, p.n, width=1),
        c=view(c, p.m, p.n, width=1),
        batch=box.batch,
        sizes=tuple(map(known, box.sizes)),
        sources=tuple(known(s) if s in (1, box.section) else s for s in box.sources),
        targets=tuple(known(s) if s in (1, box.section) else s for s in box.targets),
        volume=math.prod(box.sizes),
        length=box.length,
        **(staging or {"run_stride": 0, "STAGED": (0,), "STAGED_STRIDES": (0,)}),
        LONG=box.long,
        CONJ=p.conj,
        IN_PLACE=isinstance(problem, InPlace),
        PARTS=parts(p.c.dtype),
        SHAPE=shape,
        LAYOUT=blocked(shape, (1, 1, width), (2, 1, 0)),
    )
    return [launch]


def routes(p: Copy | InPlace, gpu: Gpu) -> Iterator[Route]:
    short = min(p.m, p.n)
    if _long_axis(p) == 0 or short <= 16:
        # A warp's load touches more cache lines as the short side grows.
        share = 0.95 * min(1, 10 / short)
        yield Route(LAUNCH_SECONDS + memory_seconds(p, gpu) / share, launches)
