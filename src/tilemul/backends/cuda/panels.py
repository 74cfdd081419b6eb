"""Products that are cut into panels, which take turns with the same scratch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ...layout import ALIGNMENT, round_up, stored_shape
from ...problem import Product
from .gpu import Gpu
from .launch import LAUNCH_SECONDS, Route, Scratch, Step

_STEP = 256  # a multiple of every tile, so that panels change no bit of the result
_EXACT_STEP = 64
_MOST_PROGRAMS = 2**31 - 1
# Planning is paid for once, so it counts only past this many panels. Broadcasts can make millions.
_FREE_PANELS, _PLANNING_SECONDS = 4096, 1e-3


class Tally(NamedTuple):
    """Of some panels together."""

    panels: int
    launches: int
    scratch_bytes: int
    misfits: int


class Panels:
    """A route's work, halved until each piece needs at most `budget` bytes after `start`.

    There can be thousands. To rank the route, only one of each form is tried.
    """

    def __init__(self, product: Product, route: Route, start: int, budget: int) -> None:
        self._product, self._route, self._start, self._budget = product, route, start, budget
        self._uncut = cache(self._build)
        self._tally = cache(self._count)

    def seconds(self, gpu: Gpu) -> float:
        """Infinite if they do not fit: they cannot cut along k, so a few long lines may not."""
        tally, (launches, size) = self._tally(self._product), self._uncut(self._product)
        if tally.misfits:
            return math.inf
        again = tally.scratch_bytes - size  # what they share is packed for each
        seconds = self._route.seconds + (tally.launches - len(launches)) * LAUNCH_SECONDS
        seconds += 3 * again / gpu.bytes_per_second
        return seconds + max(0, tally.panels - _FREE_PANELS) * _PLANNING_SECONDS

    def built(self) -> tuple[list[Step], int]:
        """All the launches, and where their scratch ends."""
        launches, sizes = zip(*map(self._uncut, self._pieces(self._product)), strict=True)
        return [launch for own in launches for launch in own], self._start + max(sizes)

    def _pieces(self, p: Product) -> Iterator[Product]:
        if self._tally(p).panels == 1:
            yield p
        else:
            for half in _halves(p):
                yield from self._pieces(half)

    def _build(self, p: Product) -> tuple[Sequence[Step], int]:
        scratch = Scratch(self._start)
        return self._route.launches(p, scratch), scratch.size - self._start

    def _count(self, p: Product) -> Tally:
        if (form := _form(p)) != p:
            return self._tally(form)
        launches, size = self._uncut(p)
        fits = size <= self._budget and all(x.programs <= _MOST_PROGRAMS for x in launches)
        if fits or not (halves := _halves(p)):
            return Tally(1, len(launches), size, not fits)
        return Tally(*map(sum, zip(*map(self._tally, halves), strict=True)))


def _form(p: Product) -> Product:
    """Of where a panel lies, only its alignment bears on its scratch."""
    a, b, c = (replace(x, offset=x.offset % ALIGNMENT) for x in (p.a, p.b, p.c))
    return replace(p, a=a, b=b, c=c, bias=p.bias and replace(p.bias, offset=0))


def _halves(p: Product) -> tuple[Product, ...]:
    """The cut goes through the operand that has more lines, if it can."""
    if _lines(p.T) > _lines(p):
        return tuple(half.T for half in _halves(p.T))
    axes = [axis for axis in range(len(p.batch) - (p.whole_k is not None)) if p.batch[axis] > 1]
    if own := [axis for axis in axes if p.a.batch[axis]]:
        return _along_batch(p, own[0])
    if halves := _along_rows(p):
        return halves
    return _along_batch(p, axes[0]) if axes else tuple(half.T for half in _along_rows(p.T))


def _lines(p: Product) -> int:
    return math.prod(stored_shape(p.batch, p.a.batch)) * p.m


def _along_batch(p: Product, axis: int) -> tuple[Product, ...]:
    size = p.batch[axis]
    half = size // 2
    a, b, c = (x.moved(half * x.batch[axis]) for x in (p.a, p.b, p.c))
    first, second = ((*p.batch[:axis], n, *p.batch[axis + 1 :]) for n in (half, size - half))
    return replace(p, batch=first), replace(p, batch=second, a=a, b=b, c=c)


def _along_rows(p: Product) -> tuple[Product, ...]:
    half = round_up(p.m // 2, _STEP if p.sum_dtype.kind in "fc" else _EXACT_STEP)
    if not 0 < half < p.m:
        return ()
    a, c = p.a.moved(half * p.a.row), p.c.moved(half * p.c.row)
    bias = p.bias and p.bias.moved(half * p.bias.row)
    return replace(p, m=half), replace(p, m=p.m - half, a=a, c=c, bias=bias)
