"""The transpose by exchange between a warp's lanes, with no shared memory. 4-byte elements.

A warp owns a 32 x 32 block. Lane l reads column l, a row to each register. In five rounds, for
d = 16, 8, 4, 2, 1, lanes l and l ^ d swap the halves that the other needs: the lane without bit d
gives its registers with bit d, and the lane with it those without. Each round exchanges one bit of
the register number with one of the lane number, so at the end lane l holds row l.
"""

from collections.abc import Iterator

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Copy, InPlace
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds
from .layouts import FROM_XOR, LANES, indices, shuffle
from .tiles import View, addresses, count_tiles, matrix_start, view
from .words import in_words

WARPS = gl.constexpr(4)
SIDE = gl.constexpr(LANES)
OWNERS = gl.constexpr(
    gl.BlockedLayout([1, LANES, 1], [1, 1, LANES], [WARPS.value, 1, 1], [2, 1, 0])
)


@gluon.jit
def exchange(block: gl.tensor, D: gl.constexpr) -> gl.tensor:
    pairs = block.reshape(WARPS, SIDE // (2 * D), 2, D, SIDE).permute(0, 1, 3, 4, 2)
    clear, marked = gl.split(pairs)
    has_bit = indices(SIDE, 2, OWNERS) & D != 0
    has_bit = gl.convert_layout(has_bit.reshape(1, 1, 1, SIDE), clear.type.layout)
    received = shuffle(gl.where(has_bit, clear, marked), D, FROM_XOR)
    pairs = gl.join(gl.where(has_bit, received, clear), gl.where(has_bit, marked, received))
    block = pairs.permute(0, 1, 4, 2, 3).reshape(WARPS, SIDE, SIDE)
    return gl.convert_layout(block, OWNERS, assert_trivial=True)


@gluon.jit
def read_turned(
    a: View, start: gl.tensor, row: gl.tensor, column: gl.tensor, live: gl.tensor
) -> gl.tensor:
    rows, columns = row + indices(SIDE, 2, OWNERS), column + indices(SIDE, 1, OWNERS)
    block = gl.load(
        addresses(start, a, rows, columns), live & (rows < a.rows) & (columns < a.columns)
    )
    for bit in gl.static_range(5):
        block = exchange(block, 16 >> bit)
    return block


@gluon.jit
def write(
    c: View, start: gl.tensor, row: gl.tensor, column: gl.tensor, live: gl.tensor, block: gl.tensor
) -> None:
    rows, columns = row + indices(SIDE, 1, OWNERS), column + indices(SIDE, 2, OWNERS)
    gl.store(
        addresses(start, c, rows, columns), block, live & (rows < c.rows) & (columns < c.columns)
    )


@gluon.jit
def transpose_by_shuffles(
    a: View, c: View, batch: gl.tuple, blocks: gl.tensor, IN_PLACE: gl.constexpr
) -> None:
    number = gl.program_id(0).to(blocks.dtype) * WARPS + indices(WARPS, 0, OWNERS)
    down, across = gl.cdiv(c.rows, SIDE), gl.cdiv(c.columns, SIDE)
    index, row, column = (
        number // across // down,
        number // across % down * SIDE,
        number % across * SIDE,
    )
    a_start, c_start = matrix_start(a, batch, index), matrix_start(c, batch, index)
    live = number < blocks
    if IN_PLACE:  # the warp above the diagonal moves its mirror image too
        live &= row <= column
        mirror = read_turned(a, a_start, column, row, live & (row < column))
    write(c, c_start, row, column, live, read_turned(a, a_start, row, column, live))
    if IN_PLACE:
        write(c, c_start, column, row, live & (row < column), mirror)


def launches(p: Copy | InPlace, scratch: Scratch) -> list[Launch]:
    source = p.a if isinstance(p, Copy) else p.c.T
    blocks = count_tiles(p, LANES, LANES)
    launch = Launch.of(
        transpose_by_shuffles,
        ceil_div(blocks, WARPS.value),
        a=view(in_words(source), p.m, p.n, width=1),
        c=view(in_words(p.c), p.m, p.n, width=1),
        batch=p.batch,
        blocks=blocks,
        IN_PLACE=isinstance(p, InPlace),
    )
    return [launch]


def routes(p: Copy | InPlace, gpu: Gpu) -> Iterator[Route]:
    if p.c.dtype.itemsize == 4 and (isinstance(p, Copy) or p.m == p.n):
        filled = p.matrices * p.m * p.n / (count_tiles(p, LANES, LANES) * LANES**2)
        yield Route(1.1 * LAUNCH_SECONDS + memory_seconds(p, gpu) / (0.6 * filled), launches)
