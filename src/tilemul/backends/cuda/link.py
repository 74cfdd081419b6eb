"""The way between the host and a GPU: pinned buffers, and a stream for each kind of work."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from ...layout import DType, Shape

if TYPE_CHECKING:
    from .runtime import Device

# One core copies more slowly than the link, and a thread spends part of its time waiting.
SENDERS = min((os.cpu_count() or 1) + 2, 16)
RECEIVERS = SENDERS // 2 + 1


class Link:
    """Pinning is slow, so a device keeps its link.

    Each way has a buffer for each of its threads, so one that waits holds up no other.
    """

    def __init__(self, device: "Device", buffer_bytes: int = 16 << 20) -> None:
        self.buffer_bytes = buffer_bytes
        self._outgoing: SimpleQueue[np.ndarray] = SimpleQueue()
        self._incoming: SimpleQueue[np.ndarray] = SimpleQueue()
        buffers = device.pin((SENDERS + RECEIVERS) * buffer_bytes).reshape(-1, buffer_bytes)
        for number, buffer in enumerate(buffers):
            (self._outgoing if number < SENDERS else self._incoming).put(buffer)
        self.streams = self.up, self.work, self.down = [device.stream() for _ in range(3)]

    @contextmanager
    def sending(self, address: int, shape: Shape, dtype: DType) -> Iterator[np.ndarray]:
        """An array to fill. Its values are on the device when the block has ended."""
        with _pinned(self._outgoing, shape, dtype) as array:
            yield array
            self.up.upload(address, array)
            self.up.mark().wait()

    @contextmanager
    def receiving(self, address: int, shape: Shape, dtype: DType) -> Iterator[np.ndarray]:
        """The values on the device, as an array that lasts until the block ends."""
        with _pinned(self._incoming, shape, dtype) as array:
            self.down.download(array, address)
            self.down.mark().wait()
            yield array


@contextmanager
def _pinned(idle: SimpleQueue[np.ndarray], shape: Shape, dtype: DType) -> Iterator[np.ndarray]:
    buffer = idle.get()
    try:
        yield buffer[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
    finally:
        idle.put(buffer)
