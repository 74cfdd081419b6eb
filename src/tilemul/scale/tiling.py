"""A problem cut into tiles, and the order in which they pass through a device's buffers.

A problem's axes are its batch, then m, n and k. A step takes a box of them, and an array's tile is
that box along the axes that the array runs along. k is the innermost loop, so a tile of the result
stays on the device until its sum is whole.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..layout import DType, Layout, Shape, ceil_div, memory_order, round_up
from ..problem import Copy, InPlace, Operand, Problem, Product, Slot
from ..rules import operands
from .blocks import Box, cuts

BUFFER_ALIGNMENT = 256  # that of a device's own allocations


class Array(NamedTuple):
    """One of a problem's arrays, as its tiles lie on the device."""

    slot: Slot
    dtype: DType
    axes: Shape  # those that it runs along, from the slowest in memory to the fastest

    def buffer_bytes(self, tile: Shape) -> int:
        size = math.prod(tile[axis] for axis in self.axes) * self.dtype.itemsize
        return round_up(size, BUFFER_ALIGNMENT)


class Place(NamedTuple):
    """Where a step finds one array's tile."""

    array: Array
    offset: int  # bytes into the buffers
    upload: bool  # it must be brought there first


class Step(NamedTuple):
    box: Box
    places: tuple[Place, ...]  # the inputs, then the result
    continues: bool  # the result's buffer holds the earlier part of its sum
    download: bool


def sizes_of(p: Problem) -> Shape:
    return (*p.batch, p.m, p.n, max(p.k, 1) if isinstance(p, Product) else 1)


@dataclass(frozen=True)
class Cut:
    """A problem in tiles of one shape. Those at the far edges may be smaller."""

    problem: Problem
    tile: Shape

    @cached_property
    def sizes(self) -> Shape:
        return sizes_of(self.problem)

    @cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.sizes, self.tile))

    @property
    def steps(self) -> int:
        return math.prod(self.counts)

    @property
    def cuts_sum(self) -> bool:
        """If so, the device sums in the sum's own type, and the host applies alpha and beta."""
        return self.counts[-1] > 1

    @property
    def adds_on_host(self) -> bool:
        """A modular product has no beta, so each part of its sum comes back."""
        return self.cuts_sum and isinstance(self.problem, Product) and bool(self.problem.modulus)

    @property
    def uploads_result(self) -> bool:
        return self.problem.reads_result and not self.cuts_sum

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        """The inputs that have elements, then the result."""
        p = self.problem
        inputs = []
        if isinstance(p, Copy):
            inputs = [self._array(p.a, p.a.row, p.a.column, 0)]
        elif isinstance(p, Product) and p.k:
            a, b = p.a, p.b
            inputs = [self._array(a, a.row, 0, a.column), self._array(b, 0, b.column, b.row)]
        return (*inputs, self._array(self._result, p.c.row, p.c.column, 0))

    def _array(self, x: Operand, *core: int) -> Array:
        strides = (*x.batch, *core)
        axes = (axis for axis in memory_order(strides) if strides[axis] and self.sizes[axis] > 1)
        return Array(x.slot, x.dtype, tuple(axes))

    @property
    def _result(self) -> Operand:
        p = self.problem
        return replace(p.c, dtype=p.sum_dtype) if isinstance(p, Product) and self.cuts_sum else p.c

    def part(self, shape: Shape, continues: bool) -> Problem:
        """What the device does in a step whose box has this shape."""
        p = self.problem
        if shape == self.sizes:
            return p
        batch, (m, n, k) = shape[:-3], shape[-3:]

        def dense(*matrices: tuple[Operand, int, int]) -> tuple[Shape, list[Operand]]:
            layouts = {
                x.slot: Layout((*batch, *core), (*x.batch, x.row, x.column), x.dtype).compacted()
                for x, *core in matrices
            }
            return operands(batch, layouts)

        if isinstance(p, InPlace):
            merged, (c,) = dense((p.c, m, n))
            return replace(p, batch=merged, c=c)
        if isinstance(p, Copy):
            merged, (a, c) = dense((p.a, m, n), (p.c, m, n))
            return replace(p, batch=merged, m=m, n=n, a=a, c=c).simplified()
        k = min(k, p.k)
        merged, (a, b, c) = dense((p.a, m, k), (p.b, k, n), (self._result, m, n))
        if self.cuts_sum:
            p = replace(p, scales=False, adds=continues)
        return replace(p, batch=merged, m=m, n=n, k=k, a=a, b=b, c=c).simplified()

    def kinds_of_step(self) -> list[tuple[Shape, bool]]:
        """Each shape and `continues` that some step has. The first step's come first."""
        *outer, depths = (
            dict.fromkeys((step, size - (count - 1) * step))
            for size, step, count in zip(self.sizes, self.tile, self.counts, strict=True)
        )
        parts = [(depth, False) for depth in depths]
        if self.cuts_sum and not self.adds_on_host:
            later = list(depths)[-1:] if self.counts[-1] == 2 else depths
            parts = [parts[0], *((depth, True) for depth in later)]
        return [
            ((*shape, depth), continues)
            for shape in itertools.product(*outer)
            for depth, continues in parts
        ]


@dataclass(frozen=True)
class Tiling:
    cut: Cut
    loops: Shape  # the axes, from the outermost loop to k
    buffers: Shape  # how many each array has

    @property
    def buffer_bytes(self) -> int:
        return sum(self._shares())

    def _shares(self) -> list[int]:
        pairs = zip(self.cut.arrays, self.buffers, strict=True)
        return [count * array.buffer_bytes(self.cut.tile) for array, count in pairs]

    def schedule(self) -> Iterator[Step]:
        """An array's buffers take new tiles in turn. One that is still there is used again."""
        cut = self.cut
        starts = itertools.accumulate(self._shares(), initial=0)
        *inputs, result = (
            _Ring(array, start, array.buffer_bytes(cut.tile), count)
            for array, start, count in zip(cut.arrays, starts, self.buffers, strict=False)
        )
        depths = [self.loops.index(axis) for axis in range(len(self.loops))]
        for looped in itertools.product(*(cuts(cut.sizes[i], cut.tile[i]) for i in self.loops)):
            box = tuple(looped[depth] for depth in depths)
            places = [Place(ring.array, *ring.find(box, ring.array.axes)) for ring in inputs]
            offset, is_new = result.find(box, self.loops if cut.adds_on_host else self.loops[:-1])
            places.append(Place(result.array, offset, cut.uploads_result))
            is_whole = box[-1].stop == cut.sizes[-1]
            yield Step(box, tuple(places), not is_new, is_whole or cut.adds_on_host)


class _Ring:
    """One array's buffers."""

    def __init__(self, array: Array, start: int, size: int, count: int) -> None:
        self.array, self._count = array, count
        self._offsets = itertools.cycle(range(start, start + count * size, size))
        self._held: dict[Shape, int] = {}  # the oldest first

    def find(self, box: Box, axes: Shape) -> tuple[int, bool]:
        """The offset of the tile that `axes` tell from others, and whether it is new there."""
        corner = tuple(box[axis].start for axis in axes)
        is_new = corner not in self._held
        if is_new:
            if len(self._held) == self._count:
                del self._held[next(iter(self._held))]
            self._held[corner] = next(self._offsets)
        return self._held[corner], is_new
