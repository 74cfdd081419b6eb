"""The planner: a pure function from a problem and a GPU to the launches that solve it."""

import importlib
from functools import lru_cache

from ...problem import Plan, Problem, Product
from .gpu import Gpu


@lru_cache(maxsize=2048)
def plan(problem: Problem, gpu: Gpu, kernel: str | None = None, thrift: int = 0) -> Plan:
    """The cheapest route. Each step of `thrift` runs a product's route in smaller panels."""
    # Importing kernels is much of a first call's time, so only those that could serve are imported.
    planner = importlib.import_module(
        ".plan_products" if isinstance(problem, Product) else ".plan_moves", __package__
    )
    if kernel is not None and kernel not in planner.KERNELS:
        known = tuple(planner.KERNELS)
        raise ValueError(f"the cuda back end has no kernel {kernel!r} for this; it has {known}")
    if problem.result_bytes == 0:
        return Plan(problem, "cuda", kernel or "none", gpu.name, 0.0)
    found = planner.plan(problem, gpu, kernel, thrift)
    steps = tuple(found.launches)
    return Plan(problem, "cuda", found.kernel, gpu.name, found.seconds, found.scratch_bytes, steps)
