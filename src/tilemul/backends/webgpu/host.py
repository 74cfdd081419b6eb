"""Running a plan on host arrays, which are uploaded without their gaps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...layout import memory_order, stored_shape
from ...problem import Plan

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
    target = _stored(out)
    if target.flags.c_contiguous and target.dtype.isnative:
        device.download(target, there)
    else:
        result = np.empty(target.shape, target.dtype.newbyteorder("="))
        device.download(result, there)
        target[...] = result


def _stored(array: np.ndarray) -> np.ndarray:
    """A view with the axes and elements that `Layout.compacted` keeps, in its order."""
    once = tuple(map(slice, stored_shape(array.shape, array.strides)))
    return array[once].transpose(memory_order(array.strides))


def _dense(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(_stored(array), array.dtype.newbyteorder("="))
