"""Routes that first copy a small operand into aligned rows, since every tile reads it again."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...layout import ALIGNMENT
from ...problem import Product
from .gpu import Gpu
from .kernels.costs import memory_seconds
from .kernels.tiles import is_wide, view
from .launch import LAUNCH_SECONDS, Route, Routes, Scratch, Step, Steps
from .lines import aligned_copy, lines_of

_MOST_SHARE = 1 / 8  # of all the bytes that the product moves


def routes(own_routes: Routes, p: Product, gpu: Gpu) -> Iterator[Route]:
    found = list(own_routes(p, gpu))
    yield from found
    best = min((route.seconds for route in found), default=0)
    if p.batch_invariant or best < 1.2 * memory_seconds(p, gpu) + 4 * LAUNCH_SECONDS:
        return
    for is_b, q in ((False, p), (True, p.T)):
        if q.a.stored_bytes(q.batch, q.m, q.k) > _MOST_SHARE * p.moved_bytes:
            continue
        for along_k in _untidy_ways(q):
            tidied, copy = _tidied(is_b, along_k, gpu, p, Scratch())
            for route in own_routes(tidied, gpu):
                launches = partial(_launches, route, is_b, along_k, gpu)
                yield route._replace(seconds=copy.seconds + route.seconds, launches=launches)


def _untidy_ways(p: Product) -> Iterator[bool]:
    """Along k and across it, unless a lies so already."""
    for along_k, x, length in ((True, p.a, p.k), (False, p.a.T, p.m)):
        is_aligned = x.dtype.kind == "c" or is_wide(view(x, 1, ALIGNMENT))  # at any length
        if length > 1 and not (x.column == 1 and is_aligned):
            yield along_k


def _tidied(
    is_b: bool, along_k: bool, gpu: Gpu, p: Product, scratch: Scratch
) -> tuple[Product, Steps]:
    q = p.T if is_b else p
    room, copy = aligned_copy(lines_of(q), along_k, gpu, scratch)
    if q.whole_k:
        room = replace(room, batch=(*room.batch[:-1], q.k * room.column))
    q = replace(q, a=room)
    return q.T if is_b else q, copy


def _launches(
    route: Route, is_b: bool, along_k: bool, gpu: Gpu, p: Product, scratch: Scratch
) -> list[Step]:
    tidied, copy = _tidied(is_b, along_k, gpu, p, scratch)
    return [*copy.launches, *route.launches(tidied, scratch)]
