"""Estimates that rank the routes. They need to be right only about which is faster."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ....layout import Shape, ceil_div
from ....problem import Operand, Problem, Product
from ..gpu import CYCLE_SECONDS, Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .tiles import accumulator, count_tiles
from .words import LINE, SECTOR

_START_SECONDS = 1.4e-6  # of a program's life, before its first step and after its last
_CACHE_BYTES_PER_SECOND = 59e9  # from the L2 cache, for each multiprocessor


class Pace(NamedTuple):
    """How fast a kernel goes with one tile, fitted to timings on an H100."""

    arithmetic: float  # the share of the plain multiply-add rate; over 1 on the tensor cores
    memory: float  # the share of the memory's speed
    resident: float  # programs that a multiprocessor runs at once
    step_seconds: float  # the least for one turn of its loop
    step_cycles: float = 0  # that a multiprocessor spends in a turn, beside the arithmetic
    fixed_cycles: float = 0  # and on setting up and storing the tile


def memory_seconds(p: Problem, gpu: Gpu) -> float:
    return p.moved_bytes / gpu.bytes_per_second


def element_bytes(x: Operand) -> int:
    """With the gap to the next element, as far as that is read too."""
    step = min((abs(stride) for stride in (x.row, x.column) if stride), default=1)
    return min(step * x.dtype.itemsize, SECTOR)


def read_bytes(x: Operand, batch: Shape, rows: int, columns: int) -> int:
    return x.stored_bytes(batch, rows, columns) // x.dtype.itemsize * element_bytes(x)


def touched_bytes(p: Product) -> int:
    read = read_bytes(p.a, p.batch, p.m, p.k) + read_bytes(p.b, p.batch, p.k, p.n)
    return p.moved_bytes - p.input_bytes + read


def moving_seconds(
    p: Product, gpu: Gpu, share: float, tiles: int, rows: int, columns: int
) -> float:
    """Reading at a share of the memory's speed. Tiles read again, from the cache at best."""
    each_term = min(rows, p.m) * element_bytes(p.a) + min(columns, p.n) * element_bytes(p.b)
    once = ((touched_bytes(p) - p.result_bytes) / share + p.result_bytes) / gpu.bytes_per_second
    return overlapped(once, tiles * each_term * p.k / (_CACHE_BYTES_PER_SECOND * gpu.processors))


def overlapped(*seconds: float) -> float:
    """The time for things that mostly happen at once."""
    return sum(x**2.5 for x in seconds) ** 0.4


def segment_counts(p: Product, tiles: int, programs: Iterable[int], shortest: int) -> list[int]:
    """Numbers of segments that bring `tiles` up to each number of programs."""
    return sorted({1, *(max(1, min(count // tiles, p.k // shortest)) for count in programs)})


def plain_rate(p: Product, gpu: Gpu) -> float:
    """Multiply-adds per second on one multiprocessor, outside the tensor cores."""
    slowdown = {"float32": 1, "int32": 2, "float64": gpu.float64_slowdown}
    slowdown |= {"complex64": 4, "complex128": 4 * gpu.float64_slowdown}
    return gpu.fma_rate / slowdown.get(accumulator(p).name, 8)


def tiled_routes(
    p: Product,
    gpu: Gpu,
    launches: Callable[[Product, Scratch], list[Launch]],
    tile: tuple[int, int, int],
    pace: Pace,
    tiles: int | None = None,
) -> Iterator[Route]:
    """Routes for a kernel whose programs each walk the sum for one tile of the result."""
    rows, columns, step = tile
    tiles, share = tiles or count_tiles(p, rows, columns), pace.memory
    for x, lines, all_lines in ((p.a, rows, p.m), (p.b.T, columns, p.n)):
        if 0 < abs(x.row) < abs(x.column) and all_lines > max(lines, 64):  # read in short runs
            share *= min(1, lines * x.dtype.itemsize / LINE) ** 0.5
    moving = moving_seconds(p, gpu, share, tiles, rows, columns)
    turn = rows * columns * step / (pace.arithmetic * plain_rate(p, gpu))
    turn += pace.step_cycles * CYCLE_SECONDS
    programs = (gpu.processors, math.ceil(pace.resident) * gpu.processors)
    for segments in segment_counts(p, tiles, programs, shortest=max(128, step)):
        steps = ceil_div(ceil_div(p.k, segments), step)
        turns = ceil_div(tiles * segments, gpu.processors)
        busy = turns * (steps * turn + pace.fixed_cycles * CYCLE_SECONDS)
        waiting = max(1, turns / pace.resident) * (_START_SECONDS + steps * pace.step_seconds)
        seconds = overlapped(busy, waiting, moving)
        yield Route(LAUNCH_SECONDS + seconds, launches, segments)
