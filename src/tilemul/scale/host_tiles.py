"""Finds a tile's elements in a host array of any strides.

A problem's axes are those of the array's compact copy, merged where that copy allows. The array
itself may have gaps there, so one range of a merged axis can be several boxes of its own axes.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..layout import Shape, dense_strides
from .blocks import Box, as_stored, blocks, shape_of, steps_within
from .tiling import Array


class HostArray:
    """An array seen along the axes that a problem gives it, from the slowest to the fastest."""

    def __init__(self, values: np.ndarray, array: Array, sizes: Shape) -> None:
        self.array = array
        self._values = as_stored(values).squeeze()
        own_sizes = iter(self._values.shape)
        self._merged: list[Shape] = []
        for axis in array.axes:
            merged: Shape = ()
            while math.prod(merged) < sizes[axis]:
                merged += (next(own_sizes),)
            self._merged.append(merged)

    def chunks(self, box: Box, most_bytes: int) -> Iterator[tuple[int, Box]]:
        """Parts of a step's tile that follow each other in its dense copy, with their offsets."""
        tile = tuple(box[axis] for axis in self.array.axes)
        shape, itemsize, offset = shape_of(tile), self.array.dtype.itemsize, 0
        for part in blocks(shape, steps_within(shape, most_bytes // itemsize)):
            pairs = zip(tile, part, strict=True)
            yield offset, tuple(slice(t.start + p.start, t.start + p.stop) for t, p in pairs)
            offset += math.prod(shape_of(part)) * itemsize

    def pairs(self, chunk: Box, dense: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Views of a chunk in this array, each with the same elements of the chunk's dense copy."""
        along = (
            _boxes(shape, cut.start, cut.stop)
            for shape, cut in zip(self._merged, chunk, strict=True)
        )
        for pieces in itertools.product(*along):
            # With the dots, even an array with no axis gives a view.
            own: Any = (..., *(cut for box, _ in pieces for cut in box))
            places: Any = (..., *(place for _, place in pieces))
            here, there = self._values[own], dense[places]
            yield here, there.reshape(here.shape, copy=False)


def _boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Box, slice]]:
    """Boxes that cover elements [start, stop) of `shape`, each with its place in that range."""
    strides, at = dense_strides(shape), start
    while at < stop:
        index = [at // stride % size for size, stride in zip(shape, strides, strict=True)]
        # The outermost axis along which a whole step can be taken from here.
        axis = next(
            i for i, stride in enumerate(strides) if not at % stride and at + stride <= stop
        )
        steps = min(shape[axis] - index[axis], (stop - at) // strides[axis])
        lengths = (*[1] * axis, steps, *shape[axis + 1 :])
        box = tuple(slice(i, i + length) for i, length in zip(index, lengths, strict=True))
        end = at + steps * strides[axis]
        yield box, slice(at - start, end - start)
        at = end
