"""The transpose of matrices whose rows start anywhere, moved in aligned words all the same.

A word is 4 bytes or one element, whichever is more, and holds E elements. Rows E apart are equally
misaligned, so a program deals its source rows into E piles, each with one shift:

1. It reads aligned words, and shifts each with its neighbour to where the row's own words lie.
2. It turns each E x E block of elements in registers, and the tile through shared memory.
3. It shifts the words again, to the alignment of the target's rows, with a neighbouring lane's.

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
from .layouts import LANES, blocked, indices
from .tiles import View, addresses, locate_tile, matrix_start, view
from .words import BAND, SECTOR, conjugated, in_words, skew_of, word_type

# By element size: a tile's words along the source's rows and along the target's, its warps, and
# the most registers for a thread, which the tiles at the edges would otherwise set.
TILES = {1: (16, 64, 8, 48), 2: (32, 64, 8, 48), 4: (32, 128, 8, 64), 8: (32, 64, 8, 64)}


@gluon.jit
def shifted(low: gl.tensor, high: gl.tensor, bits: gl.tensor) -> gl.tensor:
    return ((high.to(gl.uint64) << 32 | low.to(gl.uint64)) >> bits.to(gl.uint64)).to(gl.uint32)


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
def read_pile(
    a: View,
    corner: gl.tensor,
    rows_left: gl.tensor,
    column: gl.tensor,
    WORD: gl.constexpr,
    E: gl.constexpr,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    AT_EDGE: gl.constexpr,
) -> gl.tensor:
    """Word (q, p) holds E elements from row E q on, of column E p, counted from `corner`."""
    q, p = indices(SHAPE[0], 0, READ), indices(SHAPE[1], 1, READ)
    skew = skew_of(corner, E)
    where = (corner - skew).to(gl.pointer_type(WORD)) + (p * a.column + q)
    low, high = None, None
    if AT_EDGE:  # a word is read only if it holds an element, and so lies in mapped memory
        present = (column + E * p >= 0) & (column + E * p < a.columns)
        low, high = present & (E * q - skew < rows_left), present & (E * q + E - skew < rows_left)
    words = gl.load(where, low)
    if E > 1:
        words = shifted(words, gl.load(where + 1, high), skew * (32 // E))
    return words


@gluon.jit
def move_tile(
    a: View,
    c: View,
    a_corner: gl.tensor,
    c_corner: gl.tensor,
    rows_left: gl.tensor,
    column: gl.tensor,
    CONJ: gl.constexpr,
    WORD: gl.constexpr,
    E: gl.constexpr,
    OVERLAP: gl.constexpr,
    SHAPE: gl.tuple,
    READ: gl.constexpr,
    WRITE: gl.constexpr,
    AT_EDGE: gl.constexpr,
) -> None:
    piles: gl.tuple = ()
    for r in gl.static_range(E):
        corner = a_corner + r * a.column
        piles += (read_pile(a, corner, rows_left, column + r, WORD, E, SHAPE, READ, AT_EDGE),)
    piles = turned(piles)

    q, p = indices(SHAPE[0], 0, WRITE), indices(SHAPE[1], 1, WRITE)
    for r in gl.static_range(E):
        corner = c_corner + r * c.row
        skew = skew_of(corner, E)
        words = gl.convert_layout(piles[r], WRITE)
        if E > 1:
            before = gl.gather(words, gl.maximum(p - 1, 0) + 0 * q, 1)
            words = shifted(before, words, 32 - skew * (32 // E))
        if CONJ:
            words = conjugated(words, p >= 0)
        start = (corner - skew).to(gl.pointer_type(WORD))
        place = p + (skew_of(start, OVERLAP) + q * c.row & OVERLAP - 1)  # from a sector's start
        ours = (place - OVERLAP).to(gl.uint32) < SHAPE[1] - OVERLAP
        where = start + q * c.row + p
        if AT_EDGE:  # a word may hang over a row's end, so elements go one by one
            for t in gl.static_range(E):
                columns = column - skew + E * p + t
                inside = (columns >= 0) & (columns < c.columns) & (r + E * q < rows_left)
                element = (words >> t * (32 // E)).to(corner.dtype.element_ty)
                gl.store(where.to(corner.dtype) + t, element, ours & inside)
        else:
            gl.store(where, words, ours)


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
    ROWS: gl.constexpr = E * SHAPE[0]
    index, row, column = locate_tile(gl.program_id(0), tiled, ROWS, E * (SHAPE[1] - OVERLAP), BAND)
    column -= E * OVERLAP
    a_corner = addresses(matrix_start(a, batch, index), a, row, column)
    c_corner = addresses(matrix_start(c, batch, index), c, row, column)
    left = c.rows - row
    at_edge = (left < ROWS + E) | (column < 0) | (column + E * SHAPE[1] > c.columns)
    for AT_EDGE in gl.static_range(2):  # most tiles need no masks, which would double their work
        if at_edge.to(gl.int32) == AT_EDGE:
            move_tile(
                a,
                c,
                a_corner,
                c_corner,
                left,
                column,
                CONJ,
                WORD,
                E,
                OVERLAP,
                SHAPE,
                READ,
                WRITE,
                AT_EDGE,
            )


def launches(tile: tuple[int, ...], p: Copy, scratch: Scratch) -> list[Launch]:
    *shape, warps, registers = tile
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
        registers=registers,
        WORD=element_type(word),
        E=each,
        OVERLAP=overlap,
        SHAPE=tuple(shape),
        READ=blocked(shape, (1, 1), (0, 1), warps),
        WRITE=gl.BlockedLayout([1, 1], [1, LANES], [warps, 1], [1, 0]),  # a warp has whole rows
    )
    return [launch]


def routes(p: Copy, gpu: Gpu) -> Iterator[Route]:
    size = p.c.dtype.itemsize
    short_strides = max(abs(p.a.column), abs(p.c.row)) < 1 << 23  # offsets in a tile take 32 bits
    if size in TILES and p.a.row == p.c.column == 1 and short_strides:
        tile = TILES[size]
        (launch,) = launches(tile, p, Scratch())
        filled = (
            p.matrices * p.m * p.n / (launch.programs * tile[0] * tile[1] * max(4 // size, 1) ** 2)
        )
        seconds = memory_seconds(p, gpu) / min(0.9 if size >= 4 else 0.8, 1.1 * filled)
        if size < 4:  # tiles at an edge store their elements one by one
            seconds *= 1 + min(1, 4 // size * (tile[0] / p.m + tile[1] / p.n / 2))
        yield Route(1.2 * LAUNCH_SECONDS + seconds, partial(launches, tile))
