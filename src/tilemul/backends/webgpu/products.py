"""The product shaders: what each takes, what it should cost, and its dispatch for a box."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ...layout import ceil_div, round_up
from ...problem import Product
from .adapter import Adapter
from .boxes import Box, K, M, N, View
from .dispatch import DEPTH, DISPATCH_SECONDS, Dispatch, blocks
from .source import THREADS, Constant, Shader

# Guesses at each shader's share of the best rate, from its loads for each multiply-add.
_TILE_SHARES = {128: 1.0, 64: 0.6}
_TINY_SHARE = 0.9
_DOT_SHARE = 0.08

_QUADS = 4  # that a thread of product_dot.wgsl takes in a turn
_TINY_SIDES = (4, 8, 16)
_TINY_ROWS = 16
_MOST_SEGMENTS = 256
_MOST_PARTIAL_BYTES = 32 << 20


class Route(NamedTuple):
    """One way in which a shader could do a product."""

    seconds: float
    groups: Callable[[Box], int]
    dispatch: Callable[[Box, Product], Dispatch]  # the product gives the factors and the sum's type
    terms_a_turn: int
    segments: int = 1


def tiled_routes(p: Product, adapter: Adapter) -> Iterator[Route]:
    def dispatch(side: int, box: Box, p: Product) -> Dispatch:
        _, a, b = box.views
        axes = [K if _is_along_k(x, line) else line for x, line in ((a, M), (b, N))]
        sizes = {"SPANS": side // 64, "ROWS": side // 16, "DEPTH": DEPTH}
        shader = _shader(["again", "product_tiled"], box, p, adapter, axes, **sizes)
        along_k = (axes[0] == K, axes[1] == K)
        groups = blocks(box, side, side)
        return Dispatch.of(shader, box, groups, adapter, scales=p.scales, along_k=along_k)

    for side, share in _TILE_SHARES.items():
        groups = partial(blocks, height=side, width=side)
        tiles = groups(Box.of_product(p))
        segments = _segments(p, adapter, adapter.speed.busy_groups // tiles, 16 * DEPTH)
        flops = 2 * tiles * side**2 * round_up(p.k, DEPTH) / share
        seconds = _seconds(p, adapter, flops, tiles, segments)
        yield Route(seconds, groups, partial(dispatch, side), DEPTH, segments)


def shuffle_routes(p: Product, adapter: Adapter) -> Iterator[Route]:
    if adapter.has_subgroups:
        yield from _tiny_routes(p, adapter)
        yield from dot_routes(p, adapter, "subgroups")


def dot_routes(p: Product, adapter: Adapter, threads: str = "no_subgroups") -> Iterator[Route]:
    whole = Box.of_product(p)
    team = _team(whole, adapter)

    def groups(box: Box) -> int:
        return ceil_div(box.results * team, THREADS)

    def dispatch(box: Box, p: Product) -> Dispatch:
        shader = _shader([threads, "again", "product_dot"], box, p, adapter, [K, K], QUADS=_QUADS)
        return Dispatch.of(shader, box, groups(box), adapter, scales=p.scales, team=team)

    if p.batch_invariant:  # the team, and the cuts in a long sum, follow the shape
        return
    terms_a_turn = 4 * _QUADS * team
    # These workgroups are light, so it takes more of them to keep memory busy.
    wanted = 4 * adapter.speed.busy_groups // groups(whole)
    segments = _segments(p, adapter, wanted, 4 * terms_a_turn)
    seconds = _seconds(p, adapter, p.flops / _DOT_SHARE, groups(whole), segments)
    yield Route(seconds, groups, dispatch, terms_a_turn, segments)


def _tiny_routes(p: Product, adapter: Adapter) -> Iterator[Route]:
    least = max(p.k, p.n) if p.n <= _TINY_SIDES[-1] else p.k  # one team for a row, if it can be
    side = next((side for side in _TINY_SIDES if side >= least), None)
    if side is None or p.batch_invariant:  # there, n may be the number of the caller's rows
        return

    def groups(box: Box) -> int:
        return ceil_div(blocks(box, _TINY_ROWS, side) * side, THREADS)

    def dispatch(box: Box, p: Product) -> Dispatch:
        sizes = {"SIDE": side, "QUADS": side // 4, "ROWS": _TINY_ROWS}
        shader = _shader(
            ["subgroups", "again", "product_tiny"], box, p, adapter, [None, None], **sizes
        )
        return Dispatch.of(shader, box, groups(box), adapter, scales=p.scales)

    flops = 2 * p.matrices * round_up(p.m, 4) * round_up(p.n, side) * side / _TINY_SHARE
    yield Route(_seconds(p, adapter, flops, groups(Box.of_product(p)), 1), groups, dispatch, side)


def combine_groups(box: Box) -> int:
    return ceil_div(box.results, THREADS)


def combine(box: Box, p: Product, adapter: Adapter) -> Dispatch:
    """The box's k walks partial results."""
    shader = _shader(["combine"], box, p, adapter, [None])
    return Dispatch.of(shader, box, combine_groups(box), adapter, scales=p.scales)


