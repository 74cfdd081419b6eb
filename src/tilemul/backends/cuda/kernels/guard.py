"""The guard: after a product of slices, mends the elements that the slices cannot vouch for.

A program owns some tiles of the result, and reads their lines' flags. Mostly that is all. Else:

- A line with Inf or NaN is summed again with plain multiply-adds.
- Terms that packing left out are added, straight from the operands. A permutation is all such
  terms, and so is exact, though two slices hold only 23 of a float32's 24 bits.
- Terms far under their line's largest lose bits. An element stands if the most that they can have
  lost is under 2^-22 of |a| @ |b|, which also keeps whole numbers under 2^22 exact. Two lower
  bounds on |a| @ |b| are at hand: the element itself, and the product at the line's largest term.
  Any other element is summed again: by itself if there are few, else with its whole tile.
  A bias counts as one more term.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch
from .layouts import indices, wait_for_warps
from .shared import OWNERS, SIDE, WARPS, tile_product
from .slices import (
    FIRST,
    FLAGGED,
    LAST,
    LEFT_OUT,
    LOSS,
    LOSS_UNIT,
    PEAK,
    POSITION,
    SCALE,
    Packed,
    exponent_of,
    note,
)
from .tiles import (
    Factors,
    Segments,
    View,
    addresses,
    batch_offset,
    biased,
    count_tiles,
    depth_of,
    factors_of,
    input_views,
    locate_tile,
    matrix_start,
    segments_of,
    view,
)

SPREAD = gl.constexpr(gl.BlockedLayout([1], [32], [WARPS], [0]))
SURVEY = gl.constexpr(gl.BlockedLayout([1, 2], [1, 32], [WARPS, 1], [1, 0]))
TURNS = gl.constexpr(16)  # the most tiles for one program
NONE_LOST = gl.constexpr(-1000)
FEW = gl.constexpr(16)  # more sums than this, one after another, take longer than the tile


@gluon.jit
def read_notes(packed: Packed, lines: gl.tensor, live: gl.tensor) -> tuple[gl.tensor, ...]:
    """The first, last and largest terms, and exponents that bound the values and the loss."""
    first = gl.load(note(packed, FIRST, lines), live, 0)
    last = gl.load(note(packed, LAST, lines), live, -1)
    peak = gl.load(note(packed, PEAK, lines), live, 0)
    loss = gl.load(note(packed, LOSS, lines), live, 0)
    scale = gl.load(note(packed, SCALE, lines), live, 0)
    lost = exponent_of((2 * loss - 1).to(gl.float32)) + scale + LOSS_UNIT
    largest = gl.minimum(peak & POSITION, last)
    return first, last, largest, (peak >> 23) - 126, gl.where(loss > 0, lost, NONE_LOST)


@gluon.jit
def read_left_out(packed: Packed, lines: gl.tensor, live: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    return (
        gl.load(note(packed, LEFT_OUT, lines), live, -1),
        gl.load(note(packed, LEFT_OUT + 1, lines), live, -1),
    )


@gluon.jit
def product_at(
    k: gl.tensor, x: View, x_lines: gl.tensor, y: View, y_lines: gl.tensor, wanted: gl.tensor
) -> gl.tensor:
    """One term of each element: each of x's lines names its own, or -1."""
    own = gl.load(x_lines + k.to(gl.int64) * x.column, k >= 0, 0).to(gl.float32)
    return own * gl.load(y_lines + k.to(gl.int64) * y.column, wanted & (k >= 0), 0).to(gl.float32)


@gluon.jit
def element_product(
    a: View, b: View, a_line: gl.tensor, b_line: gl.tensor, depth: gl.tensor
) -> gl.tensor:
    sums = gl.zeros((2048,), gl.float32, SPREAD)
    for done in range(0, depth, 2048):
        k = (done + gl.arange(0, 2048, SPREAD)).to(gl.int64)
        left = gl.load(a_line + k * a.column, k < depth, 0).to(gl.float32)
        sums += left * gl.load(b_line + k * b.column, k < depth, 0).to(gl.float32)
    return gl.sum(sums)


