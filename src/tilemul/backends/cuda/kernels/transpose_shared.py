"""The transpose through a shared-memory tile, for any strides. Square matrices also in place.

A program reads a tile with its lanes along the source's memory, passes it through shared memory,
and writes it with its lanes along the target's. Where rows are aligned, each thread moves 16 bytes
at a time, and turns blocks of narrow elements in its registers.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ALIGNMENT, ceil_div, round_up
from ....problem import Copy, InPlace, Operand
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .costs import memory_seconds
from .layouts import LANES, blocked, indices, power_of_two, wait_for_warps
from .tiles import (
    View,
    addresses,
    at_edge,
    count_tiles,
    is_wide,
    locate_tile,
    matrix_start,
    tile_at,
    view,
)
from .words import BAND, conjugated, in_words, parts, skew_of

# By element size: rows, columns and warps of a tile.
TILES = {1: (256, 256, 16), 2: (128, 128, 8), 4: (64, 64, 8), 8: (32, 64, 8), 16: (32, 64, 8)}
# Unaligned, each element takes a register, and long rows leave fewer sectors part written.
UNALIGNED_TILES = {
    1: (32, 128, 4),
    2: (32, 128, 4),
    4: (32, 128, 8),
    8: (32, 64, 8),
    16: (16, 64, 8),
}
SWAP_TILES = {
    1: (256, 256, 16),
    2: (128, 128, 16),
    4: (64, 64, 8),
    8: (64, 64, 16),
    16: (32, 32, 8),
}
ROTATED_SWAP_TILES = {2: (64, 64, 4), 4: (64, 64, 2), 8: (32, 32, 4)}


@gluon.jit
def words_at(
    x: View,
    start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
    AT_EDGE: gl.constexpr = True,
) -> tuple[gl.tensor, gl.tensor]:
    """The addresses of a tile's words, and which of them lie inside the matrix."""
    down, across = indices(SHAPE[0], 0, LAYOUT), indices(SHAPE[1], 1, LAYOUT)
    where, inside = tile_at(start, x, row, column, down, across, AT_EDGE)
    where += indices(SHAPE[2], 2, LAYOUT)
    if SHAPE[2] == 2:
        where = gl.multiple_of(where, [8, 8, 16])
    return where, inside


@gluon.jit
def transpose_tiles(
    a: View,
    c: View,
    batch: gl.tuple,
    CONJ: gl.constexpr,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    WRITE: gl.constexpr,
) -> None:
    index, row, column = locate_tile(gl.program_id(0), c, SHAPE[0], SHAPE[1], BAND)
    source, present = words_at(a, matrix_start(a, batch, index), row, column, SHAPE, READ)
    words = gl.convert_layout(gl.load(source, present), WRITE)
    if CONJ:
        words = conjugated(words, indices(SHAPE[2], 2, WRITE) == SHAPE[2] - 1)
    target, inside = words_at(c, matrix_start(c, batch, index), row, column, SHAPE, WRITE)
    gl.store(target, words, inside)


@gluon.jit
def store_tile(
    words: gl.tensor,
    c: View,
    start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    WRITE: gl.constexpr,
    ROTATES: gl.constexpr,
    AT_EDGE: gl.constexpr,
) -> None:
    """A row that is rotated to an aligned start has sectors part written only at its two ends."""
    if ROTATES:
        down, across = indices(words.shape[0], 0, WRITE), indices(words.shape[1], 1, WRITE)
        skew = skew_of(addresses(start, c, row, column), 32) + down * c.row.to(gl.int32)
        across = across + (-skew & 31) & words.shape[1] - 1
        words = gl.gather(words, across, 1)
        target, inside = tile_at(start, c, row, column, down, across, AT_EDGE)
    else:
        target, inside = words_at(c, start, row, column, words.shape, WRITE, AT_EDGE)
    gl.store(target, words, inside)


@gluon.jit
def swap_pair(
    a: View,
    c: View,
    start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    WRITE: gl.constexpr,
    ROTATES: gl.constexpr,
    AT_EDGE: gl.constexpr,
) -> None:
    first, first_present = words_at(a, start, row, column, SHAPE, READ, AT_EDGE)
    second, second_present = words_at(a, start, column, row, SHAPE, READ, AT_EDGE)
    one, other = gl.load(first, first_present), gl.load(second, second_present)
    one, other = gl.convert_layout(one, WRITE), gl.convert_layout(other, WRITE)
    wait_for_warps()
    store_tile(one, c, start, row, column, WRITE, ROTATES, AT_EDGE)
    store_tile(other, c, start, column, row, WRITE, ROTATES, AT_EDGE)  # or again, on the diagonal


