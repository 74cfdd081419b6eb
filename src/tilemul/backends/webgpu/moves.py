"""The shaders that transpose and copy: what each takes, what it should cost, and its dispatch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...layout import ceil_div, round_up
from ...problem import Copy, InPlace
from .adapter import Adapter
from .boxes import Box, M, N
from .dispatch import DISPATCH_SECONDS, Dispatch, blocks
from .source import THREADS, Constant, Shader

_MOST_TILE_BYTES = 17 << 10  # more would leave room for too few workgroups
_GATHER_TURNS = 4
_SIGN_OF_IMAGINARY = {8: "vec2(0u, 1u << 31)", 16: "vec4(0u, 0u, 0u, 1u << 31)"}


class Route(NamedTuple):
    """One way in which a shader could do a move."""

    seconds: float
    groups: Callable[[Box], int]
    shader: Callable[[Box], Shader]

    def dispatch(self, box: Box, adapter: Adapter) -> Dispatch:
        return Dispatch.of(self.shader(box), box, self.groups(box), adapter)


def tiled_routes(p: Copy | InPlace, adapter: Adapter) -> Iterator[Route]:
    room = min(adapter.workgroup_bytes, _MOST_TILE_BYTES) // _tiles(p) // max(p.c.dtype.itemsize, 4)
    side = next(side for side in (64, 32, 16) if side * (side + 1) <= room)
    turns, per_word = side**2 // THREADS, _per_word(p)

    def shader(box: Box) -> Shader:
        c, a = box.views
        is_narrow_copy = per_word > 1 and isinstance(p, Copy)
        if is_narrow_copy and box.runs_aligned(a, M, per_word) and box.runs_aligned(c, N, per_word):
            return _shader(["transpose_words"], p, SIDE=side, TURNS=turns // per_word)
        return _shader([_put(p), "transpose_tiled"], p, SIDE=side, TURNS=turns, TILES=_tiles(p))

    cost = 1.1 * _waste(p, side) * (1 if _turns_over(p) else 4)
    yield Route(_seconds(p, adapter, cost), partial(blocks, height=side, width=side), shader)


def shuffle_routes(p: Copy | InPlace, adapter: Adapter) -> Iterator[Route]:
    if adapter.has_subgroups and p.c.dtype.itemsize == 4:
        shader = _shader(["subgroups", "transpose_shuffle"], p, TILES=_tiles(p))
        seconds = _seconds(p, adapter, 1.5 * _waste(p, 8) * (1 if _turns_over(p) else 4))
        yield Route(seconds, lambda box: ceil_div(8 * blocks(box, 8, 8), THREADS), lambda _: shader)


def gather_routes(p: Copy | InPlace, adapter: Adapter) -> Iterator[Route]:
    if isinstance(p, Copy):
        shader = _shader([_put(p), "gather"], p, TURNS=_GATHER_TURNS)
        # Neighbouring threads read from as many places as a row has elements.
        seconds = _seconds(p, adapter, 1.2 * min(max(p.n / 4, 1), 8) if _turns_over(p) else 1.2)
        yield Route(
            seconds, lambda box: ceil_div(box.results, _GATHER_TURNS * THREADS), lambda _: shader
        )


def _shader(parts: list[str], p: Copy | InPlace, **constants: Constant) -> Shader:
    size, is_copy = p.c.dtype.itemsize, isinstance(p, Copy)
    conjugate = _SIGN_OF_IMAGINARY[size] if isinstance(p, Copy) and p.conj else "Element()"
    constants |= {"CONJUGATE": conjugate, "PER_WORD": _per_word(p)}
    return Shader.of(["read" if is_copy else "read_own", *parts], [p.c.dtype] * 2, **constants)


def _put(p: Copy | InPlace) -> str:
    return "put_narrow" if _per_word(p) > 1 else "put"


def _per_word(p: Copy | InPlace) -> int:
    return max(4 // p.c.dtype.itemsize, 1)


def _tiles(p: Copy | InPlace) -> int:
    return 2 if isinstance(p, InPlace) else 1


def _turns_over(p: Copy | InPlace) -> bool:
    """Whether the input lies along columns, where the result lies along rows."""
    return isinstance(p, InPlace) or 0 < abs(p.a.row) < abs(p.a.column)


def _waste(p: Copy | InPlace, side: int) -> float:
    return round_up(p.m, side) * round_up(p.n, side) / (p.m * p.n)


def _seconds(p: Copy | InPlace, adapter: Adapter, cost: float) -> float:
    """`cost` is a guess at the time, in plain copies."""
    return DISPATCH_SECONDS + cost * p.moved_bytes / adapter.speed.bytes_per_second
