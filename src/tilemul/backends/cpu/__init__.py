"""The CPU back end, on NumPy and its BLAS."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...problem import Copy, Plan, Problem, Product
from . import integers, product

KERNELS = ("blas", "blocked")  # for products, and for transposes

_CORES = os.cpu_count() or 1
_BLAS_FLOPS_PER_CORE = 6e10  # float32, on a recent x86 core
_LOOP_FLOPS = 2e9  # NumPy's own loop for integers, which runs on one core


def describe() -> list[str]:
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    return [f"{_CORES} cores, NumPy {np.__version__} with {blas}"]


def plan_for_host(problem: Problem, kernel: str | None) -> Plan:
    own = KERNELS[not isinstance(problem, Product)]
    if kernel not in (None, own):
        raise ValueError(f"the cpu back end has no kernel {kernel!r} for this; it has {own!r}")
    seconds = 0.0  # a transpose is done before its data could reach a GPU
    if isinstance(problem, Product):
        if problem.batch_invariant:
            raise ValueError(
                "the cpu back end cannot promise batch_invariant for floats: "
                "BLAS picks its summing order by the shape"
            )
        rate = _CORES * _BLAS_FLOPS_PER_CORE * 4 / problem.sum_dtype.itemsize
        if problem.sum_dtype.kind not in "fc":
            by_blas = integers.gains_from_blas(problem.m, problem.k, problem.n, problem.sum_dtype)
            rate = _BLAS_FLOPS_PER_CORE / 2 if by_blas else _LOOP_FLOPS  # converting takes one core
        seconds = problem.flops / rate
    return Plan(problem, "cpu", own, f"{_CORES} cores", seconds)


def run_on_host(
    plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    problem = plan.problem
    if isinstance(problem, Product):
        return product.multiply(problem, inputs, out, factors)
    from . import transpose  # it would slow down `import tilemul`

    if isinstance(problem, Copy):
        source = inputs[0].swapaxes(-1, -2) if problem.transposes else inputs[0]
        transpose.copy(source, out, problem.conj)
    elif problem.m == problem.n:
        transpose.square_in_place(out)
    else:
        transpose.rectangle_in_place(out)
