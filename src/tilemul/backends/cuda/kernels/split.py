"""float32 products on the tensor cores: pack into float16 slices, multiply the planes, guard."""

from collections.abc import Callable, Iterator
from functools import partial

from ....layout import ceil_div
from ....problem import Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from . import guard, pack, pipeline, pipeline_hopper
from .costs import memory_seconds, overlapped, segment_counts
from .slices import LONGEST, Packed
from .tiles import count_tiles, is_wide, view

Multiplier = Callable[[Product, Packed, Packed, int], Launch]


def launches(
    multiply: Multiplier,
    groupings: tuple[pack.Grouping, ...],
    gpu: Gpu,
    p: Product,
    scratch: Scratch,
) -> list[Launch]:
    packing, a, b = pack.launch(p, _slices(p), groupings, scratch)
    return [packing, multiply(p, a, b, _slices(p)), guard.launch(p, a, b, gpu)]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if gpu.arch != 90:
        yield from portable_routes(p, gpu)
        return
    columns = 256 // _slices(p)  # as many as the registers hold
    for rows, efficiency in ((128, 0.87), (64, 0.8)):
        multiply = partial(
            pipeline_hopper.launch, rows=rows, columns=columns, processors=gpu.processors
        )
        yield from _routes(p, gpu, multiply, rows, columns, efficiency)


def portable_routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    return _routes(p, gpu, pipeline.launch, pipeline.ROWS.value, pipeline.COLUMNS.value, 0.45)


def _slices(p: Product) -> int:
    return 1 if p.precision == "tf32" else 2


def _routes(
    p: Product, gpu: Gpu, multiply: Multiplier, rows: int, columns: int, efficiency: float
) -> Iterator[Route]:
    if not p.c.dtype == p.sum_dtype == "float32" or p.precision == "ieee":
        return
    products = 2 * _slices(p) - 1
    storing = 160 if is_wide(view(p.c, p.m, p.n)) else 360  # a tile, in terms of its sum
    tiles = count_tiles(p, rows, columns)
    for count in segment_counts(p, tiles, [gpu.processors], shortest=512):
        segments = max(count, ceil_div(p.k, LONGEST.value))
        turns = ceil_div(tiles * segments, gpu.processors)
        depth = ceil_div(p.k, segments)
        work = (
            turns * rows * columns * products * (depth + storing) / (efficiency * gpu.tensor_rate)
        )
        seconds = pack.seconds(p, segments, gpu) + overlapped(work, memory_seconds(p, gpu) / 0.85)
        seconds = 4 * LAUNCH_SECONDS + 0.89 * seconds
        if depth <= 12:  # one term often outweighs so short a line, and the guard must add it
            seconds += 6 * p.result_bytes / gpu.bytes_per_second
        run = partial(launches, multiply, pack.groupings(p, segments), gpu)
        yield Route(seconds, run, segments, applies_factors=False)
