"""The planner for products."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ...layout import ceil_div, dense_strides, round_up
from ...problem import Operand, Product, Slot
from .gpu import Gpu
from .kernels import combine, fma, shared, shuffle, split, stream, tiny
from .kernels.tiles import SEGMENT_STEP, accumulator
from .launch import LAUNCH_SECONDS, Launch, Route, Scratch, Steps, offers

# Each kernel lists its routes for a problem, and none if it does not take that problem.
KERNELS: dict[str, Callable[[Product, Gpu], Iterator[Route]]] = {
    "fma": fma.routes,
    "mma": fma.half_routes,
    "shared": shared.routes,
    "shuffle": shuffle.routes,
    "split": split.routes,
    "split-portable": split.portable_routes,
    "stream": stream.routes,
    "tiny": tiny.routes,
}

SPARE_BYTES = 32 << 20
_PANEL_STEP = 256  # a multiple of every tile, so that panels change no bit of the result
_MOST_PROGRAMS = 2**31 - 1


def plan(problem: Product, gpu: Gpu, kernel: str | None, thrift: int) -> Steps:
    if problem.c.dtype.kind == "c" or problem.modulus:
        raise TypeError(f"the cuda back end has no complex or modular products: {problem}")
    if problem.k == 0:  # no kernel has anything to sum, and this one stores its zeros for any type
        return Steps(kernel or "shared", 0.0, 0, shared.launches(problem, Scratch()))

    def seconds(route: Route) -> float:
        return route.seconds + _staging_seconds(problem, route, gpu)

    name, route = min(offers(KERNELS, problem, gpu, kernel), key=lambda offer: seconds(offer[1]))
    scratch = Scratch()
    work, last = problem, []
    if _needs_staging(problem, route):
        work = _staged(problem, route.segments, scratch)
        last = [combine.launch(work, problem)]
    budget = (problem.input_bytes * 3 // 2 + SPARE_BYTES) >> 3 * thrift
    panels = list(_in_panels(work, route, scratch.size, budget))
    steps = [launch for launches, _ in panels for launch in launches] + last
    return Steps(name, seconds(route), max(end for _, end in panels), steps)


def _needs_staging(product: Product, route: Route) -> bool:
    has_factors = product.scales or product.adds
    return product.aliased or route.segments > 1 or (has_factors and not route.applies_factors)


def _staging_seconds(product: Product, route: Route, gpu: Gpu) -> float:
    # An overlap costs every route the same, and must not change which one sums.
    if not _needs_staging(replace(product, aliased=False), route):
        return 0.0
    return LAUNCH_SECONDS + 2 * route.segments * product.result_bytes / gpu.bytes_per_second


def _staged(p: Product, segments: int, scratch: Scratch) -> Product:
    """The product into scratch, without alpha and beta, and with a result for each segment."""
    if segments > 1:
        depth = round_up(ceil_div(p.k, segments), SEGMENT_STEP)
        a = replace(p.a, batch=(*p.a.batch, depth * p.a.column))
        b = replace(p.b, batch=(*p.b.batch, depth * p.b.row))
        p = replace(p, batch=(*p.batch, ceil_div(p.k, depth)), k=depth, whole_k=p.k, a=a, b=b)
    dtype = accumulator(p) if segments > 1 or p.scales or p.adds else p.c.dtype
    start = scratch.take(p.matrices * p.m * p.n, dtype)
    *batch, row, column = dense_strides((*p.batch, p.m, p.n))
    c = Operand(Slot.SCRATCH, dtype, tuple(batch), row, column, offset=start.offset)
    return replace(p, c=c, scales=False, adds=False, aliased=False)


def _in_panels(
    product: Product, route: Route, start: int, budget: int
) -> Iterator[tuple[list[Launch], int]]:
    """Each panel's launches and where its scratch ends. Panels take turns with the same memory."""
    scratch = Scratch(start)
    launches = route.launches(product, scratch)
    fits = scratch.size - start <= budget and all(x.programs <= _MOST_PROGRAMS for x in launches)
    halves = () if fits else _halves(product)
    for half in halves:
        yield from _in_panels(half, route, start, budget)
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
    half = round_up(p.m // 2, _PANEL_STEP)
    if not 0 < half < p.m:
        return ()
    a, c = p.a.moved(half * p.a.row), p.c.moved(half * p.c.row)
    return replace(p, m=half), replace(p, m=p.m - half, a=a, c=c)
