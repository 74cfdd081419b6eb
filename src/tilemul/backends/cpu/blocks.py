"""Cutting arrays into blocks."""

import itertools
from collections.abc import Iterator, Sequence

from ...layout import Shape


def steps_within(shape: Shape, room: int) -> list[int]:
    """The shape of a block of `room` elements or one at least, filled from the last axis."""
    steps: list[int] = []
    for size in reversed(shape):
        steps.insert(0, max(1, min(size, room)))
        room //= steps[0]
    return steps


def blocks(shape: Shape, steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    sizes = zip(shape, steps, strict=True)
    return itertools.product(*([slice(i, i + s) for i in range(0, n, s)] for n, s in sizes))
