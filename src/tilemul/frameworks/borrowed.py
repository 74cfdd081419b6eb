"""Any other array with `__dlpack__`. It lends its memory, and has no allocator or stream for us.

On the host it is read as a NumPy array. On a GPU it is used as our own memory is, on CUDA's
default stream.
"""

import math
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from .. import dlpack
from ..backends import cuda
from ..layout import DType, Shape
from .base import BYTE, Allocator, Signature
from .driver import DRIVER, DriverArray
from .numpy import NumPy

_HOST_ALIGNMENT = 64  # JAX copies a result that starts anywhere else


class Borrowed(NumPy):
    name = "DLPack"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        loan = dlpack.borrow(array)
        if loan.device is None:
            view = dlpack.pointing_at(loan, loan.address, loan.layout, not loan.writable)
            return super().describe(view)
        # The owner may reuse the memory at once, on a stream that does not wait for our kernels.
        weakref.finalize(loan, _returns().put, (loan.device, loan.capsule)).atexit = False
        return DRIVER.describe(DriverArray(loan, loan.device, loan.address, loan.layout))

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        size = math.prod(shape) * dtype.itemsize
        allocate_bytes = super().allocator((size + _HOST_ALIGNMENT,), BYTE, None)

        def allocate() -> tuple[Any, int]:
            memory, _ = allocate_bytes()
            return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _HOST_ALIGNMENT), 0

        return allocate

    def check_writable(self, array: Any) -> None:
        if not dlpack.borrow(array).writable:
            raise ValueError(
                f"this {type(array).__name__} is immutable, or its DLPack export does not say that "
                "it may be written: use the array that a call without out= returns"
            )

    def finish_write(self, array: Any, written: Any) -> None:
        if isinstance(written, DriverArray):  # DLPack has no way to make the owner's stream wait
            wait_for_default_stream(written.device)

    def importer(self, like: Any, dtype: DType) -> Callable[[Any], Any] | None:
        """The `from_dlpack` that makes an array of `like`'s kind, if it can be found."""
        if hasattr(like, "__array_namespace__"):
            return like.__array_namespace__().from_dlpack
        return None


def wait_for_default_stream(device: int) -> None:
    from cuda.bindings import driver

    from ..backends.cuda.errors import checked

    with cuda.device(device).current():
        checked(driver.cuStreamSynchronize(0))


@cache
def _returns() -> "queue.SimpleQueue[tuple[int, Any]]":
    """Capsules put here are dropped once the work enqueued so far is done. Callers never wait."""
    capsules: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    def drop_each() -> None:
        while True:
            device, capsule = capsules.get()
            with suppress(RuntimeError):  # a device that is absent or has failed runs nothing
                wait_for_default_stream(device)
            del capsule

    threading.Thread(target=drop_each, name="tilemul-dlpack", daemon=True).start()
    return capsules


FRAMEWORK = Borrowed()
