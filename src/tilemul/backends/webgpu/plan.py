"""The planner: a pure function from a problem and an adapter to the dispatches that solve it."""

from functools import lru_cache
from types import ModuleType

from ...problem import Plan, Problem, Product
from . import plan_moves, plan_products
from .adapter import Adapter


def planner_for(problem: Problem, kernel: str | None) -> ModuleType:
    """Raises if no adapter could do the problem."""
    planner: ModuleType = plan_products if isinstance(problem, Product) else plan_moves
    if kernel is not None and kernel not in planner.KERNELS:
        known = tuple(planner.KERNELS)
        raise ValueError(f"the webgpu back end has no kernel {kernel!r} for this; it has {known}")
    planner.check_types(problem)
    return planner


@lru_cache(maxsize=512)
def plan(problem: Problem, adapter: Adapter, kernel: str | None = None) -> Plan:
    """Each operand's offset counts from a place where its buffer can be bound."""
    planner = planner_for(problem, kernel)
    if problem.result_bytes == 0:
        return Plan(problem, "webgpu", kernel or "none", adapter.name, 0.0)
    name, seconds, scratch_bytes, dispatches = planner.plan(problem, adapter, kernel)
    return Plan(problem, "webgpu", name, adapter.name, seconds, scratch_bytes, tuple(dispatches))
