"""Results that pass through scratch, and work that is cut into panels to fit it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...layout import ceil_div, round_up
from ...problem import Product
from .gpu import Gpu
from .kernels.tiles import accumulator
from .launch import LAUNCH_SECONDS, Route, Scratch, Step

_PANEL_STEP = 256  # a multiple of every tile, so that panels change no bit of the result
_EXACT_PANEL_STEP = 64
_MATRIX_SECONDS = 7e-9  # each takes a whole program to combine, however small it is
_MOST_PROGRAMS = 2**31 - 1


def is_needed_by(route: Route, p: Product) -> bool:
    has_factors = p.scales or p.adds
    return route.segments > 1 or (has_factors and not route.applies_factors)


def seconds(p: Product, segments: int, gpu: Gpu) -> float:
    moved = 2.5 * segments * p.matrices * p.m * p.n * accumulator(p).itemsize
    return LAUNCH_SECONDS + moved / gpu.bytes_per_second + p.matrices * _MATRIX_SECONDS


def staged(p: Product, segments: int, step: int, scratch: Scratch) -> Product:
    """The product into scratch, bare, and with a result for each segment. All but the last
    have a multiple of `step` terms."""
    if segments > 1:
        depth = round_up(ceil_div(p.k, segments), step)
        a = replace(p.a, batch=(*p.a.batch, depth * p.a.column))
        b = replace(p.b, batch=(*p.b.batch, depth * p.b.row))
        p = replace(p, batch=(*p.batch, ceil_div(p.k, depth)), k=depth, whole_k=p.k, a=a, b=b)
    dtype = p.c.dtype if segments == 1 and p.is_bare else accumulator(p)
    c = scratch.take_matrices((*p.batch, p.m, p.n), dtype)
    return replace(p, c=c, scales=False, adds=False, aliased=False, bias=None)


def in_panels(
    product: Product, route: Route, start: int, budget: int
) -> Iterator[tuple[Sequence[Step], int]]:
    """Each panel's launches and where its scratch ends. Panels take turns with the same memory."""
    scratch = Scratch(start)
    launches = route.launches(product, scratch)
    fits = scratch.size - start <= budget and all(x.programs <= _MOST_PROGRAMS for x in launches)
    halves = () if fits else _halves(product)
    for half in halves:
        yield from in_panels(half, route, start, budget)
    if not halves:
        yield launches, scratch.size


def _halves(p: Product) -> tuple[Product, ...]:
    whole_axes = len(p.batch) - (p.whole_k is not None)
    for axis, size in enumerate(p.batch[:whole_axes]):
        if size > 1:
            half = size // 2
            a, b, c = (x.moved(half * x.batch[axis]) for x in (p.a, p.b, p.c))
            first, second = (
                (*p.batch[:axis], n, *p.batch[axis + 1 :]) for n in (half, size - half)
            )
            return replace(p, batch=first), replace(p, batch=second, a=a, b=b, c=c)
    if p.n > p.m:
        return tuple(half.T for half in _halves(p.T))
    half = round_up(p.m // 2, _PANEL_STEP if p.sum_dtype.kind in "fc" else _EXACT_PANEL_STEP)
    if not 0 < half < p.m:
        return ()
    a, c = p.a.moved(half * p.a.row), p.c.moved(half * p.c.row)
    bias = p.bias and p.bias.moved(half * p.bias.row)
    return replace(p, m=half), replace(p, m=p.m - half, a=a, c=c, bias=bias)
