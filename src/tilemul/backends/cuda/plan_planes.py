"""Routes for integers and half types on the tensor cores.

An operand is read where it lies if it can be. Else it is copied into aligned rows, by the kernels
that transpose, or cut into limbs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import triton.language as tl

from ...layout import ALIGNMENT, Shape, ceil_div, round_up, stacked_strides, stored_shape
from ...problem import Product
from .gpu import Gpu
from .kernels import limbs, planes, planes_hopper
from .kernels.costs import overlapped, read_bytes, segment_counts
from .kernels.pairs import GAIN, team_and_tiles
from .kernels.planes import Pass, Planes
from .kernels.tiles import count_tiles, is_wide, longest_sum, view
from .launch import LAUNCH_SECONDS, Launch, Multiple, Pointer, Route, Scratch, Step
from .lines import Lines, aligned_copy, lines_of

Multiplier = Callable[[Product, Planes, Planes], list[Launch]]

_MOST_PLACES = 1 << 30  # along either side of the planes, whose coordinates take 32 bits
_CACHE_BYTES = 40 << 20
_CACHE_BYTES_PER_SECOND = 80e9  # to one multiprocessor


class Prepared(NamedTuple):
    planes: Planes
    launches: Sequence[Step]
    seconds: float


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if gpu.arch != 90:
        yield from portable_routes(p, gpu)
    elif _is_addressable(p):
        a, b = _prepare_both(p, gpu, Scratch())
        for scheme in planes_hopper.schemes(p, a.planes, b.planes):
            multiply = partial(planes_hopper.launches, scheme, gpu.processors)
            yield from _routes(p, gpu, a, b, scheme, multiply, 0.9)


def portable_routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if _is_addressable(p):
        scheme = (Pass(planes.SIDE.value, planes.SIDE.value, range(limbs.kept(p))),)
        yield from _routes(p, gpu, *_prepare_both(p, gpu, Scratch()), scheme, planes.launches, 0.45)


def _is_addressable(p: Product) -> bool:
    return max(8 * p.k, p.matrices * p.m, p.matrices * p.n) <= _MOST_PLACES


def _routes(
    p: Product,
    gpu: Gpu,
    a: Prepared,
    b: Prepared,
    scheme: tuple[Pass, ...],
    multiply: Multiplier,
    share: float,
) -> Iterator[Route]:
    """`share` is that of the tensor cores' rate which the kernel reaches at best."""
    a_limbs, b_limbs = a.planes.limbs.value, b.planes.limbs.value
    block = planes.block_of(a.planes.start.dtype)
    storing = 0.028e-9 * p.c.dtype.itemsize if is_wide(view(p.c, p.m, p.n)) else 0.085e-9
    fixed = 1.5e-6 if p.k < block and a_limbs == b_limbs == 1 else 0.5e-6  # zeros are filled in
    tiles = count_tiles(p, *scheme[0][:2])
    counts = segment_counts(p, tiles, (gpu.processors, 2 * gpu.processors), shortest=512)
    if p.sum_dtype.kind == "f" and scheme[0].columns > 128:  # which has no room for a second sum
        counts = sorted({max(count, ceil_div(p.k, longest_sum(p.a.dtype))) for count in counts})
    for segments in counts:
        busy, moved, blocks = 0.0, p.result_bytes, ceil_div(ceil_div(p.k, segments), block)
        for rows, columns, shifts in scheme:
            pairs = sum(i + j in shifts for i in range(a_limbs) for j in range(b_limbs))
            step = rows * columns * 64 / (share * gpu.tensor_rate)
            step = max(step, (rows + columns) * 128 / _CACHE_BYTES_PER_SECOND)
            count = count_tiles(p, rows, columns) * segments
            if gpu.arch == 90 and team_and_tiles(p, rows, columns, gpu.processors)[0] == 2:
                step /= GAIN
            late = planes_hopper.left_over(count, columns, gpu.processors)
            turns = ceil_div(count - late, gpu.processors) + 0.5 * bool(late)
            busy += turns * (pairs * blocks * step + fixed + rows * columns * storing)
            # Each pair reads its limbs from memory again, unless the running tiles' fit the cache.
            lines = min(rows, p.m) * a_limbs + min(columns, p.n) * b_limbs
            is_cached = min(count, gpu.processors) * lines * blocks * 128 < _CACHE_BYTES
            for x, all_lines, own in ((p.a, p.m, a_limbs), (p.b, p.n, b_limbs)):
                stored = math.prod(stored_shape(p.batch, x.batch)) * all_lines
                moved += stored * segments * blocks * 128 * (own if is_cached else pairs)
        seconds = 0.93 * overlapped(busy, moved / (0.85 * gpu.bytes_per_second))
        seconds += 1.5 * LAUNCH_SECONDS + a.seconds + b.seconds
        run = partial(_launches, multiply, gpu)
        yield Route(seconds, run, segments, len(scheme) == 1, block)


