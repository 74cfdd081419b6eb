"""Work as a box of indices over strided arrays, and how it is cut to fit an adapter's limits."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...layout import DType, Layout, Shape, round_up
from ...problem import Copy, Operand, Product, Slot
from . import BINDING_STEP

M, N, K = -3, -2, -1  # a box's axes, after those of the batch
BATCH_AXES = 4  # that a shader can walk
MOST_INDEX = 1 << 30  # shaders count in 32 bits, with room to spare
_CUT_STEP = 128  # a multiple of every tile, so that pieces stay aligned and full


class Window(NamedTuple):
    """The bytes of a buffer that a dispatch binds."""

    slot: Slot
    start: int
    size: int


class View(NamedTuple):
    """An array, with a stride in elements along each axis of a box."""

    slot: Slot
    dtype: DType
    offset: int  # bytes
    strides: Shape

    @classmethod
    def of(cls, x: Operand, m: int, n: int, k: int) -> "View":
        return cls(x.slot, x.dtype, x.offset, (*x.batch, m, n, k))


class Box(NamedTuple):
    sizes: Shape
    views: tuple[View, ...]  # c, then a, then b if there is one
    resumes: bool = False  # c holds the sum of the terms before these
    segments: int = 1  # parts of the sum that run side by side, each into a c of its own
    segment_stride: int = 0

    @classmethod
    def of_product(cls, p: Product) -> "Box":
        a, b, c = p.a, p.b, p.c
        views = (
            View.of(c, c.row, c.column, 0),
            View.of(a, a.row, 0, a.column),
            View.of(b, 0, b.column, b.row),
        )
        return cls((*p.batch, p.m, p.n, p.k), views)

    @classmethod
    def of_copy(cls, p: Copy) -> "Box":
        views = tuple(View.of(x, x.row, x.column, 0) for x in (p.c, p.a))
        return cls((*p.batch, p.m, p.n, 1), views)

    @property
    def matrices(self) -> int:
        return math.prod(self.sizes[:M])

    @property
    def results(self) -> int:
        return math.prod(self.sizes[:K])

    @property
    def batch_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes[:M]) if size > 1]

    def steps(self, view: View) -> list[int]:
        """The view's strides, with 0 for each axis that has one index."""
        return [s if n > 1 else 0 for n, s in zip(self.sizes, view.strides, strict=True)]

    def runs_aligned(self, view: View, axis: int, multiple: int) -> bool:
        """Whether it lies along `axis`, in runs that start at multiples of so many elements."""
        steps = self.steps(view)
        steps[axis] = view.offset // view.dtype.itemsize
        return view.strides[axis] == 1 and not any(step % multiple for step in steps)

    def window(self, number: int) -> Window:
        """It ends on a whole vector, which a wide load may read."""
        slot, dtype, offset, strides = self.views[number]
        sizes = (*(max(size, 1) for size in self.sizes), self.segments)
        low, high = Layout(sizes, (*strides, 0 if number else self.segment_stride), dtype).span()
        start = (offset + low) // BINDING_STEP * BINDING_STEP
        return Window(slot, start, round_up(offset + high - start, 16))

    def halves(self, axis: int) -> tuple["Box", "Box"]:
        axis %= len(self.sizes)
        size = self.sizes[axis]
        half = round_up(size // 2, _CUT_STEP) if size > _CUT_STEP else size // 2
        first, second = (
            (*self.sizes[:axis], x, *self.sizes[axis + 1 :]) for x in (half, size - half)
        )
        moved = tuple(
            x._replace(offset=x.offset + half * x.strides[axis] * x.dtype.itemsize)
            for x in self.views
        )
        resumes = self.resumes or axis == len(self.sizes) + K
        return self._replace(sizes=first), self._replace(sizes=second, views=moved, resumes=resumes)


def pieces(box: Box, axis_to_cut: Callable[[Box], int | None]) -> Iterator[Box]:
    """Halves until nothing is left to cut. The pieces of a sum come in the order of k."""
    axis = axis_to_cut(box)
    if axis is None:
        yield box
    else:
        for half in box.halves(axis):
            yield from pieces(half, axis_to_cut)


def unbindable_axis(box: Box, binding_bytes: int) -> int | None:
    """The axis to cut, if a shader cannot address the whole box."""
    if len(box.batch_axes) > BATCH_AXES:
        return min(box.batch_axes, key=box.sizes.__getitem__)
    if box.sizes[K] > MOST_INDEX:  # broadcast operands have more terms than memory
        return K
    for number, view in enumerate(box.views):
        if box.window(number).size > binding_bytes:
            reaches = [abs(s) * (n - 1) for n, s in zip(box.sizes, view.strides, strict=True)]
            return reaches.index(max(reaches))
    return None
