"""Routes through the register-tiled kernels: each tile, either way round, with or without skews."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from ...dtypes import real_type
from ...layout import ALIGNMENT, DType
from ...problem import Product
from . import fma_tiles
from .gpu import Gpu
from .kernels import fma, fma_complex
from .kernels.costs import Pace, tiled_routes
from .kernels.fma import Access, Form, Tile
from .kernels.layouts import LANES
from .kernels.skews import can_align
from .kernels.tiles import accumulator, longest_sum
from .kernels.words import LINE
from .launch import Route

_WARP_CYCLES = 76  # to set up a program
_MOST_BYTE_TERMS = (1 << 17) - 1  # the tensor cores' sums of more could saturate
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def takes_halves(p: Product) -> bool:
    """Whether tensor cores may multiply the operands as they are. Only a result of a half type
    hides what they cut off."""
    if p.a.dtype != p.b.dtype or p.a.dtype.name not in ("float16", "bfloat16"):
        return False
    at_once = min(p.k, longest_sum(p.a.dtype))
    is_coarse = p.c.dtype.itemsize == 2 and at_once <= longest_sum(p.c.dtype)
    hidden = p.precision == "tf32" or (p.precision == "auto" and is_coarse)
    return hidden and p.sum_dtype == "float32" and not p.batch_invariant


def _takes_bytes(p: Product) -> bool:
    """Tensor cores take a byte to have a sign, which matters unless the sum wraps in one."""
    names = {"bool", "int8", "uint8"} - ({"uint8"} if p.sum_dtype.itemsize > 1 else set())
    fits = accumulator(p) == "int32" and p.k <= _MOST_BYTE_TERMS
    return fits and {p.a.dtype.name, p.b.dtype.name} <= names


def _suits_float64(p: Product, gpu: Gpu) -> bool:
    """Whether float32 may be multiplied as float64, for the tensor cores that take that."""
    is_single = real_type(p.a.dtype) == real_type(p.b.dtype) == _FLOAT32
    return is_single and gpu.arch == 90 and p.precision != "ieee" and not p.batch_invariant


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if p.sum_dtype == _FLOAT32 and not takes_halves(p):
        # Whatever their shape, tiles like these add one term after another.
        in_order = tuple(x for x in fma_tiles.FLOAT32 if x.step == 16 and not x.by_slab)
        yield from _routes(p, gpu, in_order if p.batch_invariant else fma_tiles.FLOAT32, _FLOAT32)
    if p.sum_dtype == _FLOAT64 or (p.sum_dtype == _FLOAT32 and _suits_float64(p, gpu)):
        tiles = fma_tiles.FLOAT64[-1:] if p.batch_invariant else fma_tiles.FLOAT64
        yield from _routes(p, gpu, tiles, _FLOAT64)


def tensor_routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if takes_halves(p):
        yield from _routes(p, gpu, fma_tiles.HALF, p.a.dtype)
    elif _takes_bytes(p):
        yield from _routes(p, gpu, fma_tiles.BYTE, np.dtype(np.int8))


def complex_routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if not (p.a.dtype == p.b.dtype == p.c.dtype == p.sum_dtype and p.c.dtype.kind == "c"):
        return
    if p.c.dtype == "complex64" and not _suits_float64(p, gpu):
        return
    for is_transposed, q in _ways(p):
        speed = _speed(_FLOAT64, q, gpu)
        if q.c.dtype == "complex128" and 0 < abs(q.b.column) < abs(q.b.row):
            speed /= 2.3  # a warp's reads of shared memory fall on few banks
        for tile in _fitting(fma_tiles.COMPLEX, q):
            form = Form(tile, _FLOAT64, is_transposed)
            arithmetic, fixed_cycles = tile.pace.arithmetic * speed, _WARP_CYCLES * tile.warps
            pace = tile.pace._replace(arithmetic=arithmetic, fixed_cycles=fixed_cycles)
            yield from tiled_routes(q, gpu, partial(fma_complex.launches, form), tile[:3], pace)


def _ways(p: Product) -> list[tuple[bool, Product]]:
    """Most tiles are tall, and only a's loads can be aligned."""
    return [(False, p), (True, p.T)] if p.n > p.m and not p.batch_invariant else [(False, p)]


