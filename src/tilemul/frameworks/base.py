"""What tilemul needs from an array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout import DType, Layout, Shape

# (framework, device, ...): all that a plan depends on, in the framework's own raw values, which
# are quicker to fetch and to hash than a Layout is to build.
Signature = tuple[Any, ...]
Allocator = Callable[[], tuple[Any, int]]

BYTE = np.dtype(np.uint8)


class Framework(ABC):
    name: str
    backend = "cuda"  # of its arrays that are not on the host

    @abstractmethod
    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        """The array, its address and its signature.

        An array whose memory cannot be used as it stands is replaced with a copy.
        """

    @abstractmethod
    def layout(self, signature: Signature) -> Layout: ...

    @abstractmethod
    def device(self, signature: Signature) -> int | None:
        """The number of the device, or None for the host."""

    @abstractmethod
    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        """A function that returns a new dense array and its address, or raises MemoryError."""

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        """The same for bytes that need be no array, which some frameworks give sooner."""
        return self.allocator((size,), BYTE, device)

    @abstractmethod
    def view(self, buffer: Any, layout: Layout, offset: int) -> Any:
        """Elements of a dense array's memory, from `offset` bytes in. They are known to fit."""

    def clear(self, buffer: Any) -> None:
        """Sets a dense array of bytes to zero."""
        buffer[...] = 0

    def from_host(self, array: np.ndarray, device: int) -> Any:
        raise TypeError(f"{self.name} arrays do not live on a GPU")

    def stream(self, device: int) -> int:
        raise TypeError(f"{self.name} arrays do not live on a GPU")

    @abstractmethod
    def as_numpy(self, array: Any) -> np.ndarray:
        """A view of a host array, or a copy of a dense device array."""

    def check_writable(self, array: Any) -> None:  # noqa: B027 (most arrays always are)
        """Raises if `array` cannot be written."""

    def finish_write(self, array: Any, written: Any) -> None:
        """Completes a write to `written`, which `describe` gave for `array`."""
        if written is not array:
            array[...] = written


def out_of_memory(shape: Shape, dtype: DType, device: int | None) -> MemoryError:
    place = "the host" if device is None else f"cuda:{device}"
    size = math.prod(shape) * dtype.itemsize
    return MemoryError(f"no room on {place} for {size:,} bytes ({dtype}, shape {shape})")
