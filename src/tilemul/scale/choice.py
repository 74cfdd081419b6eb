"""Chooses a tiling: a pure function of the problem, its plans and the memory that it may use.

Tiles are halved again and again, in every way, for as long as that is needed or shortens the
estimate. Smaller tiles start the arithmetic sooner, but may have to be uploaded more often.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..layout import Shape, ceil_div, round_up
from ..problem import InPlace, Plan, Problem, Product
from .tiling import Array, Cut, Tiling, sizes_of

# Estimates, which only rank the tilings.
_LINK_BYTES_PER_SECOND = 32e9  # PCIe 4's nominal rate, each way
_STEP_SECONDS = 2e-4  # for threads to hand a step on
_RUN_BYTES = 256  # what it costs the host to jump to a tile's next row
_LEAST_GAIN = 0.97  # smaller tiles must bring the time under this share
_PATIENCE = 2  # halvings without such a gain that end the search

Plans = dict[tuple[Shape, bool], Plan]  # for each of `Cut.kinds_of_step`


class Choice(NamedTuple):
    tiling: Tiling
    plans: Plans
    seconds: float
    moved_bytes: int  # up and down, at most

    @property
    def scratch_bytes(self) -> int:
        return max(plan.scratch_bytes for plan in self.plans.values())

    @property
    def device_bytes(self) -> int:
        return self.tiling.buffer_bytes + self.scratch_bytes


def choose(problem: Problem, plan: Callable[[Problem], Plan], memory_bytes: int) -> Choice:
    least_work = plan(problem).seconds  # this raises if the device cannot do such a problem
    shared, rows, columns = _groups(problem)
    k = len(problem.batch) + 2
    nests = [(*shared, *rows, *columns, k), (*shared, *columns, *rows, k)]
    best: Choice | None = None
    idle = 0
    for tiles in _halvings(problem, shared, rows, columns):
        goal = best.seconds * _LEAST_GAIN if best else math.inf
        options = [
            (option.seconds(least_work), option)
            for tile in tiles
            for option in _options(Cut(problem, tile), nests, memory_bytes)
        ]
        idle += best is not None
        for bound, option in sorted(options, key=lambda pair: pair[0]):
            if bound >= goal:
                break
            found = _planned(option, plan, memory_bytes, goal)
            if found:
                best, goal, idle = found, found.seconds, 0
        if best and (idle == _PATIENCE or best.seconds < 2 * _STEP_SECONDS):
            break
    if best is None:
        raise MemoryError(f"no tiles of {problem} fit in {memory_bytes:,} bytes")
    return best


class _Option(NamedTuple):
    """A tiling whose buffers fit."""

    tiling: Tiling
    trips: Shape  # how often each input goes up, and the result comes down

    def seconds(self, work: float) -> float:
        """Uploads, work and downloads overlap, but for the first tiles and the last."""
        cut = self.tiling.cut
        *inputs, result = (_link_seconds(cut, array) for array in cut.arrays)
        up = sum(trips * whole for trips, (whole, _) in zip(self.trips, inputs, strict=False))
        up += cut.uploads_result * result[0]
        down = self.trips[-1] * result[0]
        first = sum(one for _, one in inputs) + cut.uploads_result * result[1]
        stages = [up - first, work, down - result[1]]
        if self.tiling.buffers[-1] == 1:  # the work waits for each download
            stages = [stages[0], stages[1] + stages[2]]
        overlapped = 0.8 * max(stages) + 0.2 * sum(stages)
        return first + overlapped + result[1] + cut.steps * _STEP_SECONDS

    @property
    def moved_bytes(self) -> int:
        cut = self.tiling.cut
        sizes = [array.buffer_bytes(cut.sizes) for array in cut.arrays]
        return sum(map(operator.mul, sizes, self.trips)) + cut.uploads_result * sizes[-1]


def _link_seconds(cut: Cut, array: Array) -> tuple[float, float]:
    """To move the whole array once, and one tile of it."""
    run = array.dtype.itemsize
    for axis in reversed(array.axes):
        run *= cut.tile[axis]
        if cut.counts[axis] > 1:
            break
    pace = (1 + _RUN_BYTES / run) / _LINK_BYTES_PER_SECOND
    return array.buffer_bytes(cut.sizes) * pace, array.buffer_bytes(cut.tile) * pace


def _planned(
    option: _Option, plan: Callable[[Problem], Plan], memory_bytes: int, goal: float
) -> Choice | None:
    """None unless every kind of step has a plan that fits, and the time beats `goal`."""
    cut, room = option.tiling.cut, memory_bytes - option.tiling.buffer_bytes
    plans: Plans = {}
    seconds = 0.0
    for shape, continues in cut.kinds_of_step():
        try:
            found = plans[shape, continues] = plan(cut.part(shape, continues))
        except TypeError:  # a kernel that was named does not take this shape
            return None
        # Steps at the edges count by their size.
        work = found.seconds * math.prod(cut.sizes) / math.prod(cut.tile)
        seconds = max(seconds, option.seconds(work))
        if found.scratch_bytes > room or seconds >= goal:
            return None
    return Choice(option.tiling, plans, seconds, option.moved_bytes)


def _options(cut: Cut, nests: Sequence[Shape], memory_bytes: int) -> Iterator[_Option]:
    *inputs, _ = cut.arrays
    if sum(array.buffer_bytes(cut.tile) for array in cut.arrays) > memory_bytes:
        return
    downloads = cut.counts[-1] if cut.adds_on_host else 1
    results = downloads * math.prod(cut.counts[:-1])
    result = dict.fromkeys((min(buffers, results), downloads) for buffers in (2, 1))
    for loops in nests:
        for kept in itertools.product(*(_ways_to_keep(cut, x, loops) for x in inputs), result):
            buffers, trips = zip(*kept, strict=True)
            tiling = Tiling(cut, loops, buffers)
            if tiling.buffer_bytes <= memory_bytes:
                yield _Option(tiling, trips)


def _ways_to_keep(cut: Cut, array: Array, loops: Shape) -> list[tuple[int, int]]:
    """Numbers of buffers, and how often a tile is then uploaded.

    If all the tiles of some inner loops stay, only the outer loops can bring a tile up again.
    """
    tiles = kept = math.prod(cut.counts[axis] for axis in array.axes)
    trips, buffers = 1, {1: tiles}
    for axis in loops:
        if axis in array.axes:
            kept //= cut.counts[axis]
        else:
            trips *= cut.counts[axis]
        buffers[trips] = min(kept + 1, tiles)  # one more, to fill while the others are read
    return [(count, trips) for trips, count in buffers.items()]


def _groups(p: Problem) -> tuple[list[int], list[int], list[int]]:
    """The axes that act as a batch, as rows and as columns. A broadcast one acts as the latter."""
    rank = len(p.batch)
    shared, rows, columns = list[int](), list[int](), list[int]()
    for axis in range(rank):
        if not isinstance(p, Product) or (p.a.batch[axis] and p.b.batch[axis]):
            shared.append(axis)
        else:
            (columns if p.b.batch[axis] else rows).append(axis)
    return shared, [*rows, rank], [*columns, rank + 1]


def _halvings(
    p: Problem, shared: list[int], rows: list[int], columns: list[int]
) -> Iterator[list[Shape]]:
    """The tiles after each number of halvings. The batch goes first: it repeats no upload."""
    sizes = sizes_of(p)

    def tile(*changes: dict[int, int]) -> Shape:
        steps = {axis: step for change in changes for axis, step in change.items()}
        return tuple(steps.get(axis, size) for axis, size in enumerate(sizes))

    batches = _chain(sizes, shared)
    for batch in batches:
        yield [tile(batch)]
    if isinstance(p, InPlace):
        return
    whole_sums = isinstance(p, Product) and p.batch_invariant
    downs, acrosses = _chain(sizes, rows), _chain(sizes, columns)
    depths = _chain(sizes, [] if whole_sums else [len(sizes) - 1])
    for count in range(1, len(downs) + len(acrosses) + len(depths) - 2):
        yield [
            tile(batches[-1], down, across, depths[count - i - j])
            for i, down in enumerate(downs)
            for j, across in enumerate(acrosses)
            if 0 <= count - i - j < len(depths)
        ]


def _chain(sizes: Shape, axes: Sequence[int]) -> list[dict[int, int]]:
    """The steps along `axes` after each halving, which takes the outermost that is left."""
    chain: list[dict[int, int]] = [{}]
    for axis in axes:
        step = sizes[axis]
        while step > 1:
            half = ceil_div(step, 2)
            # Whole kernel tiles and aligned rows, where that wastes little.
            step = round_up(half, 256 if half >= 2048 else 16 if half >= 64 else 1)
            chain.append(chain[-1] | {axis: step})
    return chain
