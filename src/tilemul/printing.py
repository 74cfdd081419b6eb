"""A Matrix as text. Of a large one, only the corners are fetched and shown."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from .layout import Layout

Reader = Callable[[int, int, int], np.ndarray]  # start, count and step, in elements
_ENDS = 4  # shown at each end of an axis that is long
_GAP = "..."


def printed(layout: Layout, read: Reader) -> Iterator[str]:
    if layout.size == 0:
        return
    *batch, rows, _ = layout.shape
    for index in itertools.product(*map(_shown, batch)):
        if None in index:
            yield _GAP
            continue
        if index:
            yield str(list(index))
        start = sum(i * stride for i, stride in zip(index, layout.strides, strict=False) if i)
        table = [
            [_GAP] if row is None else _cells(layout, read, start + row * layout.strides[-2])
            for row in _shown(rows)
        ]
        widths = [max(map(len, cells)) for cells in itertools.zip_longest(*table, fillvalue="")]
        for cells in table:
            yield " ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=False))


def _shown(size: int) -> list[int | None]:
    if size <= 2 * _ENDS + 1:
        return list(range(size))
    return [*range(_ENDS), None, *range(size - _ENDS, size)]


def _cells(layout: Layout, read: Reader, start: int) -> list[str]:
    columns, (row, step) = layout.shape[-1], layout.strides[-2:]

    def text(first: int, count: int) -> list[str]:
        return [str(value) for value in read(start + first * step, count, step)]

    if None in _shown(columns):
        cells = [*text(0, _ENDS), _GAP, *text(columns - _ENDS, _ENDS)]
    else:
        cells = text(0, columns)
    padding = row - columns if step == 1 else 0
    if padding > 0:
        cells += ["|", *text(columns, min(padding, _ENDS)), *[_GAP] * (padding > _ENDS)]
    return cells
