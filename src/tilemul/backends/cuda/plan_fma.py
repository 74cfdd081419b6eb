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
from .kernels.costs import Pace, splits_sectors, tiled_routes
from .kernels.fma import Access, Form, Tile
from .kernels.layouts import LANES
from .kernels.skews import can_align
from .kernels.tiles import accumulator
from .launch import Route

_MOST_BYTE_TERMS = (1 << 17) - 1  # the tensor cores' sums of more could saturate
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def takes_halves(p: Product) -> bool:
    """Whether tensor cores may multiply the operands as they are. Only a result of a half type
    hides what they cut off."""
    halves = p.a.dtype == p.b.dtype and p.a.dtype.name in ("float16", "bfloat16")
    hidden = p.precision == "tf32" or (p.precision == "auto" and p.c.dtype.itemsize == 2)
    return halves and hidden and p.sum_dtype == "float32" and not p.batch_invariant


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
    tables = {_FLOAT32: fma_tiles.COMPLEX64} if p.c.dtype == "complex64" else {}
    if not tables or _suits_float64(p, gpu):
        tables[_FLOAT64] = fma_tiles.COMPLEX128
    for (term, tiles), (is_transposed, q) in product(tables.items(), _ways(p)):
        for tile in _fitting(tiles, q):
            form = Form(tile, term, is_transposed)
            pace = tile.pace._replace(arithmetic=tile.pace.arithmetic * _speed(term, q, gpu))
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
    if term.itemsize <= 2:
        return gpu.tensor_rate / gpu.fma_rate / 16
    return 1 if term == real_type(p.sum_dtype) else 0.9 / gpu.float64_slowdown


def _routes(p: Product, gpu: Gpu, tiles: tuple[Tile, ...], term: DType) -> Iterator[Route]:
    for is_transposed, q in _ways(p):
        plain = fma.accesses(q, False, False)[0]
        is_narrow = plain.width * q.a.dtype.itemsize < ALIGNMENT
        may_align_a = is_narrow and can_align(q.a, q.m, q.k) and not q.batch_invariant
        may_align_c = can_align(q.c, q.m, q.n) and 4 * q.result_bytes > q.moved_bytes
        for skews in product(
            range(1 + (may_align_a and min(q.k, q.m) >= 128)),
            range(1 + (may_align_c and min(q.n, q.m) >= 64)),
        ):
            accesses = fma.accesses(q, *map(bool, skews))
            for tile in _fitting(tiles, q):
                form = Form(tile, term, is_transposed, *map(bool, skews))
                if pace := _pace(form, accesses, q, gpu):
                    count = q.matrices * fma.grid_for(form, q).tiles(tile.rows, tile.columns)
                    launches = partial(fma.launches, form)
                    yield from tiled_routes(q, gpu, launches, tile[:3], pace, count)


def _pace(form: Form, accesses: tuple[Access, ...], p: Product, gpu: Gpu) -> Pace | None:
    (a, b, c), tile = accesses, form.tile
    loads = [(x.width, x.width * x.view.start.dtype.itemsize) for x in (a, b)]
    narrow = sum(
        lines * tile.step / width / LANES
        for lines, (width, size) in zip(tile[:2], loads, strict=True)
        if size < ALIGNMENT
    )
    if narrow > 96 * tile.warps:
        return None  # an address for each load would not fit the registers
    arithmetic, memory, resident, step_seconds = tile.pace[:4]
    if form.term == _FLOAT32 and b.view.row_major.value:
        arithmetic /= 1 + tile.step / 9  # a warp's reads of shared memory fall on one bank
    if min(size for _, size in loads) < 4 and tile.stages > 1:
        step_seconds += 0.7e-6 + 0.03e-6 * narrow / tile.warps  # they cannot run ahead
    if splits_sectors(p, tile.columns) and not form.aligns_c:
        memory /= 1 + p.result_bytes / p.moved_bytes  # the result takes twice as long
    fixed_cycles = 110 * tile.warps + 2.5 * tile.rows * tile.columns / c.width / LANES
    arithmetic *= _speed(form.term, p, gpu)
    return Pace(arithmetic, memory, resident, step_seconds, 3.4 * narrow, fixed_cycles)
