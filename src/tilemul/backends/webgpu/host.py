"""Running a plan on host arrays, which are uploaded without their gaps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...problem import Plan
from ...scale.blocks import as_stored

if TYPE_CHECKING:
    from .runtime import Device


def run(
    device: "Device",
    plan: Plan,
    inputs: Sequence[np.ndarray],
    out: np.ndarray,
    factors: tuple[Any, Any],
) -> None:
    program = device.load(plan)
    there = device.upload(_dense(out)) if plan.problem.reads_result else device.allocate(out.nbytes)
    program.launch((there, 0), [(device.upload(_dense(x)), 0) for x in inputs], factors)
    target = as_stored(out)
    if target.flags.c_contiguous and target.dtype.isnative:
        device.download(target, there)
    else:
        result = np.empty(target.shape, target.dtype.newbyteorder("="))
        device.download(result, there)
        target[...] = result


def _dense(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(as_stored(array), array.dtype.newbyteorder("="))
