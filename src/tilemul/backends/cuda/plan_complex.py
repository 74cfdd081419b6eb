"""Routes for complex products: one real product, of each part of a with each part of b.

Any real kernel does that into scratch, and `combine` adds the four results up.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...problem import Operand, Product
from . import staging
from .gpu import Gpu
from .kernels import combine
from .kernels.complexes import in_real_parts
from .launch import Launch, Route, Scratch


class Parts(NamedTuple):
    """Where an operand's imaginary parts go in the real product."""

    in_lines: bool  # each line is followed by its imaginary one, as they lie in memory
    in_batch: bool  # along a new axis


def routes(
    real_routes: Callable[[Product, Gpu], Iterator[Route]], p: Product, gpu: Gpu
) -> Iterator[Route]:
    parts = _parts(p.a, p.m), _parts(p.b.T, p.n)
    real = _real(p, *parts)
    for route in real_routes(real, gpu):
        if route.segments == 1 or not p.batch_invariant:
            seconds = route.seconds + staging.seconds(real, route.segments, gpu)
            yield Route(seconds, partial(_launches, route, *parts))


def _parts(x: Operand, lines: int) -> Parts:
    is_complex, adjacent = x.dtype.kind == "c", x.row == 1 or lines == 1
    return Parts(is_complex and adjacent, is_complex and not adjacent)


def _real(p: Product, a_parts: Parts, b_parts: Parts) -> Product:
    p = in_real_parts(p)
    a, b, batch = p.a, p.b, p.batch
    for in_batch, a_step, b_step in ((b_parts.in_batch, 0, 1), (a_parts.in_batch, 1, 0)):
        if in_batch:
            a, b = replace(a, batch=(a_step, *a.batch)), replace(b, batch=(b_step, *b.batch))
            batch = (2, *batch)
    a, m = (replace(a, row=1), 2 * p.m) if a_parts.in_lines else (a, p.m)
    b, n = (replace(b, column=1), 2 * p.n) if b_parts.in_lines else (b, p.n)
    c = Scratch().take_matrices((*batch, m, n), p.sum_dtype)
    return replace(p, batch=batch, m=m, n=n, a=a, b=b, c=c, scales=False, adds=False, aliased=False)


def _launches(
    route: Route, a_parts: Parts, b_parts: Parts, p: Product, scratch: Scratch
) -> list[Launch]:
    real = staging.staged(_real(p, a_parts, b_parts), route, scratch)
    c, a_imaginary, b_imaginary = real.c, None, None
    if a_parts.in_batch:
        c, a_imaginary = replace(c, batch=c.batch[1:]), c.batch[0]
    elif a_parts.in_lines:
        c, a_imaginary = replace(c, row=2 * c.row), c.row
    if b_parts.in_batch:
        c, b_imaginary = replace(c, batch=c.batch[1:]), c.batch[0]
    elif b_parts.in_lines:
        c, b_imaginary = replace(c, column=2), 1
    last = combine.launch_complex(real, c, a_imaginary, b_imaginary, p)
    return [*route.launches(real, scratch), last]
