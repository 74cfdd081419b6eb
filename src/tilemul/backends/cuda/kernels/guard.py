"""The guard: after a product of slices, mends the elements that the slices cannot vouch for.

A program owns some tiles of the result, and reads their lines' flags. Mostly that is all. Else:

- A line with Inf or NaN is summed again with plain multiply-adds.
- A line with one nonzero term, as in a permutation, gives single products. They are taken straight
  from the operands, since two slices hold only 23 of a float32's 24 bits.
- Terms far under their line's largest lose bits. An element stands if the most that they can have
  lost is under 2^-22 of |a| @ |b|, which also keeps whole numbers under 2^22 exact. Two lower
  bounds on |a| @ |b| are at hand: the element itself, and the product at the line's largest term.
  Any other element is summed again: by itself if there are few, else with its whole tile.
"""

import triton
import triton.language as tl

from ....layout import ceil_div
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch
from .fma import tile_product
from .pack import FIRST, FLAGGED, LAST, LOSS, LOSS_UNIT, PEAK, SCALE, Packed, magnitude_bits, note
from .tiles import (
    Segments,
    View,
    addresses,
    batch_offset,
    count_tiles,
    depth_of,
    input_views,
    locate_tile,
    matrix_start,
    segments_of,
    view,
)

SIDE = tl.constexpr(64)
TURNS = tl.constexpr(16)  # the most tiles for one program
NO_LOSS = tl.constexpr(-1000)
FEW = tl.constexpr(16)  # more sums than this, one after another, take longer than the tile


@triton.jit
def exponent_of(x: tl.tensor) -> tl.tensor:
    """2 to this power is at most |x|, and over half of it. Zero and subnormals give -127."""
    return (magnitude_bits(x) >> 23) - 127


@triton.jit
def read_notes(packed: Packed, lines: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, ...]:
    """The first, last and largest terms, and exponents that bound the values and the loss."""
    first = tl.load(note(packed, FIRST, lines), live, 0)
    last = tl.load(note(packed, LAST, lines), live, -1)
    peak = tl.load(note(packed, PEAK, lines), live, 0)
    loss = tl.load(note(packed, LOSS, lines), live, 0)
    scale = tl.load(note(packed, SCALE, lines), live, 0)
    largest = tl.minimum(peak & 0x7FFFFF, last)  # among subnormals, the peak may be a zero
    lost = exponent_of((2 * loss - 1).to(tl.float32)) + scale + LOSS_UNIT
    return first, last, largest, (peak >> 23) - 126, tl.where(loss > 0, lost, NO_LOSS)


@triton.jit
def element_product(
    a: View, b: View, a_line: tl.tensor, b_line: tl.tensor, depth: tl.tensor
) -> tl.tensor:
    sums = tl.zeros((1024,), tl.float32)
    for done in range(0, depth, 1024):
        k = (done + tl.arange(0, 1024)).to(tl.int64)
        sums += tl.load(a_line + k * a.column, k < depth, 0) * tl.load(
            b_line + k * b.column, k < depth, 0
        )
    return tl.sum(sums)


