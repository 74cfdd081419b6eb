"""The planner for transposes and copies."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ... import inplace
from ...problem import Copy, InPlace, Operand
from . import moves, panels
from .adapter import Adapter
from .boxes import Box, M, pieces, unbindable_axis
from .dispatch import Dispatch, Steps, cheapest, fitted
from .moves import Route

KERNELS: dict[str, Callable[[Any, Adapter], Iterator[Route]]] = {
    "shared": moves.tiled_routes,
    "shuffle": moves.shuffle_routes,
    "gather": moves.gather_routes,
}

_SIZES = (1, 2, 4, 8, 16)
_TINY = 16


def check_types(p: Copy | InPlace) -> None:
    if p.c.dtype.itemsize not in _SIZES:
        raise TypeError(f"the webgpu back end moves elements of {_SIZES} bytes, not {p.c.dtype}")


def plan(p: Copy | InPlace, adapter: Adapter, kernel: str | None) -> Steps:
    if isinstance(p, InPlace):
        if p.m != p.n:
            return _rectangle(p, adapter, kernel)
        found = [_square(p, adapter, kernel)]
        if p.m <= _TINY and kernel is None:
            found.append(_tiny_squares(p, adapter))
        return min(found, key=lambda steps: steps.seconds)
    if p.aliased:
        return _through_scratch(p, adapter, kernel)
    name, route = cheapest(KERNELS, p, adapter, kernel)
    boxes = fitted(Box.of_copy(p), adapter, route.groups)
    return Steps(name, route.seconds, 0, [route.dispatch(box, adapter) for box in boxes])


def _through_scratch(p: Copy, adapter: Adapter, kernel: str | None) -> Steps:
    first, second = p.through_scratch()
    there, back = plan(first, adapter, kernel), plan(second, adapter, None)
    dispatches = there.dispatches + back.dispatches
    return Steps(there.kernel, there.seconds + back.seconds, p.result_bytes, dispatches)


def _square(p: InPlace, adapter: Adapter, kernel: str | None) -> Steps:
    """Matrices are transposed whole, or if one dispatch cannot do that, by blocks in scratch."""
    name, route = cheapest(KERNELS, p, adapter, kernel)

    def fits(box: Box) -> bool:
        is_bindable = unbindable_axis(box, adapter.binding_bytes) is None
        return is_bindable and route.groups(box) <= adapter.grid_side**2

    def axis_to_cut(box: Box) -> int | None:
        return None if fits(box) or box.matrices == 1 else box.batch_axes[0]

    dispatches, scratch_bytes = [], 0
    for box in pieces(Box.of_copy(p.as_copy()), axis_to_cut):
        if fits(box):
            dispatches.append(route.dispatch(box, adapter))
            continue
        side = min(p.n, math.isqrt(inplace.SMALL_BYTES // 2 // p.c.dtype.itemsize))
        matrix = replace(p.c, offset=box.views[0].offset)
        dispatches += _moved(_swaps(matrix, box.sizes[M], side), matrix, adapter, kernel)
        scratch_bytes = 2 * side**2 * p.c.dtype.itemsize
    return Steps(name, route.seconds, scratch_bytes, dispatches)


def _tiny_squares(p: InPlace, adapter: Adapter) -> Steps:
    """Each would leave a tile mostly empty, so they pass through scratch in groups."""

    def axis_to_cut(box: Box) -> int | None:
        fits = box.results * p.c.dtype.itemsize <= inplace.SMALL_BYTES or box.matrices == 1
        return None if fits else box.batch_axes[0]

    groups = [
        replace(p, batch=box.sizes[:M], c=replace(p.c, offset=box.views[0].offset))
        for box in pieces(Box.of_copy(p.as_copy()), axis_to_cut)
    ]
    moves = (_through_scratch(group.as_copy().simplified(), adapter, None) for group in groups)
    names, seconds, sizes, dispatches = zip(*moves, strict=True)
    return Steps(names[0], sum(seconds), max(sizes), [*itertools.chain(*dispatches)])


def _swaps(matrix: Operand, n: int, side: int) -> Iterator[inplace.Move]:
    """Each block and its mirror image go to scratch, and come back in each other's place."""
    for i, j in itertools.combinations_with_replacement(range(0, n, side), 2):
        shape = (1, min(side, n - i), min(side, n - j))
        strides = (matrix.row, matrix.column)
        block, mirror = (
            inplace.Block(False, i * row + j * column, (0, row, column))
            for row, column in (strides, strides[::-1])
        )
        first, second = (inplace.Block(True, start, (0, side, 1)) for start in (0, side**2))
        route = [(block, first), (mirror, second), (second, block), (first, mirror)]
        yield from (inplace.Move(shape, *ends) for ends in (route[1:3] if i == j else route))


def _rectangle(p: InPlace, adapter: Adapter, kernel: str | None) -> Steps:
    """A named kernel does the moves within the method."""
    size = p.c.dtype.itemsize
    steps, scratch_size = inplace.schedule(p.matrices, p.m, p.n, size)
    dispatches = _moved(panels.as_moves(steps), p.c, adapter, kernel)
    seconds = 4 * p.moved_bytes / adapter.speed.bytes_per_second
    return Steps(kernel or "panels", seconds, scratch_size * size, dispatches)


def _moved(
    steps: Iterable[inplace.Move], data: Operand, adapter: Adapter, kernel: str | None
) -> list[Dispatch]:
    return [x for step in steps for x in plan(step.as_copy(data), adapter, kernel).dispatches]
