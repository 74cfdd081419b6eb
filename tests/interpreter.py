"""A stand-in GPU: plans run on host memory, in Triton's interpreter.

The planner, the call path and the kernels are the real ones. Only the driver is left out.
"""

import ctypes
import weakref
from functools import cached_property

import numpy as np
from interpreted_program import InterpretedProgram
from interpreted_streams import StreamedProgram, Timeline, span

from tilemul import dtypes
from tilemul.backends.cuda.gpu import Gpu
from tilemul.backends.cuda.link import Link
from tilemul.frameworks import FRAMEWORKS, Framework
from tilemul.layout import ALIGNMENT, Layout


def poisoned(size):
    """Bytes that are NaN in every float type, aligned as a GPU's allocations are."""
    memory = np.full(size + 512, 0xFF, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size]


class Allocation:
    def __init__(self, memory):
        self.memory, self.address = memory, memory.ctypes.data


class InterpretedDevice:
    """Work on the default stream is done at once. On other streams, it is put off."""

    gpu = Gpu("interpreter", 90, processors=4, memory_bytes=1 << 32, bytes_per_second=1e11)
    pinned_bytes = 1 << 16  # in each buffer of the link
    program = InterpretedProgram
    cublas = True

    def __init__(self, seed=0):
        self.timeline = Timeline(seed)
        self.used_bytes = self.peak_bytes = 0

    @staticmethod
    def count():
        return 1

    def load(self, plan):
        return StreamedProgram(self.timeline, plan, self.program(plan))

    def allocate(self, size):
        if self.used_bytes + size > self.gpu.memory_bytes:
            raise MemoryError(f"no room for {size:,} bytes")
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        allocation = Allocation(poisoned(size))
        self.timeline.allocated(allocation.address, size)
        weakref.finalize(allocation, self._free, allocation.memory).atexit = False
        return allocation

    def _free(self, memory):
        self.used_bytes -= memory.size
        self.timeline.freed(memory.ctypes.data)

    def pin(self, size):
        memory = poisoned(size)
        self.timeline.pinned.append(span(memory.ctypes.data, size))
        return memory

    def stream(self):
        return self.timeline.stream()

    def order(self, first, then):
        self.timeline.order(first, then)

    @cached_property
    def link(self):
        return Link(self, self.pinned_bytes)

    def clear(self, address, size):
        ctypes.memset(address, 0, size)

    def upload(self, address, array):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array, address):
        ctypes.memmove(array.ctypes.data, address, array.nbytes)


class DeviceArray:
    """A NumPy array that tilemul takes for one on cuda:0."""

    def __init__(self, host):
        self.host = host
        self.dtype, self.ndim = host.dtype, host.ndim

    def swapaxes(self, *axes):
        return DeviceArray(self.host.swapaxes(*axes))


class Interpreted(Framework):
    name = "interpreted"
    largest_allocation = 1 << 32

    def describe(self, array):
        host = array.host
        address = host.ctypes.data
        strides = tuple(stride // host.itemsize for stride in host.strides)
        layout = Layout(host.shape, strides, dtypes.resolve(host.dtype), address % ALIGNMENT == 0)
        return array, address, (self, layout)

    def layout(self, signature):
        return signature[1]

    def device(self, signature):
        return 0

    def view(self, buffer, layout, offset):
        return DeviceArray(FRAMEWORKS[np.ndarray].view(buffer.host, layout, offset))

    def clear(self, buffer):
        buffer.host[...] = 0

    def from_host(self, array, device):
        return DeviceArray(array.copy())

    def as_numpy(self, array):
        return array.host.copy()

    def stream(self, device):
        return 0

    def allocator(self, shape, dtype, device):
        def allocate():
            size = Layout.dense(shape, dtype).size * dtype.itemsize
            if size > self.largest_allocation:
                raise MemoryError(f"no room for {size:,} bytes")
            host = poisoned(size).view(dtype).reshape(shape)
            return DeviceArray(host), host.ctypes.data

        return allocate


FRAMEWORKS[DeviceArray] = Interpreted()
