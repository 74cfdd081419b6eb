"""The CUDA back end. Triton and the driver are imported only when a device is first needed."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...problem import Plan, Problem

if TYPE_CHECKING:
    from .runtime import Device

MOST_THRIFT = 3  # how often a plan's scratch is cut down before a call gives up for lack of memory

_HOST_LINK_BYTES_PER_SECOND = 8e9  # on the low side, so that in doubt the CPU keeps the work
_ROUND_TRIP_SECONDS = 1e-3  # allocations and waits


def device(ordinal: int) -> "Device":
    """Raises RuntimeError, with the reason, if the device cannot be used."""
    return _runtime().device(ordinal)


@cache
def _runtime() -> Any:
    for package in ("triton", "cuda", "cuda.bindings"):
        if importlib.util.find_spec(package) is None:
            raise RuntimeError(
                f"the cuda back end needs the module {package}: install tilemul's `cuda` extra"
            )
    return importlib.import_module(".runtime", __name__)


def describe() -> list[str]:
    return [f"cuda:{ordinal} {device(ordinal).gpu}" for ordinal in range(device(0).count())]


def plan_on(target: "Device", problem: Problem, kernel: str | None, thrift: int = 0) -> Plan:
    from .plan import plan

    found = plan(problem, target.gpu, kernel, thrift)
    if found.kernel != "cublas" or target.cublas:  # loading it is slow, so it is not done sooner
        return found
    if kernel:
        raise RuntimeError(
            "the cuda kernel 'cublas' needs cuBLAS, with no rounding set by the environment"
        )
    return plan(problem, replace(target.gpu, has_cublas=False), kernel, thrift)


def transfer_seconds(problem: Problem) -> float:
    return _ROUND_TRIP_SECONDS + problem.moved_bytes / _HOST_LINK_BYTES_PER_SECOND


def plan_for_host(problem: Problem, kernel: str | None) -> Plan:
    from ...scale.choice import choose
    from .host_plan import HostPlan, cap_on

    target = device(0)
    if not problem.result_bytes:
        return plan_on(target, problem, kernel)
    cap = cap_on(target.gpu)
    choice = choose(problem, lambda tile: plan_on(target, tile, kernel), cap)
    first = next(iter(choice.plans.values()))
    copying = choice.moved_bytes / _HOST_LINK_BYTES_PER_SECOND
    seconds = choice.tiling.cut.steps * first.seconds + _ROUND_TRIP_SECONDS + copying
    facts = (first.backend, first.kernel, first.device, seconds, choice.scratch_bytes, first.steps)
    return HostPlan(problem, *facts, choice=choice, gpu=target.gpu, cap=cap)


def run_on_host(
    plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    from . import streaming
    from .host_plan import HostPlan

    assert isinstance(plan, HostPlan)
    streaming.run(device(0), plan.choice, inputs, out, factors)
