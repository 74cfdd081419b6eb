"""Estimates that rank the routes. They need to be right only about which is faster."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ....layout import ceil_div
from ....problem import Problem, Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .tiles import accumulator, count_tiles
from .words import LINE

_FIXED_TERMS = 8  # what it costs to set up and store a tile, in terms of its sum
_START_SECONDS = 1.5e-6  # of a program's life, before its first step and after its last


class Pace(NamedTuple):
    """How fast a kernel goes with one tile, fitted to timings on an H200."""

    arithmetic: float  # the share of the plain multiply-add rate; over 1 on the tensor cores
    memory: float  # the share of the memory's speed
    resident: int  # programs that a multiprocessor runs at once
    step_seconds: float  # the least for one turn of its loop


def memory_seconds(p: Problem, gpu: Gpu) -> float:
    return p.moved_bytes / gpu.bytes_per_second


def overlapped(*seconds: float) -> float:
    """The time for things that mostly happen at once."""
    return 0.9 * max(seconds) + 0.1 * sum(seconds)


def segment_counts(p: Product, tiles: int, programs: Iterable[int], shortest: int) -> list[int]:
    """Numbers of segments that bring `tiles` up to each number of programs."""
    return sorted({1, *(max(1, min(count // tiles, p.k // shortest)) for count in programs)})


def plain_rate(p: Product, gpu: Gpu) -> float:
    """Multiply-adds per second on one multiprocessor, outside the tensor cores."""
    slowdown = {"float32": 1, "int32": 2, "float64": gpu.float64_slowdown}
    return gpu.fma_rate / slowdown.get(accumulator(p).name, 8)


def tiled_routes(
    p: Product,
    gpu: Gpu,
    launches: Callable[[Product, Scratch], list[Launch]],
    tile: tuple[int, int, int],
    pace: Pace,
) -> Iterator[Route]:
    """Routes for a kernel whose programs each walk the sum for one tile of the result."""
    rows, columns, step = tile
    tiles = count_tiles(p, rows, columns)
    # Tiles read their operands again, from the L2 cache at best.
    reread = tiles * (min(rows, p.m) + min(columns, p.n)) * p.k * p.a.dtype.itemsize / 2
    share = pace.memory
    for x, lines, all_lines in ((p.a, rows, p.m), (p.b.T, columns, p.n)):
        if abs(x.row) < abs(x.column) and all_lines > max(lines, 64):  # read in short runs
            share *= min(1, lines * x.dtype.itemsize / LINE) ** 0.5
    memory = max(p.moved_bytes / share, reread) / gpu.bytes_per_second
    programs = (gpu.processors, pace.resident * gpu.processors)
    for segments in segment_counts(p, tiles, programs, shortest=max(128, step)):
        steps = ceil_div(ceil_div(p.k, segments), step)
        turns = ceil_div(tiles * segments, gpu.processors)
        arithmetic = (
            turns
            * rows
            * columns
            * (steps * step + _FIXED_TERMS)
            / (pace.arithmetic * plain_rate(p, gpu))
        )
        waiting = ceil_div(turns, pace.resident) * (_START_SECONDS + steps * pace.step_seconds)
        yield Route(LAUNCH_SECONDS + overlapped(arithmetic, waiting, memory), launches, segments)
