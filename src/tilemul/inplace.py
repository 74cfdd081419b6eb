"""How a dense rectangle is transposed in its own memory, as steps that any back end can take.

A tall matrix is cut into `count` panels of `height` rows, and a few spare rows, which are put
aside. Column j of panel t is a *chunk*: a piece of row j of the result, where it is chunk
j count + t of all. Number the places for chunks in that order too, and call them slots. Each panel
has `width` slots, which lie almost where its own rows did.

1. From the last panel to the first: transpose it into scratch, and *deal* its chunks to its own
   slots, chunk j to the one at (j count + t) mod width. As count and width share no factor, each
   slot gets one.
2. Every chunk now has the right place within a panel, but in the wrong panel. *Sort* each set of
   `count` chunks that have the same place.
3. Transpose the spare rows to the ends of the result's rows.

A wide matrix takes the same steps backwards. The data moves three times, always in long runs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .problem import Copy, Operand, Slot

SMALL_BYTES = 16 << 20  # up to this, a whole matrix goes through scratch
_SHARE = 0.049  # of the data, for scratch
_MOST_PANELS = 64


class Block(NamedTuple):
    """Matrices in the data or in scratch. The start and the strides count elements."""

    in_scratch: bool
    start: int
    strides: tuple[int, int, int]

    def operand(self, data: Operand) -> Operand:
        batch, row, column = self.strides
        base = scratch_for(data) if self.in_scratch else data
        return replace(base.moved(self.start), batch=(batch,), row=row, column=column)


def scratch_for(data: Operand) -> Operand:
    return Operand(Slot.SCRATCH, data.dtype, (0,), 0, 1)


class Move(NamedTuple):
    shape: tuple[int, int, int]
    source: Block
    target: Block

    def as_copy(self, data: Operand) -> Copy:
        count, m, n = self.shape
        source, target = self.source.operand(data), self.target.operand(data)
        return Copy((count,), m, n, source, target).simplified()


class Panels(NamedTuple):
    start: int  # of the matrix, in the data
    number: int
    height: int
    width: int
    spare: int


class Deal(NamedTuple):
    """Chunks from the start of scratch to a panel's slots, or back."""

    panels: Panels
    panel: int
    undo: bool = False


class Sort(NamedTuple):
    panels: Panels
    undo: bool = False


Step = Move | Deal | Sort


def schedule(matrices: int, m: int, n: int, itemsize: int) -> tuple[list[Step], int]:
    """The steps for a dense stack of m x n matrices, and the elements of scratch that they need."""
    size = m * n
    if min(m, n) <= 1:
        return [], 0
    group = min(matrices, max(SMALL_BYTES // (size * itemsize), int(matrices * _SHARE)))
    if group:
        return list(_whole(matrices, group, m, n)), group * size
    panels = _cut(max(m, n), min(m, n), itemsize)
    steps = [s for i in range(matrices) for s in _by_panels(panels._replace(start=i * size))]
    if m < n:
        steps = [_undone(step) for step in reversed(steps)]
    return steps, (panels.height + panels.spare) * panels.width


def _whole(matrices: int, group: int, m: int, n: int) -> Iterator[Step]:
    for first in range(0, matrices, group):
        count, start = min(group, matrices - first), first * m * n
        yield Move((count, n, m), Block(False, start, (m * n, 1, n)), Block(True, 0, (m * n, m, 1)))
        yield Move((1, 1, count * m * n), Block(True, 0, (0, 0, 1)), Block(False, start, (0, 0, 1)))


def _cut(rows: int, width: int, itemsize: int) -> Panels:
    """The fewest panels that keep scratch within its share, with aligned chunks if they can."""
    choices = [
        Panels(0, count, height, width, rows - count * height)
        for multiple in (max(16 // itemsize, 1), 1)
        for count in range(2, _MOST_PANELS + 1)
        if math.gcd(count, width) == 1 and (height := rows // count // multiple * multiple)
    ]
    return min(choices, key=lambda panels: max(panels.height + panels.spare, _SHARE * rows))


def _by_panels(panels: Panels) -> Iterator[Step]:
    start, count, height, width, spare = panels
    aside = Block(True, height * width, (0, 1, width))
    if spare:
        rows = Block(False, start + count * height * width, (0, 1, width))
        yield Move((1, width, spare), rows, aside)
    for panel in reversed(range(count)):
        rows = Block(False, start + panel * height * width, (0, 1, width))
        yield Move((1, width, height), rows, Block(True, 0, (0, height, 1)))
        yield Deal(panels, panel)
    yield Sort(panels)
    if spare:
        ends = Block(False, start + count * height, (0, count * height + spare, 1))
        yield Move((1, width, spare), aside, ends)


def _undone(step: Step) -> Step:
    if isinstance(step, Move):
        return Move(step.shape, step.target, step.source)
    return step._replace(undo=True)