@triton.jit
def sum_again(
    again: tl.tensor,
    a: View,
    b: View,
    c: View,
    a_start: tl.tensor,
    b_start: tl.tensor,
    c_start: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    depth: tl.tensor,
) -> None:
    """Recomputes the marked elements of the tile at `row` and `column`."""
    side = tl.arange(0, SIDE)
    count = tl.sum(again.to(tl.int32))
    if count > FEW:
        rows, columns = row + side, column + side
        total = tile_product(a, b, a_start, b_start, rows, columns, depth, tl.float32, 16, True)
        tl.store(addresses(c_start, c, rows[:, None], columns[None, :]), total, again)
    else:
        places = tl.where(again, side[:, None] * SIDE + side[None, :], -1)
        for _ in range(count):
            place = tl.max(places)
            places = tl.where(places == place, -1, places)
            i, j = (row + place // SIDE).to(tl.int64), (column + place % SIDE).to(tl.int64)
            value = element_product(a, b, a_start + i * a.row, b_start + j * b.row, depth)
            tl.store(addresses(c_start, c, i, j), value)


@triton.jit
def mend_tile(
    tile: tl.tensor,
    a: View,
    b: View,
    c: View,
    a_packed: Packed,
    b_packed: Packed,
    batch: tl.tuple,
    segments: Segments,
) -> None:
    index, row, column = locate_tile(tile, c, SIDE, SIDE)
    rows = row + tl.arange(0, SIDE)[:, None]
    columns = column + tl.arange(0, SIDE)[None, :]
    a_first, a_last, a_largest, a_top, a_loss = read_notes(
        a_packed, batch_offset(index, batch, a_packed.batch) + rows, rows < c.rows
    )
    b_first, b_last, b_largest, b_top, b_loss = read_notes(
        b_packed, batch_offset(index, batch, b_packed.batch) + columns, columns < c.columns
    )
    c_start = matrix_start(c, batch, index)
    where = addresses(c_start, c, rows, columns)
    inside = (rows < c.rows) & (columns < c.columns)
    broken = (a_top > 128) | (b_top > 128)
    a_single, b_single = a_first == a_last, b_first == b_last
    single = a_single | b_single
    # Where the lines' nonzero terms never meet, as in triangular matrices, the zero is exact.
    meet = (a_first <= b_last) & (b_first <= a_last)
    needed = tl.maximum(a_loss + b_top, b_loss + a_top) + 23  # 22, and 1 for the sum of the two
    doubted = inside & meet & ~broken & (single | (exponent_of(tl.load(where, inside)) < needed))
    again = inside & broken
    if tl.max((doubted | again).to(tl.int32)) > 0:
        a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
        by_a = a_single | (a_loss + b_top > b_loss + a_top) & ~b_single
        pivot = tl.where(by_a, a_largest, b_largest)
        term = tl.load(addresses(a_start, a, rows, pivot), doubted, 0)
        term *= tl.load(addresses(b_start, b, columns, pivot), doubted, 0)
        tl.store(where, term + 0.0, doubted & single)  # a sum that starts from 0 is never -0
        again |= doubted & ~single & (exponent_of(term) < needed)
        sum_again(again, a, b, c, a_start, b_start, c_start, row, column, depth_of(a, segments, index))


@triton.jit
def guard(
    a: View,
    b: View,
    c: View,
    a_packed: Packed,
    b_packed: Packed,
    batch: tl.tuple,
    segments: Segments,
    tiles: tl.tensor,
) -> None:
    turns = tl.arange(0, TURNS)
    own = tl.program_id(0) + turns[:, None] * tl.num_programs(0)
    index, row, column = locate_tile(own, c, SIDE, SIDE)
    rows, columns = row + tl.arange(0, SIDE)[None, :], column + tl.arange(0, SIDE)[None, :]
    a_lines = batch_offset(index, batch, a_packed.batch) + rows
    b_lines = batch_offset(index, batch, b_packed.batch) + columns
    flags = tl.load(note(a_packed, FLAGGED, a_lines), (own < tiles) & (rows < c.rows), 0)
    flags |= tl.load(note(b_packed, FLAGGED, b_lines), (own < tiles) & (columns < c.columns), 0)
    pending = tl.sum(tl.max(flags, 1) << turns)
    tile = tl.program_id(0)
    while pending > 0:
        if pending & 1:
            mend_tile(tile, a, b, c, a_packed, b_packed, batch, segments)
        pending >>= 1
        tile += tl.num_programs(0)


def launch(p: Product, a_packed: Packed, b_packed: Packed, gpu: Gpu) -> Launch:
    a, b = input_views(p)
    tiles = count_tiles(p, SIDE.value, SIDE.value)
    return Launch.of(
        guard,
        max(ceil_div(tiles, TURNS.value), min(tiles, 4 * gpu.processors)),
        warps=8,
        stages=3,
        registers=128,
        a=a,
        b=b,
        c=view(p.c, p.m, p.n),
        a_packed=a_packed,
        b_packed=b_packed,
        batch=p.batch,
        segments=segments_of(p),
        tiles=tiles,
    )
