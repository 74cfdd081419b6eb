"""The product of packed planes on Hopper's tensor cores, in Gluon. pipeline.py has the arithmetic.

One program stays on each multiprocessor and takes tile after tile. Its warps have roles:

    fetcher (1 warp)  --TMA-->  ring of stages in shared memory  -->  multipliers (4 warps each)
                      <-- free --                               -- full -->

Each multiplier owns 64 rows of the tile. It adds a block of `high high` to its total while the
cross products run, and it stores its rows while the other multiplier has the tensor cores.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from ....problem import Product
from ..launch import Launch, TileMap
from .layouts import wait_for_warps
from .pack import BLOCK, LOW_SCALE, Packed, width
from .pipeline import store_tile
from .tiles import View, batch_offset, count_tiles, locate_tile, view

# Triton renamed this after 3.6.
load_tile = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared

SHARE = gl.constexpr(64)  # rows for each multiplier
RING_BYTES = 224 << 10


class Work(NamedTuple):
    a: Any
    b: Any
    batch: Any
    tiles: Any
    blocks: Any  # along the sum
    slices: Any
    multipliers: Any


@gluon.jit
def fetch(
    work: Work, c: View, ring: gl.tuple, a_map: tma.tensor_descriptor, b_map: tma.tensor_descriptor
) -> None:
    a_tiles, b_tiles, full, free = ring
    STAGES: gl.constexpr = full.shape[0]
    COLUMNS: gl.constexpr = b_tiles.shape[1]
    STAGE_BYTES: gl.constexpr = work.slices * (
        work.multipliers * a_map.block_type.nbytes + b_map.block_type.nbytes
    )
    stage, lap = 0, 0
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        index, row, column = locate_tile(tile, c, SHARE * work.multipliers, COLUMNS)
        # Past the edge come another matrix's lines, or zeros. Their results are dropped.
        a_line = (batch_offset(index, work.batch, work.a.batch) + row).to(gl.int32)
        b_line = (batch_offset(index, work.batch, work.b.batch) + column).to(gl.int32)
        for block in range(work.blocks):
            mbarrier.wait(free.index(stage), lap ^ 1)
            arrived = full.index(stage)
            mbarrier.expect(arrived, STAGE_BYTES)
            for part in gl.static_range(work.slices):
                plane, k = stage * work.slices + part, (block * work.slices + part) * BLOCK
                load_tile(b_map, [b_line, k], arrived, b_tiles.index(plane))
                for who in gl.static_range(work.multipliers):
                    target = a_tiles.index(plane * work.multipliers + who)
                    load_tile(a_map, [a_line + who * SHARE, k], arrived, target)
            stage, lap = advance(stage, lap, STAGES)


@gluon.jit
def advance(stage: gl.tensor, lap: gl.tensor, STAGES: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, lap ^ 1, lap)


@gluon.jit
def release_previous(free: gl.shared_memory_descriptor, stage: gl.tensor, held: gl.tensor) -> None:
    wait_for_warps()  # one thread arrives for all
    mbarrier.arrive(free.index(gl.where(stage == 0, free.shape[0], stage) - 1), pred=held)


@gluon.jit
def multiply(work: Work, c: View, ring: gl.tuple, WHO: gl.constexpr) -> None:
    a_tiles, b_tiles, full, free = ring
    STAGES: gl.constexpr = full.shape[0]
    COLUMNS: gl.constexpr = b_tiles.shape[1]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, COLUMNS, 16])
    stage, lap = 0, 0
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        total = gl.zeros((SHARE, COLUMNS), gl.float32, LAYOUT)
        leading = gl.zeros((SHARE, COLUMNS), gl.float32, LAYOUT)
        running = warpgroup_mma_init(gl.zeros((SHARE, COLUMNS), gl.float32, LAYOUT))
        for block in range(work.blocks):
            mbarrier.wait(full.index(stage), lap)
            plane = stage * work.slices
            a_high = a_tiles.index(plane * work.multipliers + WHO)
            b_high = b_tiles.index(plane).permute((1, 0))
            if work.slices == 1:
                running = warpgroup_mma(a_high, b_high, running, is_async=True)
                warpgroup_mma_wait(1, deps=[running])
                release_previous(free, stage, block > 0)
            else:
                a_low = a_tiles.index((plane + 1) * work.multipliers + WHO)
                b_low = b_tiles.index(plane + 1).permute((1, 0))
                issued = warpgroup_mma(a_high, b_high, leading, use_acc=False, is_async=True)
                running = warpgroup_mma(a_low, b_high, running, is_async=True)
                running = warpgroup_mma(a_high, b_low, running, is_async=True)
                leading = warpgroup_mma_wait(2, deps=[issued])
                release_previous(free, stage, block > 0)
                total += leading
            stage, lap = advance(stage, lap, STAGES)
        inner = warpgroup_mma_wait(0, deps=[running])
        release_previous(free, stage, True)
        total = inner if work.slices == 1 else total + inner * (1 / LOW_SCALE)

        index, row, column = locate_tile(tile, c, SHARE * work.multipliers, COLUMNS)
        rows = row + WHO * SHARE + gl.arange(0, SHARE, gl.SliceLayout(1, LAYOUT))[:, None]
        columns = column + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]
        store_tile(total, work.a, work.b, c, work.batch, index, rows, columns)


@gluon.jit
def multiply_planes_hopper(
    work: Work,
    c: View,
    a_map: tma.tensor_descriptor,
    b_map: tma.tensor_descriptor,
    STAGES: gl.constexpr,
) -> None:
    PLANES: gl.constexpr = STAGES * work.slices
    a_tiles = gl.allocate_shared_memory(
        a_map.dtype, [PLANES * work.multipliers, SHARE, a_map.block_shape[1]], a_map.layout
    )
    b_tiles = gl.allocate_shared_memory(
        b_map.dtype, [PLANES, b_map.block_shape[0], b_map.block_shape[1]], b_map.layout
    )
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(free.index(stage), count=work.multipliers)
    ring = (a_tiles, b_tiles, full, free)
    if work.multipliers == 1:
        gl.warp_specialize(
            [(multiply, (work, c, ring, 0)), (fetch, (work, c, ring, a_map, b_map))], [1], [40]
        )
    else:
        gl.warp_specialize(
            [
                (multiply, (work, c, ring, 0)),
                (multiply, (work, c, ring, 1)),
                (fetch, (work, c, ring, a_map, b_map)),
            ],
            [4, 1],
            [232, 40],
        )


def launch(
    p: Product, a: Packed, b: Packed, slices: int, rows: int, columns: int, processors: int
) -> Launch:
    tiles = count_tiles(p, rows, columns)
    line = width(p, slices)
    work = Work(
        a,
        b,
        p.batch,
        tiles,
        line // slices // BLOCK.value,
        gl.constexpr(slices),
        gl.constexpr(rows // SHARE.value),
    )
    return Launch.of(
        multiply_planes_hopper,
        min(tiles, processors),
        work=work,
        c=view(p.c, p.m, p.n),
        a_map=TileMap(a.planes, (a.lines, line), (SHARE.value, BLOCK.value)),
        b_map=TileMap(b.planes, (b.lines, line), (columns, BLOCK.value)),
        STAGES=RING_BYTES // ((rows + columns) * slices * 128),
    )
