"""Routes for complex products, which any real kernel does as one real product.

apart       each part of a meets each part of b where they lie, and `combine` adds the four
            results up: for operands that are larger than the result
embedded    b is written out as a real matrix, and the result is stored straight to its place
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...layout import stored_shape
from ...problem import Operand, Product
from . import plan_moves, staging
from .gpu import Gpu
from .kernels import combine, embed
from .kernels.complexes import in_real_parts
from .launch import LAUNCH_SECONDS, Route, Routes, Scratch, Step


class Parts(NamedTuple):
    """Where an operand's imaginary parts go in the real product."""

    in_lines: bool  # each line is followed by its imaginary one, as they lie in memory
    in_batch: bool  # along a new axis


def routes(real_routes: Routes, p: Product, gpu: Gpu) -> Iterator[Route]:
    yield from _apart(real_routes, p, gpu)
    is_embeddable = p.a.dtype.kind == p.b.dtype.kind == "c" and p.c.column == 1
    if is_embeddable and not p.batch_invariant:
        real, _, seconds = _embedded(p, gpu, Scratch())
        for route in real_routes(real, gpu):
            if route.segments == 1:
                launches = partial(_embedded_launches, route, gpu)
                yield Route(seconds + route.seconds, launches, applies_factors=False)


def _embedded(p: Product, gpu: Gpu, scratch: Scratch) -> tuple[Product, list[Step], float]:
    """The real product, and the launches that must come before it, with their time."""
    a, blocks = p.a, plan_moves.room_for(p.b, p.batch, p.k, 2 * p.n, scratch)
    embedding = embed.launch(stored_shape(p.batch, p.b.batch), p.k, p.n, p.b, blocks)
    launches: list[Step] = [embedding]
    moved = 3 * p.b.stored_bytes(p.batch, p.k, p.n)
    seconds = LAUNCH_SECONDS + max(
        moved / (0.7 * gpu.bytes_per_second), embedding.programs * 1.5e-9
    )
    if a.column != 1 and p.k > 1:
        a = plan_moves.room_for(p.a, p.batch, p.m, p.k, scratch)
        steps = plan_moves.copy(p.batch, p.m, p.k, p.a, a, gpu)
        launches, seconds = [*launches, *steps.launches], seconds + steps.seconds
    real = in_real_parts(replace(p, a=a, b=blocks, scales=False, adds=False, aliased=False))
    a, b, c = (replace(x, column=1) for x in (real.a, replace(real.b, row=2 * p.n), real.c))
    return replace(real, k=2 * p.k, n=2 * p.n, a=a, b=b, c=c), launches, seconds


def _embedded_launches(route: Route, gpu: Gpu, p: Product, scratch: Scratch) -> list[Step]:
    real, launches, _ = _embedded(p, gpu, scratch)
    return [*launches, *route.launches(real, scratch)]


def _apart(real_routes: Routes, p: Product, gpu: Gpu) -> Iterator[Route]:
    parts = _parts(p.a, p.m), _parts(p.b.T, p.n)
    real = _real(p, *parts)
    for route in real_routes(real, gpu):
        if route.segments == 1 or not p.batch_invariant:
            seconds = route.seconds + staging.seconds(real, route.segments, gpu)
            yield Route(seconds, partial(_apart_launches, route, *parts))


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


def _apart_launches(
    route: Route, a_parts: Parts, b_parts: Parts, p: Product, scratch: Scratch
) -> list[Step]:
    real = staging.staged(_real(p, a_parts, b_parts), route.segments, route.segment_step, scratch)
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
