"""Cutting arrays into blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..layout import Shape, ceil_div, memory_order, stored_shape

Box = tuple[slice, ...]


def steps_within(shape: Shape, room: int) -> list[int]:
    """The shape of a block of `room` elements or one at least, filled from the last axis."""
    steps: list[int] = []
    for size in reversed(shape):
        steps.insert(0, max(1, min(size, room)))
        room //= steps[0]
    return steps


def blocks(shape: Shape, steps: Sequence[int]) -> Iterator[Box]:
    sizes = zip(shape, steps, strict=True)
    return itertools.product(*(cuts(size, step) for size, step in sizes))


def count_blocks(shape: Shape, steps: Sequence[int]) -> int:
    return math.prod(map(ceil_div, shape, steps))


def cuts(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def as_stored(array: np.ndarray) -> np.ndarray:
    """A view with the axes and elements that `Layout.compacted` keeps, in its order."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    once = tuple(map(slice, stored_shape(array.shape, strides)))
    return array[once].transpose(memory_order(strides))


def lies_across(x: np.ndarray) -> bool:
    """Whether its columns, and not its rows, lie along memory. A vector's never do."""
    return abs(x.strides[-2]) < abs(x.strides[-1]) and min(x.shape[-2:]) > 1


def shape_of(box: Box) -> Shape:
    return tuple(cut.stop - cut.start for cut in box)
