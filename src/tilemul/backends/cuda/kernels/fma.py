"""The register-tiled product: plain multiply-adds, for every real type and any strides.

A program owns one tile of the result, and each thread a block of it in registers. Slabs of a and b
pass through shared memory, loaded a few steps ahead.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from ....layout import ceil_div
from ....problem import Product
from ..gpu import Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch, element_type
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    addresses,
    count_tiles,
    depth_of,
    factors_of,
    input_views,
    locate_tile,
    matrix_start,
    segment_counts,
    segments_of,
    view,
    write_result,
)


@triton.jit
def tile_product(
    a: View,
    b: View,
    a_start: tl.tensor,
    b_start: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    SUM: tl.constexpr,
    STEP: tl.constexpr,
    BY_SLAB: tl.constexpr,
) -> tl.tensor:
    """The sums for these rows and columns. `b` is transposed, like `a` with k along its rows."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), SUM)
    k = tl.arange(0, STEP)
    a_at = addresses(a_start, a, rows[:, None], k[None, :])
    b_at = addresses(b_start, b, columns[None, :], k[:, None])
    for done in range(0, depth, STEP):
        left = tl.load(a_at, (rows < a.rows)[:, None] & (k < depth - done)[None, :], 0).to(SUM)
        right = tl.load(b_at, (k < depth - done)[:, None] & (columns < b.rows)[None, :], 0).to(SUM)
        if STEP == 1:
            total += left * right
        elif BY_SLAB:
            # Summing each slab apart cuts the error. Written as `+`, Triton would undo it.
            total = tl.fma(tl.dot(left, right, input_precision="ieee"), 1.0, total)
        else:
            total = tl.dot(left, right, total, input_precision="ieee", out_dtype=SUM)
        a_at += tl.full((), STEP, tl.int64) * a.column
        b_at += tl.full((), STEP, tl.int64) * b.column
    return total


@triton.jit
def fma_product(
    a: View,
    b: View,
    c: View,
    batch: tl.tuple,
    segments: Segments,
    factors: Factors,
    SUM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    BY_SLAB: tl.constexpr,
) -> None:
    index, row, column = locate_tile(tl.program_id(0), c, ROWS, COLUMNS)
    rows = row + tl.arange(0, ROWS)
    columns = column + tl.arange(0, COLUMNS)
    a_start, b_start = matrix_start(a, batch, index), matrix_start(b, batch, index)
    depth = depth_of(a, segments, index)
    total = tile_product(a, b, a_start, b_start, rows, columns, depth, SUM, STEP, BY_SLAB)
    where = addresses(matrix_start(c, batch, index), c, rows[:, None], columns[None, :])
    write_result(where, total, (rows < c.rows)[:, None] & (columns < c.columns)[None, :], factors)


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int
    by_slab: bool
    efficiency: float  # the measured share of the multiply-add rate, with the GPU full


FLOAT32_TILES = (
    Tile(16, 16, 32, 2, 3, True, 0.15),
    Tile(32, 64, 32, 4, 3, True, 0.4),
    Tile(64, 64, 32, 4, 3, True, 0.5),
    Tile(128, 128, 16, 8, 3, False, 0.6),
)
FLOAT64_TILES = (Tile(16, 16, 16, 1, 3, False, 0.1), Tile(64, 64, 16, 4, 3, False, 0.4))
# Triton's dot takes no integers, and no float64 that was widened from another type.
RANK_ONE_TILES = (Tile(16, 16, 1, 1, 1, False, 0.03), Tile(64, 64, 1, 4, 1, False, 0.1))


def launches(tile: Tile, p: Product, scratch: Scratch) -> list[Launch]:
    a, b = input_views(p)
    launch = Launch.of(
        fma_product,
        count_tiles(p, tile.rows, tile.columns),
        warps=tile.warps,
        stages=tile.stages,
        a=a,
        b=b,
        c=view(p.c, p.m, p.n),
        batch=p.batch,
        segments=segments_of(p),
        factors=factors_of(p),
        SUM=element_type(accumulator(p)),
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        STEP=tile.step,
        BY_SLAB=tile.by_slab,
    )
    return [launch]


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if p.c.dtype.kind == "c":
        return
    choices: tuple[Tile, ...] = RANK_ONE_TILES
    if p.sum_dtype == "float32":
        choices = FLOAT32_TILES
    elif p.a.dtype == p.b.dtype == "float64":
        choices = FLOAT64_TILES
    memory_seconds = (p.input_bytes + p.result_bytes) / gpu.bytes_per_second
    for tile in choices:
        tiles = count_tiles(p, tile.rows, tile.columns)
        for segments in segment_counts(p, tiles, gpu, shortest=256):
            turns = ceil_div(tiles * segments, gpu.processors)
            work = turns * tile.rows * tile.columns * (ceil_div(p.k, segments) + 2 * tile.step)
            seconds = LAUNCH_SECONDS + memory_seconds + work / (tile.efficiency * gpu.fma_rate)
            yield Route(seconds, partial(launches, tile), segments)
