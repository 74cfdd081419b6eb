"""Memory on a WebGPU adapter, behind a Matrix. All its work goes on the adapter's one queue."""

from typing import Any, NamedTuple

import numpy as np

from ..backends import webgpu
from ..layout import DType, Layout, Shape
from . import FRAMEWORKS
from .base import Allocator, Framework, Signature

# WebGPU has no addresses, so one is made of the buffer's number and an offset under this.
BUFFER_SPACING = 1 << 48


class AdapterArray(NamedTuple):
    memory: Any
    offset: int  # bytes
    layout: Layout

    @property
    def address(self) -> int:
        return self.memory.number * BUFFER_SPACING + self.offset

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    def swapaxes(self, *last_two: int) -> "AdapterArray":
        return self._replace(layout=self.layout.T)


class WebGpu(Framework):
    name = "tilemul"
    backend = "webgpu"

    def describe(self, array: AdapterArray) -> tuple[Any, int, Signature]:
        return array, array.address, (self, array.layout)

    def layout(self, signature: Signature) -> Layout:
        return signature[1]

    def device(self, signature: Signature) -> int:
        return 0

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        layout = Layout.dense(shape, dtype)
        size, target = layout.size * dtype.itemsize, webgpu.device()

        def allocate() -> tuple[Any, int]:
            array = AdapterArray(target.allocate(size), 0, layout)
            return array, array.address

        return allocate

    def view(self, buffer: AdapterArray, layout: Layout, offset: int) -> AdapterArray:
        start = buffer.offset + offset
        if start % layout.dtype.itemsize:
            raise ValueError(
                f"{layout.dtype} cannot start at byte {start} of a WebGPU buffer: "
                f"that is no multiple of {layout.dtype.itemsize}"
            )
        return AdapterArray(buffer.memory, start, layout)

    def clear(self, buffer: AdapterArray) -> None:
        """Only a whole allocation is ever cleared."""
        webgpu.device().clear(buffer.memory)

    def from_host(self, array: np.ndarray, device: int) -> AdapterArray:
        memory = webgpu.device().upload(np.ascontiguousarray(array))
        return AdapterArray(memory, 0, Layout.dense(array.shape, array.dtype))

    def as_numpy(self, array: AdapterArray) -> np.ndarray:
        here = np.empty(array.layout.shape, array.dtype)
        webgpu.device().download(here, array.memory, array.offset)
        return here


FRAMEWORK = FRAMEWORKS[AdapterArray] = WebGpu()
