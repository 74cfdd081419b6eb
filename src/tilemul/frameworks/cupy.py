"""CuPy arrays. They are read directly, since some versions export negative strides wrongly."""

from typing import Any

import cupy
import numpy as np

from .. import dtypes
from ..layout import ALIGNMENT, DType, Layout, Shape
from .base import Allocator, Framework, Signature, out_of_memory


def takes(array_type: type) -> bool:
    return True


class CuPy(Framework):
    name = "CuPy"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        memory = array.data
        address = memory.ptr
        signature = (
            self,
            memory.device_id,
            array.shape,
            array.strides,
            array.dtype,
            address % ALIGNMENT,
        )
        return array, address, signature

    def layout(self, signature: Signature) -> Layout:
        _, _, shape, strides, dtype, skew = signature
        dtype = dtypes.resolve(dtype)
        if any(count % dtype.itemsize for count in (skew, *strides)):
            raise ValueError(
                f"a GPU cannot address {dtype} elements with byte strides {strides} "
                f"that start {skew} bytes past a multiple of {ALIGNMENT}"
            )
        return Layout(shape, tuple(stride // dtype.itemsize for stride in strides), dtype, not skew)

    def device(self, signature: Signature) -> int:
        if cupy.cuda.runtime.is_hip:
            raise RuntimeError("tilemul has no back end for arrays on ROCm")
        return signature[1]

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        def allocate() -> tuple[Any, int]:
            if cupy.cuda.runtime.getDevice() != device:
                with cupy.cuda.Device(device):
                    return allocate()
            try:
                array = cupy.ndarray(shape, dtype)
            except MemoryError:
                raise out_of_memory(shape, dtype, device) from None
            return array, array.data.ptr

        return allocate

    def view(self, buffer: Any, layout: Layout, offset: int) -> Any:
        strides = [stride * layout.dtype.itemsize for stride in layout.strides]
        return cupy.ndarray(layout.shape, layout.dtype, buffer.data + offset, strides)

    def clear(self, buffer: Any) -> None:
        with buffer.device:
            buffer.fill(0)

    def from_host(self, array: np.ndarray, device: int) -> Any:
        with cupy.cuda.Device(device):
            return cupy.array(array, order="C")

    def as_numpy(self, array: Any) -> np.ndarray:
        return array.get()

    def stream(self, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr


FRAMEWORK = CuPy()