def _fitting(tiles: tuple[Tile, ...], p: Product) -> list[Tile]:
    """To save planning time, those that would lie mostly outside the result are left out."""
    outside = [max(x.rows / p.m, 1) * max(x.columns / p.n, 1) for x in tiles]
    return [x for x, own in zip(tiles, outside, strict=True) if own <= 4 * min(outside)]


def _speed(term: DType, p: Product, gpu: Gpu) -> float:
    """What a tile's arithmetic is multiplied by."""
    if term != _FLOAT64:
        return 1 if term == _FLOAT32 else gpu.tensor_rate / gpu.fma_rate / 16
    speed = 1 if real_type(p.sum_dtype) == _FLOAT64 else 1 / gpu.float64_slowdown
    return speed if gpu.arch in (80, 90) else speed / 2


def _routes(p: Product, gpu: Gpu, tiles: tuple[Tile, ...], term: DType) -> Iterator[Route]:
    for is_transposed, q in _ways(p):
        speed = _speed(term, q, gpu)
        for a_bytes, aligns_c in _skews(q, term):
            accesses = fma.accesses(q, bool(a_bytes), aligns_c)
            for tile in _fitting(tiles, q):
                a_aligning = min(tile.step, a_bytes // term.itemsize)
                form = Form(tile, term, is_transposed, a_aligning, aligns_c)
                if pace := _pace(form, accesses, speed, q):
                    count = q.matrices * fma.grid_for(form, q).tiles(tile.rows, tile.columns)
                    launches = partial(fma.launches, form)
                    yield from tiled_routes(q, gpu, launches, tile[:3], pace, count)


def _skews(p: Product, term: DType) -> Iterator[tuple[int, bool]]:
    """The bytes to which a's loads are aligned, and whether c's stores are. Wider types than halves
    gain nothing from the first."""
    a_bytes, aligns_c = [0], [False]
    is_narrow = term.itemsize <= 2 and fma.accesses(p, False, False)[0].size < ALIGNMENT
    if is_narrow and min(p.m, p.k) >= 128 and can_align(p.a, p.m, p.k):
        a_bytes += (ALIGNMENT, LINE)
    if 4 * p.result_bytes > p.moved_bytes and min(p.m, p.n) >= 64 and can_align(p.c, p.m, p.n):
        aligns_c.append(True)
    return product(a_bytes, aligns_c)


def _pace(form: Form, accesses: tuple[Access, ...], speed: float, p: Product) -> Pace | None:
    (a, b, c), tile = accesses, form.tile
    # A step's narrow loads, those of them that run across k, and the bytes that it must transpose.
    narrow = across = turned = 0.0
    for lines, x in ((tile.rows, a), (tile.columns, b)):
        loads = lines * tile.step / x.width / LANES * (x.size < ALIGNMENT)
        narrow += loads
        across += loads * (not x.view.row_major.value)
        turned += lines * tile.step * (form.term.itemsize == 1 and not x.view.row_major.value)
    if narrow > 96 * tile.warps:
        return None  # an address for each load would not fit the registers
    if narrow + across > 96 * tile.warps:
        narrow *= 4  # some addresses spill
    arithmetic, memory, resident, step_seconds = tile.pace[:4]
    if form.term == _FLOAT32 and b.view.row_major.value:
        arithmetic /= 1 + 0.14 * tile.step  # a warp's reads of shared memory fall on one bank
    if min(a.size, b.size) < 4 and tile.stages > 1:
        step_seconds += 0.58e-6  # they cannot run ahead
    if form.aligns_c:
        step_seconds += 0.33e-6
    if form.a_aligning * form.term.itemsize == ALIGNMENT:
        memory *= 0.89  # steps straddle cache lines
    at_ends = form.aligns_c * min(1, 2 * tile.columns / p.n)
    storing = (5.7 / c.width + 1.1 * at_ends) * tile.rows * tile.columns / LANES
    return Pace(
        arithmetic * speed,
        memory,
        resident / (1 + 0.024 * narrow / tile.warps),
        step_seconds,
        2.2 * narrow + 0.065 * turned,
        _WARP_CYCLES * tile.warps + storing,
    )
