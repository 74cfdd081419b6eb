"""The planner for products."""

from collections.abc import Iterator
from functools import partial

from ...problem import Product
from . import plan_complex, plan_cublas, plan_fma, plan_tidy, staging
from .gpu import Gpu
from .kernels import combine, outer, plain, shared, shuffle, split, stream, tiny
from .kernels.costs import overlapped
from .launch import CALL_SECONDS, LAUNCH_SECONDS, Route, Routes, Scratch, Steps, offers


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
    # Panels add to a route's cost. They cannot cut along k, so a few long lines may not fit.
    best: Steps | None = None
    name, route = ranked[0]
    for offer in ranked:
        if best and best.seconds <= offer[1].seconds:
            break
        steps, fits = _steps(problem, gpu, *offer, 0)
        if fits and (not best or steps.seconds < best.seconds):
            best, (name, route) = steps, offer
    thrift = thrift if route.in_panels else 0
    return best if best and not thrift else _steps(problem, gpu, name, route, thrift)[0]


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


def _steps(p: Product, gpu: Gpu, name: str, route: Route, thrift: int) -> tuple[Steps, bool]:
    """The route's launches, and whether their scratch keeps to its budget."""
    scratch, budget = Scratch(), p.input_bytes * 3 // 2 + SPARE_BYTES
    if p.sum_dtype.kind != "c" and max(p.k, min(p.m, p.n)) <= tiny.LARGEST:
        budget = min(budget, 2 * SPARE_BYTES)  # for small matrices, however many there are
    work, last = p, []
    if p.aliased or staging.is_needed_by(route, p):
        work = staging.staged(p, route.segments, route.segment_step, scratch)
        last = [combine.launch(work, p)]
    elif p.c.dtype.kind == "c":  # its real products are partial sums
        budget += p.result_bytes
    panels = list(staging.in_panels(work, route, scratch.size, budget >> 3 * thrift))
    launches = [launch for launches, _ in panels for launch in launches] + last
    end = max(end for _, end in panels)
    seconds = route.seconds
    if len(panels) > 1:  # what they share is packed for each
        whole = Scratch()
        extra = len(launches) - len(route.launches(work, whole)) - len(last)
        again = sum(end - scratch.size for _, end in panels) - whole.size
        seconds += extra * LAUNCH_SECONDS + 3 * again / gpu.bytes_per_second
    return Steps(name, seconds, end, launches), end - scratch.size <= budget
