"""Wide loads and stores in rows that do not start aligned.

Rows that lie 16 bytes' worth of elements apart are equally misaligned. A tile takes such rows, and
starts as many elements early as they lie past an aligned address:

    row 0    |. . . x|x x x x|x x x x|x x        | marks aligned addresses
    row 4    |. . . x|x x x x|x x x x|x x        . is masked, or read and dropped

Only the two ends of each row are then stored in single elements.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....layout import ALIGNMENT, ceil_div
from ....problem import Operand, Product
from .tiles import Factors, View, addresses, is_wide, locate_tile, matrix_start, view, write_result
from .words import LINE, SECTOR, skew_of

# What tiles of the result are aligned to, in bytes, and the time that their stores then take.
_STORE_TIMES = {LINE: 1.0, SECTOR: 1.08, ALIGNMENT: 1.25}


class Grid(NamedTuple):
    """What the tiles cover."""

    rows: Any
    columns: Any
    apart: Any  # a tile's rows
    aligning: Any  # tiles of c start at multiples of this many elements; None if they are not moved

    def tiles(self, rows: int, columns: int) -> int:
        return ceil_div(self.rows, rows) * ceil_div(self.columns, columns)


def rows_apart(x: Operand, elements: int) -> int:
    """The least distance of rows that lie equally far past a multiple of `elements`."""
    return elements // math.gcd(elements, x.row)


def can_align(x: Operand, rows: int, columns: int) -> bool:
    """Whether its rows lie along memory, and need it."""
    return x.column == 1 and abs(x.row) != 1 and not is_wide(view(x, rows, columns))


def grid_of(p: Product, rows: int, columns: int, apart: int, aligns_c: bool) -> Grid:
    """For tiles of this size, whose rows must be a multiple of `apart` apart."""

    def covering(apart: int, aligning: int | None) -> Grid:
        height = ceil_div(p.m, rows * apart) * rows * min(apart, p.m)
        return Grid(height, p.n + (aligning or 1) - 1, apart, aligning)

    def timed_grids() -> Iterator[tuple[float, Grid]]:
        for size, time in _STORE_TIMES.items():
            aligning = size // p.c.dtype.itemsize
            grid = covering(max(apart, rows_apart(p.c, aligning)), aligning)
            yield time * grid.tiles(rows, columns), grid

    return min(timed_grids())[1] if aligns_c else covering(apart, None)


def as_argument(grid: Grid, is_skewed: bool) -> Grid:
    """Without skews, the distance of rows is compiled in."""
    aligning = grid.aligning or tl.constexpr(None)
    return grid._replace(apart=grid.apart if is_skewed else tl.constexpr(1), aligning=aligning)


@triton.jit
def locate_skewed(
    grid: Grid, c: View, batch: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The matrix, first row and first column of this program's tile. The column may be negative."""
    index, row, column = locate_tile(tl.program_id(0), grid, ROWS, COLUMNS)
    down = (row // ROWS).to(tl.uint32)  # there are no more than programs
    within = (down & (grid.apart - 1)).to(row.dtype)
    row = (row // ROWS - within) * ROWS + within
    if grid.aligning is not None:
        column -= skew_of(addresses(matrix_start(c, batch, index), c, row, 0), grid.aligning)
    return index, row, column


@triton.jit
def aligned(start: tl.tensor, x: View, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """The addresses of a tile whose rows are known to start aligned."""
    where = start + rows.to(tl.int64) * x.row + columns.to(tl.int64)
    return tl.max_contiguous(tl.multiple_of(where, [1, 16]), [1, columns.shape[1]])


@triton.jit
def in_whole_stores(
    c: View, column: tl.tensor, across: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Which of a moved tile's columns are in runs of WIDTH that lie wholly inside c."""
    first = column + across // WIDTH * WIDTH
    return (first >= 0) & (first <= c.columns - WIDTH)


@triton.jit
def write_ends(
    c: View,
    where: tl.tensor,
    total: tl.tensor,
    rows: tl.tensor,
    column: tl.tensor,
    across: tl.tensor,
    factors: Factors,
    WIDTH: tl.constexpr,
) -> None:
    """Stores the other columns."""
    if (column < 0) | (c.columns - column < across.shape[1]):
        inside = (across >= -column) & (across < c.columns - column)
        inside &= ~in_whole_stores(c, column, across, WIDTH)
        write_result(where, total, (rows < c.rows) & inside, factors)
