"""What kernels share: finding a program's matrix and tile, and writing a result."""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from ....dtypes import real_type
from ....layout import ALIGNMENT, DType, ceil_div
from ....problem import Operand, Problem, Product, Slot
from ..launch import SEGMENT_STEP, Factor, Multiple, Pointer, element_type


class View(NamedTuple):
    """An Operand as a kernel sees it. A stride of 1 is compiled in."""

    start: Any
    batch: Any
    row: Any
    column: Any
    rows: Any
    columns: Any
    row_major: Any  # compiled in: whether a row lies along memory
    is_stepped: Any  # compiled in: whether neither stride is 1


def view(x: Operand, rows: int, columns: int, width: int | None = None) -> View:
    """Tells the compiler that it may move `width` elements at once, if they are always aligned.

    The default is as many as the widest load holds.
    """
    if x.row and (abs(x.row) < abs(x.column) or not x.column):
        start, batch, column, row, columns_, rows_, _, is_stepped = view(x.T, columns, rows, width)
        return View(start, batch, row, column, rows_, columns_, tl.constexpr(False), is_stepped)
    width = width or ALIGNMENT // x.dtype.itemsize
    wide = (
        width > 1
        and x.column == 1
        and x.aligned
        and x.offset % ALIGNMENT == 0
        and not any(count % width for count in (*x.batch, x.row, columns))
    )

    def hinted(count: int) -> int | Multiple:
        return Multiple(count, width) if wide else count

    start = Pointer(x.slot, x.offset, x.dtype, wide)
    column = tl.constexpr(1) if x.column == 1 else x.column
    batch = tuple(map(hinted, x.batch))
    row_major, is_stepped = tl.constexpr(True), tl.constexpr(x.column != 1)
    return View(start, batch, hinted(x.row), column, rows, hinted(columns), row_major, is_stepped)


def widest_view(x: Operand, rows: int, columns: int) -> tuple[View, int]:
    """For a kernel that can move any number of elements at once, and that number."""
    for size in (ALIGNMENT, 8, 4):
        width = size // x.dtype.itemsize
        if width > 1 and is_wide(found := view(x, rows, columns, width)):
            return found, width
    return view(x, rows, columns), 1


def is_wide(x: View) -> bool:
    return x.start.aligned


def input_views(p: Product) -> tuple[View, View]:
    """a, and b transposed: in both, a row is one line of terms along the sum."""
    whole = p.whole_k or p.k
    return view(p.a, p.m, whole), view(p.b.T, p.n, whole)


class Segments(NamedTuple):
    """How a sum is cut up. The last axis of the batch walks the segments."""

    count: Any
    depth: Any


def segments_of(p: Product) -> Segments:
    count = p.batch[-1] if p.whole_k else tl.constexpr(1)
    return Segments(count, Multiple(ceil_div(p.k, SEGMENT_STEP) * SEGMENT_STEP, SEGMENT_STEP))


def accumulator(p: Product) -> DType:
    """The type of the registers that hold a sum. Booleans are counted."""
    if p.sum_dtype.kind in "fc":
        return p.sum_dtype
    if p.modulus:
        return np.dtype(np.int64)
    if p.sum_dtype.kind == "b":
        return np.dtype(np.int64 if (p.whole_k or p.k) >> 31 else np.int32)
    return p.sum_dtype if p.sum_dtype.itemsize == 8 else np.dtype(np.int32)


def longest_sum(half: DType) -> int:
    """The most terms of a half type that are summed within the tensor cores. What those cut off
    must stay well under the rounding of the result."""
    return 1 << 15 if half.name == "float16" else 1 << 18


class Factors(NamedTuple):
    """alpha, beta and the bias. One that has no effect is compiled in as None."""

    alpha: Any
    beta: Any
    bias: Any
    bias_row: Any  # its stride, if it has a value for each row
    bias_column: Any  # or for each column


def factors_of(p: Product) -> Factors:
    """A complex one is a pair."""
    dtype = accumulator(p)

    def factor(slot: Slot, is_needed: bool) -> Any:
        if is_needed and dtype.kind == "c":
            return tuple(Factor(slot, real_type(dtype), part) for part in ("real", "imag"))
        return Factor(slot, dtype) if is_needed else tl.constexpr(None)

    bias: tuple[Any, ...] = (tl.constexpr(None),) * 3
    if x := p.bias:
        start = Pointer(x.slot, x.offset, x.dtype, aligned=False)
        bias = (start, x.row, bias[2]) if x.row else (start, bias[1], x.column)
    return Factors(factor(Slot.ALPHA, p.scales or p.adds), factor(Slot.BETA, p.adds), *bias)


def product_arguments(p: Product, result_width: int | None = None) -> dict[str, Any]:
    """What every kernel that multiplies the operands as they lie is given."""
    a, b = input_views(p)
    return {
        "a": a,
        "b": b,
        "c": view(p.c, p.m, p.n, result_width),
        "batch": p.batch,
        "segments": segments_of(p),
        "factors": factors_of(p),
        "SUM": element_type(accumulator(p)),
    }


