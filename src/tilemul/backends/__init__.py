"""The back ends, and the choice among them for host arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from ..problem import Plan, Problem
from . import cpu, cuda


class Backend(Protocol):
    def describe(self) -> list[str]:
        """A line for each device. Raises RuntimeError, with the reason, if there is none."""

    def plan_for_host(self, problem: Problem, kernel: str | None) -> Plan:
        """The plan for host arrays, with any transfers in its estimate."""

    def run_on_host(
        self, plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
    ) -> None: ...


BACKENDS: dict[str, Backend] = {"cpu": cpu, "cuda": cuda}


def check_name(name: str | None) -> None:
    if name is not None and name not in BACKENDS:
        raise ValueError(f"backend must be one of {tuple(BACKENDS)}, not {name!r}")


def for_host_arrays(problem: Problem, name: str | None, kernel: str | None) -> tuple[Backend, Plan]:
    if name is None and kernel is not None:
        name = "cpu" if kernel in cpu.KERNELS else "cuda"
    if name is not None:
        return BACKENDS[name], BACKENDS[name].plan_for_host(problem, kernel)
    on_cpu = cpu.plan_for_host(problem, None)
    # Work that the transfers alone would outlast never starts CUDA.
    if cuda.transfer_seconds(problem) < on_cpu.seconds:
        with suppress(MemoryError, RuntimeError, TypeError):  # absent, or not up to this problem
            on_gpu = cuda.plan_for_host(problem, None)
            if on_gpu.seconds < on_cpu.seconds:
                return cuda, on_gpu
    return cpu, on_cpu
