"""A shader's dispatch as a value, which a planner can build with no adapter and no buffers."""

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ...layout import ceil_div, round_up
from ...problem import Problem
from .adapter import Adapter
from .boxes import BATCH_AXES, Box, K, M, N, Window, pieces, unbindable_axis
from .source import Shader

DISPATCH_SECONDS = 2e-5
DEPTH = 16  # terms in a turn of the tiled product, and so the step between segments


class Dispatch(NamedTuple):
    shader: Shader
    grid: tuple[int, int, int]
    work: bytes  # the struct in work.wgsl
    windows: tuple[Window, ...]  # c, then the inputs

    @classmethod
    def of(
        cls,
        shader: Shader,
        box: Box,
        groups: int,
        adapter: Adapter,
        *,
        scales: bool = False,
        team: int = 1,
        along_k: tuple[bool, bool] = (False, False),
    ) -> "Dispatch":
        windows = tuple(map(box.window, range(len(box.views))))
        batch = box.batch_axes[::-1]
        unused = BATCH_AXES - len(batch)
        words = [box.sizes[axis] for axis in batch] + [1] * unused
        for view, window in zip(box.views, windows, strict=True):
            strides = box.steps(view)  # one that is never taken might not fit 32 bits
            words += [strides[axis] for axis in batch] + [0] * unused
            words += [(view.offset - window.start) // view.dtype.itemsize, *strides[M:]]
        words += [0] * 8 * (3 - len(box.views))
        words += [*box.sizes[M:], box.matrices, segment_depth(box), box.segment_stride]
        words += [scales, team, *along_k]
        rows = ceil_div(groups, adapter.grid_side)
        grid = (ceil_div(groups, rows), rows, box.segments)
        return cls(
            shader, grid, struct.pack(f"{len(words)}i", *words), windows[: 1 + shader.inputs]
        )

    def __str__(self) -> str:
        return f"{self.shader} x {self.grid}"


class Steps(NamedTuple):
    """The route that a planner took."""

    kernel: str
    seconds: float
    scratch_bytes: int
    dispatches: list[Dispatch]


def segment_depth(box: Box) -> int:
    return round_up(ceil_div(box.sizes[K], box.segments), DEPTH)


def blocks(box: Box, height: int, width: int) -> int:
    return box.matrices * ceil_div(box.sizes[M], height) * ceil_div(box.sizes[N], width)


def fitted(
    box: Box, adapter: Adapter, groups: Callable[[Box], int], terms_a_turn: int = 1
) -> list[Box]:
    """The pieces of a box that one dispatch each can do."""

    def axis_to_cut(piece: Box) -> int | None:
        if (axis := unbindable_axis(piece, adapter.binding_bytes)) is not None:
            return axis
        if ceil_div(piece.sizes[K], piece.segments * terms_a_turn) > adapter.loop_turns:
            return K
        is_long = 2 * piece.results * piece.sizes[K] > adapter.dispatch_flops and piece.results > 1
        if is_long or groups(piece) > adapter.grid_side**2:
            return piece.sizes.index(max(piece.sizes[:K]))
        return None

    return list(pieces(box, axis_to_cut))


def cheapest(
    kernels: Mapping[str, Callable[[Any, Adapter], Iterator[Any]]],
    problem: Problem,
    adapter: Adapter,
    wanted: str | None,
) -> tuple[str, Any]:
    """A kernel's name and its route with the fewest `seconds`. The first wins a tie."""
    found = [
        (name, route)
        for name, routes in kernels.items()
        if wanted in (None, name)
        for route in routes(problem, adapter)
    ]
    if not found:
        lack = "" if adapter.has_subgroups else f" on {adapter.name}, which has no subgroups"
        raise TypeError(f"the webgpu kernel {wanted!r} cannot do {problem}{lack}")
    return min(found, key=lambda offer: offer[1].seconds)