@triton.jit
def batch_offset(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """The offset of the matrix with this flat index."""
    offset = index.to(tl.int64) * 0
    for axis in tl.static_range(len(sizes) - 1, 0, -1):
        offset += (index % sizes[axis]).to(tl.int64) * strides[axis]
        index = index // sizes[axis]
    return offset + index.to(tl.int64) * strides[0]


@triton.jit
def matrix_start(x: View, batch: tl.tuple, index: tl.tensor) -> tl.tensor:
    return x.start + batch_offset(index, batch, x.batch)


@triton.jit
def depth_of(x: View, segments: Segments, index: tl.tensor) -> tl.tensor:
    """The number of terms in the sums of the matrix with this index."""
    before = (index % segments.count).to(tl.int64) * segments.depth
    return tl.minimum(x.columns - before, segments.depth).to(segments.depth.dtype)


@triton.jit
def locate_tile(
    tile: tl.tensor, c: View, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BAND: tl.constexpr = 16
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The matrix, first row and first column of a tile.

    Tiles are numbered down bands of BAND rows of tiles, so those that run together form a block
    and share their operands in the L2 cache.
    """
    # Unsigned division is the quicker, and a short program spends much of its life here.
    down = ((c.rows + ROWS - 1) // ROWS).to(tl.uint32)
    across = ((c.columns + COLUMNS - 1) // COLUMNS).to(tl.uint32)
    index = tile.to(tl.uint32) // (down * across)
    within = tile.to(tl.uint32) - index * (down * across)
    band = within // across // BAND * BAND
    height = tl.minimum(down - band, BAND)
    within -= band * across
    column = within // height
    row = band + within - column * height
    return index.to(tl.int32), row.to(c.rows.dtype) * ROWS, column.to(c.columns.dtype) * COLUMNS


def count_tiles(p: Problem, rows: int, columns: int) -> int:
    return p.matrices * ceil_div(p.m, rows) * ceil_div(p.n, columns)


@triton.jit
def addresses(start: tl.tensor, x: View, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return start + tl.cast(rows, tl.int64) * x.row + tl.cast(columns, tl.int64) * x.column


@triton.jit
def tile_at(
    start: tl.tensor,
    x: View,
    row: tl.tensor,
    column: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    AT_EDGE: tl.constexpr = True,
) -> tuple[tl.tensor, tl.tensor]:
    """The addresses of a tile's elements, and which of them lie inside the matrix.

    With the corner apart from the places in the tile, neighbours differ by constants, and share
    their arithmetic. A caller that knows the tile to be whole saves the masks too.
    """
    where = addresses(addresses(start, x, row, column), x, down, across)
    return where, (down < x.rows - row) & (across < x.columns - column) | (not AT_EDGE)


@triton.jit
def turned(tile: tl.tensor, x: View, ROW_AXIS: tl.constexpr = 0) -> tl.tensor:
    """The tile, transposed if that lays lanes along x's shorter stride. Twice over undoes it.

    Triton lays them along a stride of 1, and where there is none, along a tile's last axis.
    """
    SHORTER: tl.constexpr = 1 - ROW_AXIS if x.row_major else ROW_AXIS
    if x.is_stepped and SHORTER == 0:
        return tl.trans(tile)
    else:
        return tile


@triton.jit
def read_tile(where: tl.tensor, mask: tl.tensor, x: View, ROW_AXIS: tl.constexpr = 0) -> tl.tensor:
    """Along memory, with zeros outside the mask."""
    return turned(tl.load(turned(where, x, ROW_AXIS), turned(mask, x, ROW_AXIS), 0), x, ROW_AXIS)


@triton.jit
def at_edge(
    x: View, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    return (x.rows - row < ROWS) | (x.columns - column < COLUMNS)


@triton.jit
def biased(
    total: tl.tensor, c: View, rows: tl.tensor, columns: tl.tensor, factors: Factors
) -> tl.tensor:
    """The sums at these places in c, which may lie outside it, with any bias added."""
    if factors.bias is not None:
        if factors.bias_row is not None:
            lines, count, stride = rows, c.rows, factors.bias_row
        else:
            lines, count, stride = columns, c.columns, factors.bias_column
        where = factors.bias + lines.to(tl.int64) * stride
        total += tl.load(where, (lines >= 0) & (lines < count), 0).to(total.dtype)
    return total


@triton.jit
def sum_across(sums: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Of several threads' sums. In float32, each level of the tree would round a large term."""
    if sums.dtype == tl.float32 and sums.shape[AXIS] > 2:
        return tl.sum(sums.to(tl.float64), AXIS, keep_dims=True).to(tl.float32)
    else:
        return tl.sum(sums, AXIS, keep_dims=True)


@triton.jit
def read_addend(where: tl.tensor, mask: tl.tensor, factors: Factors) -> tl.tensor:
    """c as it is before the update. With no beta it is not read."""
    if factors.beta is None:
        return 0
    else:
        return tl.load(where, mask)


@triton.jit
def write_sum(
    where: tl.tensor, total: tl.tensor, addend: tl.tensor, mask: tl.tensor, factors: Factors
) -> None:
    """Stores `alpha total + beta addend`, rounded once."""
    if factors.alpha is not None:
        total = total * factors.alpha
    if factors.beta is not None:
        total += factors.beta * addend.to(total.dtype)
    if where.dtype.element_ty == tl.int1:
        total = total != 0
    tl.store(where, total.to(where.dtype.element_ty), mask)


@triton.jit
def write_result(where: tl.tensor, total: tl.tensor, mask: tl.tensor, factors: Factors) -> None:
    write_sum(where, total, read_addend(where, mask, factors), mask, factors)
