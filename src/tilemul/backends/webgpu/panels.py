"""The steps in inplace.py as strided moves alone.

A shader for them would have to bind the whole matrix, while moves can be cut to any limit. Slots
that are `panels.number` apart hold the same piece of successive rows of the result, so one move
takes a run of them. WebGPU cannot read and write one buffer through two bindings, so every move
goes to or from scratch.
"""

from collections.abc import Iterable, Iterator

from ...inplace import Block, Deal, Move, Panels, Sort, Step
from ...layout import ceil_div


def as_moves(steps: Iterable[Step]) -> Iterator[Move]:
    for step in steps:
        if isinstance(step, Move):
            yield step
            continue
        moves = list(_deal(step) if isinstance(step, Deal) else _sort(step))
        if step.undo:
            moves = [Move(shape, target, source) for shape, source, target in reversed(moves)]
        yield from moves


def _slots(panels: Panels, first: int) -> Block:
    start, count, height, _, spare = panels
    row = count * height + spare
    return Block(False, start + first // count * row + first % count * height, (0, row, 1))


def _held(panels: Panels, first: int) -> Block:
    return Block(True, first * panels.height, (0, panels.height, 1))


def _deal(step: Deal) -> Iterator[Move]:
    _, count, height, width, _ = panels = step.panels
    chunk = 0
    while chunk < width:
        place = (chunk * count + step.panel) % width
        run = min(ceil_div(width - place, count), width - chunk)
        yield Move(
            (1, run, height), _held(panels, chunk), _slots(panels, step.panel * width + place)
        )
        chunk += run


def _sort(step: Sort) -> Iterator[Move]:
    """Runs go round each cycle of panels. One is lifted out before the last takes its place."""
    _, count, height, width, _ = panels = step.panels
    for place in range(min(count, width)):
        run = ceil_div(width - place, count)
        shape, hands = (1, run, height), [_held(panels, 0), _held(panels, run)]
        goes_to = {(panel * width + place) % count: panel for panel in range(count)}
        while goes_to:
            first = panel = next(iter(goes_to))
            if goes_to[panel] == panel:
                del goes_to[panel]
                continue
            yield Move(shape, _slots(panels, panel * width + place), hands[0])
            while panel in goes_to:
                panel = goes_to.pop(panel)
                slots = _slots(panels, panel * width + place)
                if panel != first:
                    yield Move(shape, slots, hands[1])
                yield Move(shape, hands[0], slots)
                hands.reverse()
