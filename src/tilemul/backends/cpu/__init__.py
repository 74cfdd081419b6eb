"""The CPU back end: NumPy's BLAS."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...layout import DType, stored_shape
from ...problem import Plan, Problem

KERNELS = ("blas",)

_CORES = os.cpu_count() or 1
_BLAS_FLOPS_PER_CORE = 6e10  # float32, on a recent x86 core
_LOOP_FLOPS = 2e9  # NumPy's own loop for integers, which runs on one core


def describe() -> list[str]:
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    return [f"{_CORES} cores, NumPy {np.__version__} with {blas}"]


def plan_for_host(problem: Problem, kernel: str | None) -> Plan:
    if kernel not in (None, *KERNELS):
        raise ValueError(f"the cpu back end has no kernel {kernel!r}; it has {KERNELS}")
    rate = _LOOP_FLOPS
    if problem.sum_dtype.kind in "fc":
        rate = _CORES * _BLAS_FLOPS_PER_CORE * 4 / problem.sum_dtype.itemsize
    return Plan(problem, "cpu", "blas", f"{_CORES} cores", problem.flops / rate)


def run_on_host(
    plan: Plan, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    product = plan.problem
    alpha, beta = factors
    dtype = product.sum_dtype
    with np.errstate(all="ignore"):  # Inf and NaN are results like any other
        a, b = (_widened(x, dtype) for x in inputs)
        if not product.adds and out.dtype == dtype:
            total = np.matmul(a, b, out=out)
        else:
            total = np.matmul(a, b, out=np.empty_like(out, dtype))
        if product.scales:
            total *= alpha
        if product.adds:
            if out.dtype == dtype:
                if beta != 1:
                    out *= beta
                out += total
                return
            total += beta * out.astype(dtype)
        if total is not out:
            np.copyto(out, total, casting="unsafe")


def _widened(x: np.ndarray, dtype: DType) -> np.ndarray:
    """`x` in the type of the sum. What is broadcast along the batch is converted once."""
    if x.dtype == dtype and x.flags.aligned:
        return x
    batch = stored_shape(x.shape[:-2], x.strides[:-2])
    return x[tuple(slice(size) for size in batch)].astype(dtype)
