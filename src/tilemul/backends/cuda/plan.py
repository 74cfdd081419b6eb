"""The planner: a pure function from a problem and a GPU to the launches that solve it."""

from functools import lru_cache

from ...problem import Plan, Problem, Product
from . import plan_moves, plan_products
from .gpu import Gpu


@lru_cache(maxsize=2048)
def plan(problem: Problem, gpu: Gpu, kernel: str | None = None, thrift: int = 0) -> Plan:
    """The cheapest route. Each step of `thrift` runs a product's route in smaller panels."""
    known = plan_products.KERNELS if isinstance(problem, Product) else plan_moves.COPY_KERNELS
    if kernel is not None and kernel not in known:
        raise ValueError(
            f"the cuda back end has no kernel {kernel!r} for this; it has {tuple(known)}"
        )
    if problem.result_bytes == 0:
        return Plan(problem, "cuda", kernel or "none", gpu.name, 0.0)
    if isinstance(problem, Product):
        found = plan_products.plan(problem, gpu, kernel, thrift)
    else:
        found = plan_moves.plan(problem, gpu, kernel)
    steps = tuple(found.launches)
    return Plan(problem, "cuda", found.kernel, gpu.name, found.seconds, found.scratch_bytes, steps)