@gluon.jit
def swap_tiles(
    a: View,
    c: View,
    batch: gl.tuple,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    WRITE: gl.constexpr,
    ROTATES: gl.constexpr,
) -> None:
    """`a` is `c` transposed. A program owns tile (i, j) and its mirror image (j, i)."""
    side = gl.cdiv(c.rows, SHAPE[0])
    reach = side // 2 + 1  # j runs from i halfway round, so that each pair is met once
    program = gl.program_id(0)
    index, i, ahead = program // reach // side, program // reach % side, program % reach
    if (2 * ahead < side) | (i < ahead):
        start = matrix_start(c, batch, index)
        row, column = i * SHAPE[0], (i + ahead) % side * SHAPE[0]
        if at_edge(c, row, column, SHAPE[0], SHAPE[0]):
            swap_pair(a, c, start, row, column, SHAPE, READ, WRITE, ROTATES, True)
        else:
            swap_pair(a, c, start, row, column, SHAPE, READ, WRITE, ROTATES, False)


def _layout(x: View, size: int, shape: tuple[int, int, int], warps: int) -> Any:
    fast, slow = (1, 0) if x.row_major.value else (0, 1)
    own = [1, 1, shape[2]]
    if is_wide(x):
        own[fast] = ALIGNMENT // size
    own[slow] = max(4 // size, 1)  # so that shared memory is written in whole words
    return blocked(shape, own, (2, fast, slow) if shape[2] > 1 else (fast, slow, 2), warps)


def _launch(
    kernel: Any,
    programs: int,
    p: Copy | InPlace,
    source: Operand,
    tile: tuple[int, int, int],
    rotates: bool = False,
) -> Launch:
    rows, columns, warps = tile
    a, c = (view(in_words(x), p.m, p.n) for x in (source, p.c))
    shape, size = (rows, columns, parts(p.c.dtype)), p.c.dtype.itemsize
    whole_rows = gl.BlockedLayout([1, 1, 1], [1, LANES, 1], [warps, 1, 1], [1, 0, 2])  # to a warp
    return Launch.of(
        kernel,
        programs,
        warps=warps,
        a=a,
        c=c,
        batch=p.batch,
        CONJ=isinstance(p, Copy) and p.conj,
        SHAPE=shape,
        READ=_layout(a, size, shape, warps),
        WRITE=whole_rows if rotates else _layout(c, size, shape, warps),
        ROTATES=rotates,
    )


def launches(tile: tuple[int, int, int], p: Copy, scratch: Scratch) -> list[Launch]:
    return [_launch(transpose_tiles, count_tiles(p, *tile[:2]), p, p.a, tile)]


def swap_launches(
    tile: tuple[int, int, int], rotates: bool, p: InPlace, scratch: Scratch
) -> list[Launch]:
    side = ceil_div(p.m, tile[0])
    return [_launch(swap_tiles, p.matrices * side * (side // 2 + 1), p, p.c.T, tile, rotates)]


def _fitted(tile: tuple[int, int, int], p: Copy | InPlace) -> tuple[int, int, int]:
    """The tile, reshaped for a matrix that is smaller one way or both."""
    rows, columns, warps = tile
    area = rows * columns
    tall, wide = (max(32, power_of_two(size)) for size in (p.m, p.n))
    rows = min(tall, max(rows, area // wide))
    columns = min(wide, area // rows)
    return rows, columns, max(2, warps * rows * columns // area)


def _is_aligned(p: Copy | InPlace) -> bool:
    if p.c.dtype.itemsize == 16:
        return p.c.row % 2 == 0
    return all(is_wide(view(x, p.m, p.n)) for x in p.operands)


def _filled(p: Copy | InPlace, tile: tuple[int, int, int]) -> float:
    return p.m * p.n / (round_up(p.m, tile[0]) * round_up(p.n, tile[1]))


def routes(p: Copy, gpu: Gpu) -> Iterator[Route]:
    size, aligned = p.c.dtype.itemsize, _is_aligned(p)
    tile = _fitted((TILES if aligned else UNALIGNED_TILES)[size], p)
    filled = _filled(p, tile)
    share = 0.95 if aligned else {1: 0.5, 2: 0.7}.get(size, 0.85)
    seconds = memory_seconds(p, gpu) / (share * min(1, (2.5 if aligned else 1.5) * filled))
    yield Route(LAUNCH_SECONDS + seconds, partial(launches, tile))


def swap_routes(p: InPlace, gpu: Gpu) -> Iterator[Route]:
    size = p.c.dtype.itemsize
    tile = _fitted(SWAP_TILES[size] if _is_aligned(p) or size > 4 else (64, 64, 4), p)
    yield _swap_route(p, gpu, tile, False)


def rotated_swap_routes(p: InPlace, gpu: Gpu) -> Iterator[Route]:
    tile = ROTATED_SWAP_TILES.get(p.c.dtype.itemsize)
    if tile and p.c.column == 1 and not _is_aligned(p):
        yield _swap_route(p, gpu, _fitted(tile, p), True)


def _swap_route(p: InPlace, gpu: Gpu, tile: tuple[int, int, int], rotates: bool) -> Route:
    share = 0.95 if rotates else 0.9
    if p.m < LANES:  # no tile is smaller
        share *= _filled(p, tile)
    seconds = LAUNCH_SECONDS + memory_seconds(p, gpu) / share
    return Route(seconds, partial(swap_launches, tile, rotates))
