"""The transpose of matrices whose rows start anywhere, moved in aligned words all the same.

A word is 4 bytes or one element, whichever is more, and holds E elements. Rows E apart are equally
misaligned, so a program deals its source rows into E piles, each with one shift:

1. It reads aligned words, and shifts each with its neighbour to where the row's own words lie.
2. It turns each E x E block of elements in registers, and the tile through shared memory.
3. It shifts the words again, to the alignment of the target's rows.

Each target row gets whole sectors from a program, starting where that row's sectors start. For
that, tiles overlap by one sector's worth of source rows, which come from the L2 cache.
"""

from collections.abc import Iterator
from functools import partial

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Copy
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch, element_type
from .costs import memory_seconds
from .layouts import blocked, indices
from .tiles import View, locate_tile, matrix_start, view
from .words import SECTOR, conjugated, in_words, word_type

# By element size: a tile's words along the source's rows and along the target's, and its warps.
TILES = {1: (16, 64, 4), 2: (32, 64, 8), 4: (32, 128, 8), 8: (16, 128, 8)}


@gluon.jit
def shifted(low: gl.tensor, high: gl.tensor, bits: gl.tensor) -> gl.tensor:
    return ((high.to(gl.uint64) << 32 | low.to(gl.uint64)) >> bits.to(gl.uint64)).to(gl.uint32)


@gluon.jit
def skew_of(where: gl.tensor, ELEMENTS: gl.constexpr) -> gl.tensor:
    """How many elements `where` lies past a multiple of ELEMENTS."""
    SIZE: gl.constexpr = where.dtype.element_ty.primitive_bitwidth // 8
    return (where.to(gl.int64).to(gl.int32) & (SIZE * ELEMENTS - 1)) // SIZE


@gluon.jit
def exchanged(x: gl.tensor, y: gl.tensor, BITS: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """Transposes each 2 x 2 block of fields of BITS bits."""
    EVEN: gl.constexpr = 0x00FF00FF if BITS == 8 else 0x0000FFFF
    even = gl.to_tensor(EVEN).to(gl.uint32)
    return x & even | y << BITS & ~even, x >> BITS & even | y & ~even


@gluon.jit
def turned(rows: gl.tuple) -> gl.tuple:
    """E words of E elements, transposed."""
    if len(rows) == 4:
        w, x = exchanged(rows[0], rows[1], 8)
        y, z = exchanged(rows[2], rows[3], 8)
        w, y = exchanged(w, y, 16)
        x, z = exchanged(x, z, 16)
        result = (w, x, y, z)
    elif len(rows) == 2:
        result = exchanged(rows[0], rows[1], 16)
    else:
        result = rows
    return result


@gluon.jit
def read_piles(
    a: View,
    start: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    WORD: gl.constexpr,
    E: gl.constexpr,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    FIRST: gl.constexpr,
) -> gl.tuple:
    """For each pile r, the words (q, p) that hold a[row + E q ..., column + E p + r]."""
    q, p = indices(SHAPE[0], 0, READ), indices(SHAPE[1], 1, READ)
    offsets = p.to(gl.int64) * a.column + q
    piles = ()
    for r in gl.static_range(E):
        corner = start + row + (column + r).to(gl.int64) * a.column
        skew = skew_of(corner, E)
        where = (corner - skew).to(gl.pointer_type(WORD)) + offsets
        columns = column + r + E * p
        present = (columns >= 0) & (columns < a.columns) & (r >= FIRST)
        # A word is read only if it holds an element of the row, so it lies in mapped memory.
        words = gl.load(where, present & (E * q - skew < a.rows - row))
        if E > 1:
            needed = present & (skew > 0) & (E * q + E - skew < a.rows - row)
            words = shifted(words, gl.load(where + 1, needed), skew * (32 // E))
        piles = piles + (words,)
    return piles


@gluon.jit
def transpose_realigned(
    a: View,
    c: View,
    tiled: View,
    batch: gl.tuple,
    CONJ: gl.constexpr,
    WORD: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    WRITE: gl.constexpr,
) -> None:
    index, row, column = locate_tile(
        gl.program_id(0), tiled, E * SHAPE[0], E * (SHAPE[1] - OVERLAP)
    )
    column -= E * OVERLAP
    a_start, c_start = matrix_start(a, batch, index), matrix_start(c, batch, index)
    own = turned(read_piles(a, a_start, row, column, WORD, E, SHAPE, READ, 0))
    before = own
    if E > 1:
        before = turned(read_piles(a, a_start, row, column - E, WORD, E, SHAPE, READ, 1))

    q, p = indices(SHAPE[0], 0, WRITE), indices(SHAPE[1], 1, WRITE)
    for r in gl.static_range(E):
        corner = c_start + (row + r).to(gl.int64) * c.row + column
        skew = skew_of(corner, E)
        words = own[r]
        if E > 1:
            words = shifted(before[r], words, 32 - skew * (32 // E))
        words = gl.convert_layout(words, WRITE)
        if CONJ:
            words = conjugated(words, p >= 0)
        starts = corner - skew + (E * q).to(gl.int64) * c.row
        place = p + skew_of(starts, E * OVERLAP) // E  # among the words, from a sector's start
        ours = (place >= OVERLAP) & (place < SHAPE[1]) & (row + r + E * q < c.rows)
        columns = column - skew + E * p
        whole = (columns >= 0) & (columns + E <= c.columns)
        gl.store(starts.to(gl.pointer_type(WORD)) + p, words, ours & whole)
        if E > 1:
            if (column < 0) | (column + E * SHAPE[1] > c.columns):  # a row's ends, by elements
                for t in gl.static_range(E):
                    element = (words >> t * (32 // E)).to(c_start.dtype.element_ty)
                    inside = (columns + t >= 0) & (columns + t < c.columns)
                    gl.store(starts + E * p + t, element, ours & ~whole & inside)


def launches(tile: tuple[int, int, int], p: Copy, scratch: Scratch) -> list[Launch]:
    *shape, warps = tile
    word = word_type(max(p.c.dtype.itemsize, 4))
    each, overlap = word.itemsize // p.c.dtype.itemsize, SECTOR // word.itemsize
    a, c = (view(in_words(x), p.m, p.n, width=1) for x in p.operands)
    reach = p.n + each * overlap - 1  # a row's sectors may start this much early
    tiles = ceil_div(p.m, each * shape[0]) * ceil_div(reach, each * (shape[1] - overlap))
    launch = Launch.of(
        transpose_realigned,
        p.matrices * tiles,
        warps=warps,
        a=a,
        c=c,
        tiled=c._replace(columns=reach),
        batch=p.batch,
        CONJ=p.conj,
        WORD=element_type(word),
        E=each,
        OVERLAP=overlap,
        SHAPE=tuple(shape),
        READ=blocked(shape, (1, 1), (0, 1), warps),
        WRITE=blocked(shape, (1, 1), (1, 0), warps),
    )
    return [launch]


def routes(p: Copy, gpu: Gpu) -> Iterator[Route]:
    size = p.c.dtype.itemsize
    if size in TILES and p.a.row == p.c.column == 1:
        tile = TILES[size]
        (launch,) = launches(tile, p, Scratch())
        filled = (
            p.matrices * p.m * p.n / (launch.programs * tile[0] * tile[1] * max(4 // size, 1) ** 2)
        )
        seconds = memory_seconds(p, gpu) / min(0.9 if size >= 4 else 0.8, 1.1 * filled)
        yield Route(1.2 * LAUNCH_SECONDS + seconds, partial(launches, tile))
