"""Estimates that rank the routes. They need to be right only about which is faster."""

from collections.abc import Callable, Iterator

from ....layout import ceil_div, round_up
from ....problem import Problem, Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .tiles import accumulator, count_tiles

_STEP_SECONDS = 0.25e-6  # the least for one turn of a loop that waits for memory


def memory_seconds(p: Problem, gpu: Gpu) -> float:
    return p.moved_bytes / gpu.bytes_per_second


def segment_counts(p: Product, tiles: int, gpu: Gpu, shortest: int) -> Iterator[int]:
    """Numbers of segments worth trying, where `tiles` alone leave multiprocessors idle."""
    yield 1
    for per_processor in (1, 2, 4, 8, 16):
        count = min(per_processor * gpu.processors // tiles, p.k // shortest)
        if count > 1:
            yield count


def plain_rate(p: Product, gpu: Gpu) -> float:
    """Multiply-adds per second on one multiprocessor, outside the tensor cores."""
    slowdown = {"float32": 1, "int32": 2, "float64": gpu.float64_slowdown}
    return gpu.fma_rate / slowdown.get(accumulator(p).name, 8)


def tiled_routes(
    p: Product,
    gpu: Gpu,
    launches: Callable[[Product, Scratch], list[Launch]],
    tile: tuple[int, int, int],
    efficiency: float,
    streaming: float = 0.6,
    resident: int = 4,
) -> Iterator[Route]:
    """Routes for a kernel whose programs each walk the sum for one tile of the result.

    `efficiency` and `streaming` are the measured shares of the plain multiply-add rate and of the
    memory's speed. `resident` programs are needed on each multiprocessor to reach the latter.
    """
    rows, columns, step = tile
    tiles = count_tiles(p, rows, columns)
    for segments in segment_counts(p, tiles, gpu, shortest=max(256, 2 * step)):
        depth = round_up(ceil_div(p.k, segments), step)
        turns = ceil_div(tiles * segments, gpu.processors)
        arithmetic = turns * rows * columns * depth / (efficiency * plain_rate(p, gpu))
        waiting = ceil_div(turns, resident) * (depth // step + 3) * _STEP_SECONDS
        fullness = min(tiles * segments / (resident * gpu.processors), 1)
        memory = memory_seconds(p, gpu) / (streaming * fullness**0.5)
        bounds = (arithmetic, waiting, memory)
        yield Route(LAUNCH_SECONDS + max(bounds) + 0.1 * sum(bounds), launches, segments)
