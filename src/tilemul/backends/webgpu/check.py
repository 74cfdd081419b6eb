"""A quick check of the numerical contract, for shader compilers that take liberties with floats."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ...layout import DType, Layout
from ...rules import PLAIN_MATMUL
from . import host
from .plan import plan

if TYPE_CHECKING:
    from .runtime import Device

_SIDE = 16


@cache
def faults(device: "Device", dtype: DType) -> tuple[str, ...]:
    """What the adapter gets wrong in products of this type. No case here needs rounding."""
    layout = Layout.dense((_SIDE, _SIDE), dtype)
    problem = PLAIN_MATMUL.pose([layout, layout], None).problem
    kernels = ("shared", "shuffle", "dot") if device.adapter.has_subgroups else ("shared", "dot")
    found = []
    for name, a, b in _cases(dtype):
        with np.errstate(invalid="ignore"):
            exact = (a[:, :, None].astype(np.float64) * b).sum(1).astype(dtype)
        for kernel in kernels:
            result = np.empty_like(exact)
            host.run(device, plan(problem, device.adapter, kernel), (a, b), result, (1, 0))
            if not np.array_equal(result, exact, equal_nan=True):
                found.append(name)
                break
    return tuple(found)


def _cases(dtype: DType) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    counts = np.arange(_SIDE**2).reshape(_SIDE, _SIDE)
    a, b = (counts % 7).astype(dtype), (counts % 5).astype(dtype)
    yield "whole numbers", a, b
    if dtype.kind != "f":
        return
    a, b = a.copy(), b.copy()
    a[1, 3], a[2, 4], a[2, 9], a[5, 0], b[15, 7] = np.inf, np.inf, -np.inf, np.nan, -np.inf
    yield "Inf and NaN", a, b
    info, reverse = np.finfo(dtype), np.eye(_SIDE, dtype=dtype)[::-1].copy()
    scales = 2.0 ** np.linspace(info.minexp, info.maxexp - 2, _SIDE).round()
    yield "last bits", ((1 + counts * float(info.eps)) * scales).astype(dtype), reverse
    yield "subnormals", reverse, (counts * float(info.smallest_subnormal)).astype(dtype)
