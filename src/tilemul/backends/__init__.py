"""The back ends, and the choice among them for host arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from ..problem import Plan, Problem
from . import cpu, cuda, webgpu


class Backend(Protocol):
    def describe(self) -> list[str]:
        """A line for each device. Raises RuntimeError, with the reason, if there is none."""

    def plan_for_host(self, problem: Problem, kernel: str | None) -> Plan:
        """The plan for host arrays, with any transfers in its estimate."""

    def run_on_host(
        self, plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
    ) -> None: ...


BACKENDS: dict[str, Backend] = {"cpu": cpu, "cuda": cuda, "webgpu": webgpu}


def check_name(name: str | None) -> None:
    if name is not None and name not in BACKENDS:
        raise ValueError(f"backend must be one of {tuple(BACKENDS)}, not {name!r}")


def for_host_arrays(problem: Problem, name: str | None, kernel: str | None) -> tuple[Backend, Plan]:
    if name is None and kernel in cpu.KERNELS:
        name = "cpu"
    if name is not None:
        return BACKENDS[name], BACKENDS[name].plan_for_host(problem, kernel)
    if kernel is not None:
        return _for_gpu_kernel(problem, kernel)
    on_cpu = cpu.plan_for_host(problem, None)
    for gpu in (cuda, webgpu):
        # Work that the transfers alone would outlast never starts a GPU.
        if gpu.transfer_seconds(problem) < on_cpu.seconds:
            with suppress(MemoryError, RuntimeError, TypeError):  # absent, or not up to this
                on_gpu = gpu.plan_for_host(problem, None)
                if on_gpu.seconds >= on_cpu.seconds:
                    break  # WebGPU would not beat CUDA
                if gpu is cuda or webgpu.may_take_unasked(problem):
                    return gpu, on_gpu
    return cpu, on_cpu


def _for_gpu_kernel(problem: Problem, kernel: str) -> tuple[Backend, Plan]:
    """CUDA's kernel of that name, or WebGPU's where there is no CUDA."""
    try:
        return cuda, cuda.plan_for_host(problem, kernel)
    except RuntimeError:
        with suppress(RuntimeError):
            if webgpu.may_take_unasked(problem):
                return webgpu, webgpu.plan_for_host(problem, kernel)
        raise
