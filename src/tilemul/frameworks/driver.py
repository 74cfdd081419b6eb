"""Device memory of tilemul's own, behind a Matrix that was made from host data.

Its work goes on CUDA's default stream.
"""

from typing import Any, NamedTuple

import numpy as np

from ..backends import cuda
from ..layout import ALIGNMENT, DType, Layout, Shape
from .base import Allocator, Framework, Signature


class DriverArray(NamedTuple):
    memory: Any  # keeps the allocation alive
    device: int
    address: int
    layout: Layout

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    def swapaxes(self, *last_two: int) -> "DriverArray":
        return self._replace(layout=self.layout.T)


class Driver(Framework):
    name = "tilemul"

    def describe(self, array: DriverArray) -> tuple[Any, int, Signature]:
        return array, array.address, (self, array.device, array.layout)

    def layout(self, signature: Signature) -> Layout:
        return signature[2]

    def device(self, signature: Signature) -> int:
        return signature[1]

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        assert device is not None
        layout = Layout.dense(shape, dtype)
        size, target = layout.size * dtype.itemsize, cuda.device(device)

        def allocate() -> tuple[Any, int]:
            memory = target.allocate(size)
            return DriverArray(memory, device, memory.address, layout), memory.address

        return allocate

    def view(self, buffer: DriverArray, layout: Layout, offset: int) -> DriverArray:
        address = buffer.address + offset
        return buffer._replace(
            address=address, layout=layout._replace(aligned=address % ALIGNMENT == 0)
        )

    def clear(self, buffer: DriverArray) -> None:
        cuda.device(buffer.device).clear(buffer.address, buffer.layout.size)

    def from_host(self, array: np.ndarray, device: int) -> DriverArray:
        there, address = self.allocator(array.shape, array.dtype, device)()
        cuda.device(device).upload(address, np.ascontiguousarray(array))
        return there

    def as_numpy(self, array: DriverArray) -> np.ndarray:
        here = np.empty(array.layout.shape, array.layout.dtype)
        cuda.device(array.device).download(here, array.address)
        return here

    def stream(self, device: int) -> int:
        return 0


DRIVER = Driver()
