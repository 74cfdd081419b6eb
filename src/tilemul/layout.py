"""Where an array's elements lie in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
DType = np.dtype[Any]

ALIGNMENT = 16  # bytes in the widest load that a GPU thread can issue


class Layout(NamedTuple):
    """An array without its address. Strides count elements and may be zero or negative."""

    shape: Shape
    strides: Shape
    dtype: DType
    aligned: bool = True  # the first element lies on an ALIGNMENT boundary

    @classmethod
    def dense(cls, shape: Shape, dtype: DType) -> "Layout":
        return cls(shape, dense_strides(shape), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> Shape:
        """The shape with each broadcast axis counted once."""
        return stored_shape(self.shape, self.strides)

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.stored_shape) * self.dtype.itemsize

    @property
    def T(self) -> "Layout":
        """The last two axes swapped."""
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self.size == 0 or all(n == 1 or stride == dense for n, stride, dense in axes)

    @property
    def is_packed(self) -> bool:
        """Dense in some order of the axes."""
        order = memory_order(self.strides)
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return Layout(shape, strides, self.dtype).is_dense

    def span(self) -> tuple[int, int]:
        """The bytes [low, high) that hold the elements, counted from the first element."""
        if self.size == 0:
            return 0, 0
        reaches = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def with_axis(self, axis: int) -> "Layout":
        """As `numpy.expand_dims`, for a negative axis."""
        at = len(self.shape) + 1 + axis
        return self._replace(
            shape=(*self.shape[:at], 1, *self.shape[at:]),
            strides=(*self.strides[:at], 0, *self.strides[at:]),
        )

    def compacted(self) -> "Layout":
        """A copy without gaps, which keeps the order of the axes and what is broadcast."""
        order = memory_order(self.strides)
        packed = dense_strides(tuple(self.stored_shape[axis] for axis in order))
        strides = (packed[order.index(axis)] if s else 0 for axis, s in enumerate(self.strides))
        return Layout(self.shape, tuple(strides), self.dtype)


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stacked_strides(batch: Shape, each: int) -> Shape:
    """Of matrices that follow each other, `each` apart. An axis of length 1 is broadcast."""
    return tuple(s * each * (n > 1) for n, s in zip(batch, dense_strides(batch), strict=True))


def stored_shape(shape: Shape, strides: Shape) -> Shape:
    return tuple(n if s else min(n, 1) for n, s in zip(shape, strides, strict=True))


def memory_order(strides: Shape) -> list[int]:
    """The axes from the slowest in memory to the fastest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def overlaps_itself(layout: Layout) -> bool:
    """Whether two elements share an address."""
    if layout.size == 0:
        return False
    axes = sorted((abs(s), n) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1)
    # Two elements that differ first along an axis lie in its first slice and in a later one.
    for count, (stride, n) in enumerate(axes):
        inner = axes[:count]
        if stride <= sum(s * (size - 1) for s, size in inner):
            shape, strides = [size for _, size in inner], [s for s, _ in inner]
            never_read = np.empty(1, np.uint8)
            view = np.lib.stride_tricks.as_strided(never_read, (n, *shape), (stride, *strides))
            if np.shares_memory(view[:1], view[1:]):
                return True
    return False


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes, at least one, that walk several arrays in step through the same elements."""
    sizes: list[int] = []
    steps: list[Shape] = []
    for size, *step in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if steps and steps[-1] == tuple(s * size for s in step):
            sizes[-1] *= size
            steps[-1] = tuple(step)
        else:
            sizes.append(size)
            steps.append(tuple(step))
    if not sizes:
        return (1,), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*steps, strict=True))


def row_bytes(columns: int, itemsize: int) -> int:
    """Aligned for the widest loads; and for cache lines, once that wastes under a quarter."""
    if columns < 0:
        raise ValueError(f"a row cannot have {columns} columns")
    size = columns * itemsize
    if columns == 1:
        return size
    return round_up(size, math.lcm(128 if size >= 512 else ALIGNMENT, itemsize))


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
