"""The CUDA back end. Triton and the driver are imported only when a device is first needed."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...layout import memory_order, stored_shape
from ...problem import Plan, Problem

if TYPE_CHECKING:
    from .runtime import Device

MOST_THRIFT = 3  # how often a plan's scratch is cut down before a call gives up for lack of memory

_HOST_LINK_BYTES_PER_SECOND = 8e9  # pageable memory over PCIe 4, page faults included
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

    return plan(problem, target.gpu, kernel, thrift)


def transfer_seconds(problem: Problem) -> float:
    return _ROUND_TRIP_SECONDS + problem.moved_bytes / _HOST_LINK_BYTES_PER_SECOND


def plan_for_host(problem: Problem, kernel: str | None) -> Plan:
    target = device(0)
    plan = plan_on(target, problem, kernel)
    needed = problem.input_bytes + problem.result_bytes + plan.scratch_bytes
    if needed > target.gpu.memory_bytes:
        raise MemoryError(f"{problem} needs {needed:,} bytes on a {target.gpu}")
    return replace(plan, seconds=plan.seconds + transfer_seconds(problem))


def run_on_host(
    plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    target = device(0)
    program = target.load(plan)
    in_order = out.transpose(memory_order(out.strides))
    direct = in_order.flags.c_contiguous and out.dtype.isnative
    result = in_order if direct else _compact(out)
    scratch, there = target.allocate(plan.scratch_bytes), [target.allocate(result.nbytes)]
    if plan.problem.reads_result:
        target.upload(there[0].address, result)
    for array in map(_compact, inputs):
        there.append(target.allocate(array.nbytes))
        target.upload(there[-1].address, array)
    program.launch(0, (scratch.address, *factors, *(memory.address for memory in there)))
    target.download(result, there[0].address)
    if not direct:
        in_order[...] = result


def _compact(array: np.ndarray) -> np.ndarray:
    """The elements as `Layout.compacted` lays them out, copied only if they lie otherwise."""
    stored = array[tuple(slice(size) for size in stored_shape(array.shape, array.strides))]
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(stored.transpose(memory_order(array.strides)), dtype)
