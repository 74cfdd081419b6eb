"""NumPy arrays, and the lists and scalars that NumPy turns into them."""

from typing import Any

import numpy as np

from .. import dtypes
from ..layout import DType, Layout, Shape
from .base import Allocator, Framework, Signature, out_of_memory


class NumPy(Framework):
    name = "NumPy"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        array = np.asarray(array)
        return array, 0, (self, array.shape, array.strides, array.dtype)

    def layout(self, signature: Signature) -> Layout:
        _, shape, strides, dtype = signature
        dtype = dtypes.resolve(dtype)
        # A field of a record may step by part of an element. Only the order of strides matters
        # for host arrays, so rounding serves.
        return Layout(shape, tuple(stride // dtype.itemsize for stride in strides), dtype)

    def device(self, signature: Signature) -> None:
        return None

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        def allocate() -> tuple[Any, int]:
            try:
                return np.empty(shape, dtype), 0
            except (MemoryError, ValueError):
                raise out_of_memory(shape, dtype, None) from None

        return allocate

    def view(self, buffer: Any, layout: Layout, offset: int) -> Any:
        raw = np.asarray(buffer).reshape(-1).view(np.uint8)
        dtype = layout.dtype
        if not buffer.dtype.isnative and buffer.dtype.newbyteorder("=") == dtype:
            dtype = buffer.dtype  # a big-endian array keeps its values
        strides = [stride * dtype.itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, dtype, raw, offset, strides)

    def as_numpy(self, array: Any) -> np.ndarray:
        return array

    def check_writable(self, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"a {type(array).__name__} cannot be written in place")
        if not array.flags.writeable:
            raise ValueError(f"the array to write, of shape {array.shape}, is read-only")

    def finish_write(self, array: Any, written: Any) -> None:
        """Nothing is left to do: `describe` gives a view, even of a subclass."""


FRAMEWORK = NumPy()
