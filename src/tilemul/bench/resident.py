"""The benchmark's arrays in a Matrix, and on a WebGPU adapter, where no peer can put them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import calls
from ..backends import webgpu
from ..matrix import Matrix


def as_matrix(array: Any, backend: str | None) -> Matrix:
    """A copy with the same strides. A vector becomes a column."""
    array = array[:, None] if array.ndim == 1 else array
    shape, strides, _, _ = calls.inspect(array)[2]
    (rows, columns), (row, column) = shape[-2:], strides[-2:]
    if min(rows, columns) > 1 and row < column:
        return as_matrix(array.swapaxes(-1, -2), backend).T
    return Matrix(array, backend=backend, row_bytes=max(row, columns) * array.itemsize)


def wait(result: Any = None) -> None:
    webgpu.device().wait()


def buffer_copy(size: int) -> Callable[[], None]:
    """The adapter's own copy of about `size` bytes from one buffer to another."""
    device = webgpu.device()
    source, target = device.allocate(size), device.allocate(size)

    def record(encoder: Any) -> None:
        encoder.copy_buffer_to_buffer(source.buffer, 0, target.buffer, 0, size // 4 * 4)

    return partial(device.submit, record)
