"""The planner for products."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ...problem import Operand, Product
from . import products
from .adapter import Adapter
from .boxes import Box, View
from .dispatch import Dispatch, Steps, cheapest, fitted
from .products import Route

# Each kernel lists its routes for a problem, and none if it does not take that problem.
KERNELS: dict[str, Callable[[Product, Adapter], Iterator[Route]]] = {
    "shared": products.tiled_routes,
    "shuffle": products.shuffle_routes,
    "dot": products.dot_routes,
}

_FAMILIES = ({"float32", "float16"}, {"int32", "uint32"})


def check_types(p: Product) -> None:
    names = {dtype.name for dtype in (p.a.dtype, p.b.dtype, p.c.dtype, p.sum_dtype)}
    if p.modulus or not any(names <= family for family in _FAMILIES):
        raise TypeError(
            "the webgpu back end multiplies float32 and float16, or 32-bit integers "
            f"without a modulus, not {p}"
        )


def plan(p: Product, adapter: Adapter, kernel: str | None) -> Steps:
    if p.batch_invariant and kernel not in (None, "shared"):
        raise ValueError(
            f"the webgpu kernel {kernel!r} cannot promise batch_invariant: 'shared' can"
        )
    if p.k == 0:  # a sum of no partial results
        return Steps(kernel or "shared", 0.0, p.sum_dtype.itemsize, _combined(p, 0, adapter))
    name, route = cheapest(KERNELS, p, adapter, kernel)

    def pieces(box: Box) -> list[Box]:
        return fitted(box, adapter, route.groups, route.terms_a_turn)

    if not p.aliased and route.segments == 1:
        direct = pieces(Box.of_product(p))
        holds_sums = p.c.dtype == p.sum_dtype and not (p.scales or p.adds)
        if holds_sums or not any(box.resumes for box in direct):
            return Steps(name, route.seconds, 0, [route.dispatch(box, p) for box in direct])

    staged = replace(p, c=_partial_results(p), scales=False, adds=False)
    whole = Box.of_product(staged)
    if route.segments > 1:
        whole = whole._replace(segments=route.segments, segment_stride=whole.results)
    dispatches = [route.dispatch(box, staged) for box in pieces(whole)]
    dispatches += _combined(p, route.segments, adapter)
    return Steps(name, route.seconds, route.segments * staged.result_bytes, dispatches)


def _partial_results(p: Product) -> Operand:
    """The first of them. The others follow it in scratch."""
    return Operand.in_scratch((*p.batch, p.m, p.n), p.sum_dtype)


def _combined(p: Product, segments: int, adapter: Adapter) -> list[Dispatch]:
    held = _partial_results(p)
    source = View.of(held, held.row, held.column, p.matrices * p.m * p.n)
    if not segments:
        source = source._replace(strides=(0,) * len(source.strides))
    whole = Box((*p.batch, p.m, p.n, segments), (View.of(p.c, p.c.row, p.c.column, 0), source))
    boxes = fitted(whole, adapter, products.combine_groups)
    return [products.combine(box, p, adapter) for box in boxes]
