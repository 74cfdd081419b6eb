"""The way between the host and a GPU: pinned buffers, and a stream for each kind of work."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .runtime import Device

THREADS = min(os.cpu_count() or 1, 16)  # that copy each way: one core is far slower than the link


class Link:
    """Pinning is slow, so a device keeps its link."""

    def __init__(self, device: "Device", buffer_bytes: int = 8 << 20) -> None:
        self.buffer_bytes = buffer_bytes
        count = THREADS + 2  # the link has some in hand while each thread has one
        buffers = list(device.pin(3 * count * buffer_bytes).reshape(-1, buffer_bytes))
        self.incoming, self.outgoing = buffers[:count], buffers[count:]
        self.streams = self.up, self.work, self.down = [device.stream() for _ in range(3)]