def _launches(multiply: Multiplier, gpu: Gpu, p: Product, scratch: Scratch) -> list[Step]:
    a, b = _prepare_both(p, gpu, scratch)
    return [*a.launches, *b.launches, *multiply(p, a.planes, b.planes)]


def _prepare_both(p: Product, gpu: Gpu, scratch: Scratch) -> tuple[Prepared, Prepared]:
    return _prepare(p, lines_of(p), gpu, scratch), _prepare(p, lines_of(p.T), gpu, scratch)


def _prepare(p: Product, lines: Lines, gpu: Gpu, scratch: Scratch) -> Prepared:
    x = lines.x
    wraps_in_a_byte = x.dtype.name == "uint8" and limbs.kept(p) == 1
    if x.dtype.name == "int8" or wraps_in_a_byte:
        lines = lines._replace(x=x.viewed_as(np.dtype(np.int8)))
    elif p.sum_dtype.kind != "f":
        return _in_limbs(p, lines, gpu, scratch)
    if found := _as_it_lies(lines):
        return Prepared(found, [], 0.0)
    ways = [True, False][: 1 + _can_lie_across_k(lines)]
    along_k = min(ways, key=lambda way: _copied(lines, way, gpu, Scratch()).seconds)
    return _copied(lines, along_k, gpu, scratch)


def _can_lie_across_k(lines: Lines) -> bool:
    """Tensor cores turn 16-bit tiles only. A last block must not run into another matrix."""
    ends_well = math.prod(lines.batch) == 1 or lines.terms % planes.block_of(lines.x.dtype) == 0
    return lines.x.dtype.itemsize == 2 and ends_well


def _as_it_lies(lines: Lines) -> Planes | None:
    x, batch, rows, terms = lines
    along_k = x.column == 1 or terms == 1
    pitch, length, count = (x.row, terms, rows) if along_k else (x.column, rows, terms)
    if count == 1:
        pitch = math.gcd(*x.batch) or round_up(length, ALIGNMENT)
    if not (along_k or ((x.row == 1 or rows == 1) and _can_lie_across_k(lines))):
        return None
    if not x.aligned or x.offset % ALIGNMENT or pitch * x.dtype.itemsize % ALIGNMENT:
        return None
    if pitch < length or any(stride < 0 or stride % pitch for stride in x.batch):
        return None
    strides = tuple(stride // pitch for stride in x.batch)
    if sum(size * stride for size, stride in zip(batch, strides, strict=True)) > _MOST_PLACES:
        return None
    return _planes(lines, Pointer(x.slot, x.offset, x.dtype), pitch, strides, along_k)


def _copied(lines: Lines, along_k: bool, gpu: Gpu, scratch: Scratch) -> Prepared:
    room, copy = aligned_copy(lines, along_k, gpu, scratch)
    pitch, count = (room.row, lines.rows) if along_k else (room.column, lines.terms)
    start = Pointer(room.slot, room.offset, room.dtype)
    strides = stacked_strides(lines.batch, count)
    return Prepared(_planes(lines, start, pitch, strides, along_k), copy.launches, copy.seconds)


def _in_limbs(p: Product, lines: Lines, gpu: Gpu, scratch: Scratch) -> Prepared:
    x, batch, rows, terms = lines
    launch, start, notes, shares = limbs.launch(p, x, batch, rows, terms, scratch)
    count = limbs.count(p, x.dtype)
    pitch = limbs.pitch(count, terms)
    found = _planes(lines, start, pitch, stacked_strides(batch, rows), True)
    found = found._replace(limbs=tl.constexpr(count), notes=notes, shares=shares)
    moved = read_bytes(x, batch, rows, terms) + math.prod(batch) * rows * pitch
    blocks = ceil_div(ceil_div(terms, limbs.BLOCK.value), shares)
    life = 1.5e-6 + blocks * (2e-6 if count > 4 else 1e-6)
    lives = ceil_div(launch.programs, gpu.processors * (1 if count > 4 else 3))
    seconds = overlapped(lives * life, moved / (0.6 * gpu.bytes_per_second))
    return Prepared(found, [launch], LAUNCH_SECONDS + seconds)


def _planes(lines: Lines, start: Pointer, pitch: int, strides: Shape, along_k: bool) -> Planes:
    hinted = Multiple(pitch, ALIGNMENT // start.dtype.itemsize)
    compiled = map(tl.constexpr, (along_k, 1, None, None))
    return Planes(start, hinted, strides, lines.rows, lines.terms, *compiled)
