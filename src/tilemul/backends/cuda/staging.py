"""Results that pass through scratch."""

from dataclasses import replace

from ...layout import ceil_div, round_up
from ...problem import Product
from .gpu import Gpu
from .kernels.tiles import accumulator
from .launch import LAUNCH_SECONDS, Route, Scratch

_MATRIX_SECONDS = 7e-9  # each takes a whole program to combine, however small it is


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
