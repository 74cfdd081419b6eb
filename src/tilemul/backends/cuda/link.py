"""The way between the host and a GPU: pinned buffers, and a stream for each kind of work."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .runtime import Device

THREADS = min(os.cpu_count() or 1, 12)  # that copy each way: one core is far slower than the link


class Link:
    """Pinning is slow, so a device keeps its link. With smaller buffers, Python falls behind."""

    def __init__(self, device: "Device", buffer_bytes: int = 16 << 20) -> None:
        self.buffer_bytes = buffer_bytes
        up, down = THREADS + 4, THREADS // 2 + 3  # the link has some in hand, beside the threads'
        buffers = list(device.pin((up + down) * buffer_bytes).reshape(-1, buffer_bytes))
        self.outgoing, self.incoming = buffers[:up], buffers[up:]
        self.streams = self.up, self.work, self.down = [device.stream() for _ in range(3)]