@gluon.jit
def sum_again(
    again: gl.tensor,
    a: View,
    b: View,
    c: View,
    a_start: gl.tensor,
    b_start: gl.tensor,
    c_start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    depth: gl.tensor,
    factors: Factors,
) -> None:
    """Recomputes the marked elements of the tile at `row` and `column`."""
    down, across = indices(SIDE, 0, OWNERS), indices(SIDE, 1, OWNERS)
    count = gl.sum(again.to(gl.int32))
    if count > FEW:
        total = tile_product(a, b, a_start, b_start, row, column, depth, gl.float32)
        total = biased(total, c, row + down, column + across, factors)
        gl.store(addresses(c_start, c, row + down, column + across), total, again)
    elif count > 0:
        wait_for_warps()  # another thread may have stored these elements
        places = gl.where(again, down * SIDE + across, -1)
        for _ in range(count):
            place = gl.max(places)
            places = gl.where(places == place, -1, places)
            i, j = (row + place // SIDE).to(gl.int64), (column + place % SIDE).to(gl.int64)
            value = element_product(a, b, a_start + i * a.row, b_start + j * b.row, depth)
            gl.store(addresses(c_start, c, i, j), biased(value, c, i, j, factors))


@gluon.jit
def mend_tile(
    tile: gl.tensor,
    a: View,
    b: View,
    c: View,
    a_packed: Packed,
    b_packed: Packed,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
) -> None:
    index, row, column = locate_tile(tile, c, SIDE, SIDE)
    rows = row + indices(SIDE, 0, OWNERS)
    columns = column + indices(SIDE, 1, OWNERS)
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    c_start = matrix_start(c, batch, index)
    where = addresses(c_start, c, rows, columns)
    inside = (rows < c.rows) & (columns < c.columns)
    found = gl.load(where, inside)
    a_lines = batch_offset(index, batch, a_packed.batch) + rows
    b_lines = batch_offset(index, batch, b_packed.batch) + columns
    a_first, a_last, a_largest, a_top, a_loss = read_notes(a_packed, a_lines, rows < c.rows)
    b_first, b_last, b_largest, b_top, b_loss = read_notes(b_packed, b_lines, columns < c.columns)
    a_out = read_left_out(a_packed, a_lines, rows < c.rows)
    b_out = read_left_out(b_packed, b_lines, columns < c.columns)
    a_at, b_at = addresses(a_start, a, rows, 0), addresses(b_start, b, columns, 0)
    broken = (a_top > 128) | (b_top > 128)
    # Where the lines' nonzero terms never meet, as in triangular matrices, the zero is exact.
    meet = (a_first <= b_last) & (b_first <= a_last) & ~broken

    a_turns = gl.max((a_out[0] >= 0).to(gl.int32) + (a_out[1] >= 0))
    b_turns = gl.max((b_out[0] >= 0).to(gl.int32) + (b_out[1] >= 0))
    for turn in range(a_turns):
        found += product_at(gl.where(turn == 0, a_out[0], a_out[1]), a, a_at, b, b_at, meet)
    for turn in range(b_turns):
        k = gl.where(turn == 0, b_out[0], b_out[1])
        found += product_at(k, b, b_at, a, a_at, meet & (k != a_out[0]) & (k != a_out[1]))
    if a_turns + b_turns > 0:
        gl.store(where, found, meet & ((a_out[0] >= 0) | (b_out[0] >= 0)))

    a_risk, b_risk = a_loss + b_top, b_loss + a_top
    needed = gl.maximum(a_risk, b_risk) + 22 + ((a_loss > NONE_LOST) & (b_loss > NONE_LOST))
    doubted = meet & (a_first < a_last) & (b_first < b_last) & (exponent_of(found) < needed)
    again = inside & broken
    if gl.max((doubted | again).to(gl.int32)) > 0:
        by_a = a_risk > b_risk
        a_term = product_at(a_largest, a, a_at, b, b_at, doubted & by_a)
        b_term = product_at(b_largest, b, b_at, a, a_at, doubted & ~by_a)
        again |= doubted & (exponent_of(gl.where(by_a, a_term, b_term)) < needed)
        depth = depth_of(a, segments, index)
        sum_again(again, a, b, c, a_start, b_start, c_start, row, column, depth, factors)


@gluon.jit
def guard(
    a: View,
    b: View,
    c: View,
    a_packed: Packed,
    b_packed: Packed,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    tiles: gl.tensor,
) -> None:
    turns = indices(TURNS, 0, SURVEY)
    own = gl.program_id(0) + turns * gl.num_programs(0)
    index, row, column = locate_tile(own, c, SIDE, SIDE)
    rows, columns = row + indices(SIDE, 1, SURVEY), column + indices(SIDE, 1, SURVEY)
    a_lines = batch_offset(index, batch, a_packed.batch) + rows
    b_lines = batch_offset(index, batch, b_packed.batch) + columns
    flags = gl.load(note(a_packed, FLAGGED, a_lines), (own < tiles) & (rows < c.rows), 0)
    flags |= gl.load(note(b_packed, FLAGGED, b_lines), (own < tiles) & (columns < c.columns), 0)
    pending = gl.sum(gl.max(flags, 1, keep_dims=True) << turns)
    tile = gl.program_id(0)
    while pending > 0:
        if pending & 1:
            mend_tile(tile, a, b, c, a_packed, b_packed, batch, segments, factors)
        pending >>= 1
        tile += gl.num_programs(0)


def launch(p: Product, a_packed: Packed, b_packed: Packed, gpu: Gpu) -> Launch:
    a, b = input_views(p)
    tiles = count_tiles(p, SIDE.value, SIDE.value)
    return Launch.of(
        guard,
        max(ceil_div(tiles, TURNS.value), min(tiles, 4 * gpu.processors)),
        warps=WARPS,
        registers=128,
        a=a,
        b=b,
        c=view(p.c, p.m, p.n),
        a_packed=a_packed,
        b_packed=b_packed,
        batch=p.batch,
        segments=segments_of(p),
        factors=factors_of(p),
        tiles=tiles,
    )
