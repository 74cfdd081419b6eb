"""The planner for products."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...problem import Product
from . import plan_complex, plan_cublas, plan_fma, plan_tidy, staging
from .gpu import Gpu
from .kernels import combine, outer, plain, shared, shuffle, split, stream, tiny
from .kernels.costs import overlapped
from .launch import CALL_SECONDS, Launch, Route, Routes, Scratch, Steps, offers
from .panels import Panels


def _planes(name: str, p: Product, gpu: Gpu) -> Iterator[Route]:
    if p.sum_dtype.kind in "biu" or plan_fma.takes_halves(p):
        from . import plan_planes  # float32 never needs it, and imports are much of a first call

        yield from getattr(plan_planes, name)(p, gpu)


KERNELS: dict[str, Routes] = {
    "cublas": plan_cublas.routes,
    "fma": partial(plan_tidy.routes, plan_fma.routes),
    "fma-complex": plan_fma.complex_routes,
    "mma": partial(plan_tidy.routes, plan_fma.tensor_routes),
    "outer": partial(plan_tidy.routes, outer.routes),
    "plain": plain.routes,
    "planes": partial(_planes, "routes"),
    "planes-portable": partial(_planes, "portable_routes"),
    "shared": shared.routes,
    "shuffle": shuffle.routes,
    "split": split.routes,
    "split-portable": split.portable_routes,
    "stream": partial(plan_tidy.routes, stream.routes),
    "tiny": tiny.routes,
}
# The others take complex numbers as real ones.
_COMPLEX = ("cublas", "fma-complex", "outer", "plain")
_MODULAR = ("plain", "planes", "planes-portable")

SPARE_BYTES = 32 << 20


class _Work(NamedTuple):
    """A route within the limit on scratch."""

    kernel: str
    route: Route
    seconds: float
    panels: Panels
    last: list[Launch]  # from scratch to the result


def plan(problem: Product, gpu: Gpu, kernel: str | None, thrift: int) -> Steps:
    if problem.k == 0:  # no kernel has anything to sum, and this one stores zeros of any type
        return Steps(
            kernel or "plain", 0.0, 0, plain.launches(plain.TILINGS[0], problem, Scratch())
        )

    ranked = sorted(
        (
            (name, route._replace(seconds=_call_seconds(problem, route, gpu)))
            for name, route in offers(_kernels_for(problem), problem, gpu, kernel)
            if route.segments == 1 or not problem.batch_invariant
        ),
        key=lambda offer: offer[1].seconds,
    )
    best: _Work | None = None
    for name, route in ranked:
        if best and best.seconds <= route.seconds:  # panels only add to a route's cost
            break
        work = _work(problem, gpu, name, route, 0)
        best = work if not best or work.seconds < best.seconds else best
    assert best
    if thrift and best.route.in_panels:
        best = best._replace(panels=_work(problem, gpu, best.kernel, best.route, thrift).panels)
    launches, end = best.panels.built()
    seconds = best.seconds if best.seconds < math.inf else best.route.seconds
    return Steps(best.kernel, seconds, end, launches + best.last)


def _kernels_for(p: Product) -> dict[str, Routes]:
    names = ("fma",) if p.batch_invariant else _MODULAR if p.modulus else KERNELS
    found = {name: KERNELS[name] for name in names}
    if p.c.dtype.kind == "c":
        return {
            name: routes if name in _COMPLEX else partial(plan_complex.routes, routes)
            for name, routes in found.items()
        }
    return found


def _call_seconds(p: Product, route: Route, gpu: Gpu) -> float:
    """A short call takes as long as the host needs to enqueue it."""
    device = route.seconds
    # An overlap costs every route the same, and must not change which one sums.
    if staging.is_needed_by(route, p):
        device += staging.seconds(p, route.segments, gpu)
    return overlapped(device, CALL_SECONDS + route.host_seconds)


def _work(p: Product, gpu: Gpu, name: str, route: Route, thrift: int) -> _Work:
    scratch, budget = Scratch(), p.input_bytes * 3 // 2 + SPARE_BYTES
    if p.sum_dtype.kind != "c" and max(p.k, min(p.m, p.n)) <= tiny.LARGEST:
        budget = min(budget, 2 * SPARE_BYTES)  # for small matrices, however many there are
    staged, last = p, []
    if p.aliased or staging.is_needed_by(route, p):
        staged = staging.staged(p, route.segments, route.segment_step, scratch)
        last = [combine.launch(staged, p)]
    elif p.c.dtype.kind == "c":  # its real products are partial sums
        budget += p.result_bytes
    if route.segments > 1:  # one more result comes on top of the budget, but not several
        budget -= scratch.size
    panels = Panels(staged, route, scratch.size, budget >> 3 * thrift)
    return _Work(name, route, panels.seconds(gpu), panels, last)
