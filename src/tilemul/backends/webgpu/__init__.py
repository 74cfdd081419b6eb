"""The WebGPU back end: Metal, Vulkan and Direct3D 12. wgpu is imported only when first needed."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...problem import Operand, Plan, Problem, Product, Slot

if TYPE_CHECKING:
    from .runtime import Device

BINDING_STEP = 256  # bytes; every adapter can bind from a multiple of this

_HOST_LINK_BYTES_PER_SECOND = 3e9  # wgpu copies each transfer through a staging buffer
# Far above a round trip, since the first call also starts wgpu and checks the adapter.
_LEAST_SECONDS = 0.02


def device() -> "Device":
    """Raises RuntimeError, with the reason, if there is no adapter to use."""
    return _runtime().device()


@cache
def _runtime() -> Any:
    if importlib.util.find_spec("wgpu") is None:
        raise RuntimeError(
            "the webgpu back end needs the module wgpu: install tilemul's `webgpu` extra"
        )
    return importlib.import_module(".runtime", __name__)


def describe() -> list[str]:
    from .check import faults

    target = device()
    lanes = target.subgroup_size
    facts = [target.adapter.name, f"subgroups of {lanes}" if lanes else "no subgroups"]
    if target.adapter.is_software:
        return [", ".join([*facts, "software: used only when asked for"])]
    for name in ("float32", "float16", "int32"):
        if wrong := faults(target, np.dtype(name)):
            facts.append(f"{name} only when asked for (wrong on: {'; '.join(wrong)})")
    return [", ".join(facts)]


def may_take_unasked(problem: Problem) -> bool:
    """Whether the adapter is hardware that keeps the contract for the problem's types."""
    from .check import faults

    target = device()
    if target.adapter.is_software:
        return False
    operands = (problem.a, problem.b, problem.c) if isinstance(problem, Product) else ()
    return not any(faults(target, x.dtype) for x in operands)


def plan_on(
    target: "Device",
    problem: Problem,
    kernel: str | None,
    offsets: Mapping[Slot, int] | None = None,
) -> Plan:
    """`offsets` are the bytes from where each array's buffer is bound to its first element."""
    from .plan import plan

    if offsets:
        operands: dict[str, Any] = {
            name: replace(x, offset=offsets[x.slot])
            for name, x in vars(problem).items()
            if isinstance(x, Operand)
        }
        problem = replace(problem, **operands)
    return plan(problem, target.adapter, kernel)


def transfer_seconds(problem: Problem) -> float:
    return _LEAST_SECONDS + problem.moved_bytes / _HOST_LINK_BYTES_PER_SECOND


def plan_for_host(problem: Problem, kernel: str | None) -> Plan:
    from .plan import planner_for

    planner_for(problem, kernel)  # what no adapter can do never starts wgpu
    target = device()
    sizes = [problem.result_bytes]
    if isinstance(problem, Product):
        sizes.append(problem.a.stored_bytes(problem.batch, problem.m, problem.k))
        sizes.append(problem.input_bytes - sizes[-1])
    target.check_size(max(sizes))
    plan = plan_on(target, problem, kernel)
    target.check_size(plan.scratch_bytes)
    return replace(plan, seconds=plan.seconds + transfer_seconds(problem))


def run_on_host(
    plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    from . import host

    host.run(device(), plan, inputs, out, factors)
