"""The register-tiled product, for any strides.

A program owns one tile of the result, and each thread a block of it in registers. Slabs of a and b
pass through shared memory, loaded a few steps ahead. float32 takes plain multiply-adds. The same
loop runs on the tensor cores for half types and bytes (the kernel "mma"), and for float64 where
they take it. Other operands are converted as they are loaded.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....layout import ALIGNMENT
from ....problem import Product
from ..gpu import Gpu
from ..launch import Launch, Route, Scratch, element_type
from .costs import Pace, splits_sectors, tiled_routes
from .layouts import LANES
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    along_memory,
    biased,
    count_tiles,
    depth_of,
    locate_tile,
    matrix_start,
    product_arguments,
    widest_view,
    write_result,
)


@triton.jit
def fma_product(
    a: View,
    b: View,
    c: View,
    batch: tl.tuple,
    segments: Segments,
    factors: Factors,
    SUM: tl.constexpr,
    TERM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    BY_SLAB: tl.constexpr,
) -> None:
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    rows = row + tl.arange(0, ROWS)[:, None]
    columns = column + tl.arange(0, COLUMNS)[None, :]
    depth = depth_of(a, segments, index)
    k = tl.arange(0, STEP)
    a_at = along_memory(matrix_start(a, batch, index), a, rows, k[None, :])
    b_at = along_memory(matrix_start(b, batch, index), b, columns, k[:, None])
    total = tl.zeros((ROWS, COLUMNS), SUM)
    for done in range(0, depth, STEP):
        left = tl.load(a_at, (rows < a.rows) & (k < depth - done)[None, :], 0).to(TERM)
        right = tl.load(b_at, (k < depth - done)[:, None] & (columns < b.rows), 0).to(TERM)
        if BY_SLAB:
            # Summing each slab apart cuts the error. Written as `+`, Triton would undo it.
            total = tl.fma(tl.dot(left, right, input_precision="ieee"), 1.0, total)
        else:
            total = tl.dot(left, right, total, input_precision="ieee", out_dtype=SUM)
        a_at += tl.full((), STEP, tl.int64) * a.column
        b_at += tl.full((), STEP, tl.int64) * b.column
    where = along_memory(matrix_start(c, batch, index), c, rows, columns)
    total = biased(total, c, rows, columns, factors)
    write_result(where, total, (rows < c.rows) & (columns < c.columns), factors)


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int
    by_slab: bool
    pace: Pace


FLOAT32_TILES = (
    Tile(16, 16, 16, 1, 1, False, Pace(0.43, 0.75, 32, 1e-6)),
    Tile(16, 16, 64, 4, 3, True, Pace(0.29, 0.6, 8, 0.4e-6)),
    Tile(8, 128, 32, 4, 4, False, Pace(0.39, 0.9, 4, 0.3e-6)),
    Tile(16, 128, 32, 4, 4, False, Pace(0.6, 0.85, 4, 0.3e-6)),
    Tile(32, 32, 16, 1, 3, False, Pace(0.6, 0.8, 12, 0.6e-6)),
    Tile(32, 32, 32, 1, 3, False, Pace(0.68, 0.82, 8, 1.2e-6)),
    Tile(32, 32, 32, 4, 4, True, Pace(0.53, 0.65, 8, 0.3e-6)),
    Tile(32, 64, 64, 4, 3, True, Pace(0.65, 0.6, 3, 0.7e-6)),
    Tile(64, 64, 32, 4, 3, True, Pace(0.72, 0.72, 3, 0.9e-6)),
    Tile(128, 256, 16, 8, 3, False, Pace(0.76, 0.5, 1, 3e-6)),
)
FLOAT64_TILES = (
    Tile(16, 16, 32, 2, 3, False, Pace(0.8, 0.75, 12, 0.4e-6)),
    Tile(128, 16, 16, 4, 1, False, Pace(1.2, 0.85, 6, 1e-6)),
    Tile(64, 8, 32, 4, 4, False, Pace(1.15, 0.88, 2, 0.2e-6)),
    Tile(16, 64, 32, 4, 4, False, Pace(1.4, 0.88, 2, 0.3e-6)),
    Tile(32, 32, 32, 4, 4, False, Pace(1.4, 0.85, 4, 0.3e-6)),
    Tile(64, 64, 16, 4, 3, False, Pace(2, 0.7, 3, 0.4e-6)),
)
HALF_TILES = (
    Tile(256, 16, 16, 4, 1, True, Pace(2, 0.8, 8, 1e-6)),
    Tile(64, 64, 16, 4, 4, True, Pace(4.7, 0.68, 6, 0.3e-6)),
    Tile(16, 8, 128, 1, 4, True, Pace(2, 0.8, 8, 0.3e-6)),
    Tile(16, 8, 256, 1, 4, True, Pace(2, 0.81, 4, 0.3e-6)),
    Tile(16, 64, 32, 4, 1, True, Pace(3, 0.68, 8, 1e-6)),
    Tile(16, 64, 64, 4, 4, True, Pace(3, 0.78, 4, 0.3e-6)),
    Tile(32, 32, 32, 1, 2, True, Pace(4.3, 0.85, 16, 0.8e-6)),
    Tile(32, 32, 128, 4, 4, True, Pace(4.4, 0.84, 2, 0.3e-6)),
    Tile(64, 64, 64, 4, 3, True, Pace(5.8, 0.8, 4, 0.4e-6)),
    Tile(128, 128, 64, 8, 3, True, Pace(7, 0.55, 1, 0.5e-6)),
)
BYTE_TILES = (
    Tile(64, 64, 32, 4, 1, False, Pace(7.5, 0.58, 8, 1.2e-6)),
    Tile(32, 128, 32, 4, 1, False, Pace(7.4, 0.64, 8, 1e-6)),
    Tile(16, 128, 64, 4, 3, False, Pace(6, 0.7, 4, 0.4e-6)),
    Tile(64, 16, 128, 4, 3, False, Pace(6, 0.7, 4, 0.4e-6)),
    Tile(32, 32, 128, 4, 3, False, Pace(7, 0.68, 4, 0.7e-6)),
)
_MOST_BYTE_TERMS = (1 << 17) - 1  # the tensor cores' sums of more could saturate


def _views(p: Product) -> tuple[tuple[View, int], ...]:
    whole = p.whole_k or p.k
    return widest_view(p.a, p.m, whole), widest_view(p.b.T, p.n, whole), widest_view(p.c, p.m, p.n)


def launches(tile: Tile, p: Product, scratch: Scratch) -> list[Launch]:
    (a, _), (b, _), (c, _) = _views(p)
    term = p.a.dtype if tile in HALF_TILES else p.sum_dtype
    arguments: dict[str, Any] = {**product_arguments(p), "a": a, "b": b, "c": c}
    launch = Launch.of(
        fma_product,
        count_tiles(p, tile.rows, tile.columns),
        warps=tile.warps,
        stages=tile.stages,
        **arguments,
        TERM=tl.int8 if tile in BYTE_TILES else element_type(term),
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        STEP=tile.step,
        BY_SLAB=tile.by_slab,
    )
    return [launch]


def _routes(p: Product, gpu: Gpu, tiles: tuple[Tile, ...], speed: float = 1) -> Iterator[Route]:
    (_, a_width), (b, b_width), (_, c_width) = _views(p)
    loads = [(width, width * x.dtype.itemsize) for width, x in ((a_width, p.a), (b_width, p.b))]
    for tile in tiles:
        narrow = [
            lines * tile.step / width / LANES
            for lines, (width, size) in zip(tile[:2], loads, strict=True)
            if size < ALIGNMENT
        ]
        if sum(narrow) > 96 * tile.warps:
            continue  # an address for each load would not fit the registers
        arithmetic, memory, resident, step_seconds = tile.pace[:4]
        if tile in FLOAT32_TILES and b.row_major.value:
            arithmetic /= 1 + tile.step / 9  # a warp's reads of shared memory fall on one bank
        if min(size for _, size in loads) < 4 and tile.stages > 1:
            step_seconds += 0.7e-6 + 0.03e-6 * sum(narrow) / tile.warps  # they cannot run ahead
        if tile in FLOAT32_TILES and splits_sectors(p, tile.columns):
            memory /= 1 + p.result_bytes / p.moved_bytes  # the result takes twice as long
        fixed_cycles = 110 * tile.warps + 2.5 * tile.rows * tile.columns / c_width / LANES
        pace = Pace(
            arithmetic * speed, memory, resident, step_seconds, 3.4 * sum(narrow), fixed_cycles
        )
        yield from tiled_routes(p, gpu, partial(launches, tile), tile[:3], pace)


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if p.sum_dtype == "float32" and not takes_halves(p):
        # Whatever their shape, tiles like these add one term after another.
        in_order = tuple(x for x in FLOAT32_TILES if x.step == 16 and not x.by_slab)
        yield from _routes(p, gpu, in_order if p.batch_invariant else FLOAT32_TILES)
    elif p.sum_dtype == "float64":
        yield from _routes(p, gpu, FLOAT64_TILES[-1:] if p.batch_invariant else FLOAT64_TILES)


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


def tensor_routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    tiles = HALF_TILES if takes_halves(p) else BYTE_TILES if _takes_bytes(p) else ()
    yield from _routes(p, gpu, tiles, gpu.tensor_rate / gpu.fma_rate / 16)