def _shader(
    parts: list[str],
    box: Box,
    p: Product,
    adapter: Adapter,
    axes: Sequence[int | None],
    **constants: Constant,
) -> Shader:
    """`axes` are those along which each input's quads run, if they may be read in one load."""
    common = ["floats", "subnormals", "sums"] if p.sum_dtype.kind == "f" else ["integers", "sums"]
    for name, view, axis in zip("AB", box.views[1:], axes, strict=False):
        common += ["read", "read_quads"] if name == "A" else ["read:b", "read_quads:b"]
        constants[f"{name}_WIDE"] = axis is not None and box.runs_aligned(view, axis, 4)
    switches = {"ADDS": p.adds, "RESUMES": box.resumes, "FLUSHES": adapter.flushes}
    dtypes = [view.dtype for view in box.views]
    return Shader.of(common + parts, dtypes, **constants, **switches)


def _is_along_k(view: View, line: int) -> bool:
    k_stride, line_stride = abs(view.strides[K]), abs(view.strides[line])
    return line_stride == 0 or 0 < k_stride <= line_stride


def _team(box: Box, adapter: Adapter) -> int:
    """Threads share a sum if the larger operand lies along k, or if there are few sums."""
    m, n, k = box.sizes[M:]
    _, a, b = box.views
    is_along_k = _is_along_k(a, M) if m >= n else _is_along_k(b, N)
    if not is_along_k and box.results >= THREADS:
        return 1
    most = 32 if box.results * 32 >= adapter.speed.busy_groups * THREADS else THREADS
    # Four threads read 64 bytes together. More pay only if each has a whole turn of its own.
    team = min(most, max(k // (4 * _QUADS), min(k // 4, 4), 1))
    return 1 << team.bit_length() - 1


def _segments(p: Product, adapter: Adapter, wanted: int, least_depth: int) -> int:
    """How many parts of the sum run side by side, where there are too few results to be busy."""
    if p.batch_invariant:
        return 1
    room = min(_MOST_PARTIAL_BYTES, adapter.binding_bytes // 2) // (4 * p.matrices * p.m * p.n)
    limits = (_MOST_SEGMENTS, adapter.grid_side, adapter.loop_turns, room)
    return max(1, min(wanted, p.k // least_depth, *limits))


def _seconds(p: Product, adapter: Adapter, flops: float, groups: int, segments: int) -> float:
    speed = adapter.speed
    busy = min(1, groups * segments / speed.busy_groups)
    seconds = DISPATCH_SECONDS + flops / speed.flops / busy + p.moved_bytes / speed.bytes_per_second
    if segments > 1:
        seconds += DISPATCH_SECONDS + 2 * segments * p.result_bytes / speed.bytes_per_second
    return seconds
