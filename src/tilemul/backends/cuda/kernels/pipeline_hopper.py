"""The product of packed planes on Hopper's tensor cores, in Gluon. pipeline.py has the arithmetic.

ring.py has the roles. A multiplier adds a block of `high high` to its total while the cross
products run.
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
from .layouts import indices
from .pairs import locate_own, team_and_tiles
from .pipeline import SHORT_SPAN, store_tile
from .ring import (
    ALONG_ROWS,
    SHARE,
    advance,
    claim,
    load_b,
    load_tile,
    make_ring,
    play_roles,
    release_previous,
    sum_stages,
)
from .slices import BLOCK, LOW_SCALE, PEAKED, Packed, note, width
from .tiles import Factors, View, batch_offset, factors_of, is_wide, view

RING_BYTES = 224 << 10


class Work(NamedTuple):
    batch: Any
    tiles: Any
    blocks: Any  # along the sum
    bias: Any
    bias_row: Any
    bias_column: Any
    slices: Any
    multipliers: Any
    team: Any
    aligned: Any  # the rows of the result


@gluon.jit
def fetch(work: Work, a: Packed, b: Packed, c: View, ring: gl.tuple, maps: gl.tuple) -> None:
    a_tiles, b_tiles = ring[0], ring[1]
    COLUMNS: gl.constexpr = b_tiles.shape[1]
    stage, lap = 0, 0
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        index, row, column = locate_own(tile, c, SHARE * work.multipliers, COLUMNS, work.team)
        # Past the edge come another matrix's lines, or zeros. Their results are dropped.
        a_line = (batch_offset(index, work.batch, a.batch) + row).to(gl.int32)
        b_line = (batch_offset(index, work.batch, b.batch) + column).to(gl.int32)
        for block in range(work.blocks):
            arrived = claim(ring, stage, lap, maps)
            for part in gl.static_range(work.slices):
                plane, k = stage * work.slices + part, (block * work.slices + part) * BLOCK
                load_b(maps, [b_line, k], arrived, ring, plane, work.team)
                for who in gl.static_range(work.multipliers):
                    target = a_tiles.index(plane * work.multipliers + who)
                    load_tile(maps[0], [a_line + who * SHARE, k], arrived, target)
            stage, lap = advance(ring, stage, lap)


@gluon.jit
def add_now(x: gl.tensor, y: gl.tensor) -> gl.tensor:
    """Left free, the compiler puts this off past the next product, and runs out of registers."""
    return gl.inline_asm_elementwise("add.f32 $0, $1, $2;", "=f,f,f", [x, y], gl.float32, False, 1)


@gluon.jit
def sum_blocks(
    work: Work,
    ring: gl.tuple,
    stage: gl.tensor,
    lap: gl.tensor,
    WHO: gl.constexpr,
    SPAN: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """One tile's scaled sums, and the place in the ring after them."""
    a_tiles, b_tiles, full, free = ring
    COLUMNS: gl.constexpr = b_tiles.shape[1]
    total = gl.zeros((SHARE, COLUMNS), gl.float32, LAYOUT)
    leading = gl.zeros(total.shape, gl.float32, LAYOUT)
    running = warpgroup_mma_init(gl.zeros(total.shape, gl.float32, LAYOUT))
    gl.assume(work.blocks > 0)  # given a path round the loop, ptxas runs the products one by one
    for block in range(work.blocks):
        mbarrier.wait(full.index(stage), lap)
        plane = stage * work.slices
        a_highs = a_tiles.index(plane * work.multipliers + WHO)
        b_highs = b_tiles.index(plane).permute((1, 0))
        a_lows = a_tiles.index((plane + 1) * work.multipliers + WHO)
        b_lows = b_tiles.index(plane + 1).permute((1, 0))
        for k in gl.static_range(0, BLOCK, SPAN):
            a_high, b_high = a_highs.slice(k, SPAN, 1), b_highs.slice(k, SPAN, 0)
            issued = warpgroup_mma(a_high, b_high, leading, use_acc=False, is_async=True)
            running = warpgroup_mma(a_lows.slice(k, SPAN, 1), b_high, running, is_async=True)
            running = warpgroup_mma(a_high, b_lows.slice(k, SPAN, 0), running, is_async=True)
            leading = warpgroup_mma_wait(2, deps=[issued])
            if k == 0:
                release_previous(free, stage, block > 0)
            total = add_now(total, leading)
        stage, lap = advance(ring, stage, lap)
    inner = warpgroup_mma_wait(0, deps=[running])
    release_previous(free, stage, True)
    return total + inner * (1 / LOW_SCALE), stage, lap


@gluon.jit
def peaked_lines(
    work: Work, a: Packed, b: Packed, c: View, tile: gl.tensor, WHO: gl.constexpr
) -> gl.tensor:
    """The PEAKED notes of a multiplier's rows and columns, spread over its threads."""
    index, row, column = locate_own(tile, c, SHARE * work.multipliers, 2 * SHARE, work.team)
    threads = gl.arange(0, 2 * SHARE, gl.BlockedLayout([1], [32], [4], [0]))
    rows, columns = row + WHO * SHARE + threads % SHARE, column + threads
    a_lines = batch_offset(index, work.batch, a.batch) + rows
    b_lines = batch_offset(index, work.batch, b.batch) + columns
    found = gl.load(note(a, PEAKED, a_lines), (tile < work.tiles) & (rows < c.rows), 0)
    return found | gl.load(note(b, PEAKED, b_lines), (tile < work.tiles) & (columns < c.columns), 0)


@gluon.jit
def multiply(work: Work, a: Packed, b: Packed, c: View, ring: gl.tuple, WHO: gl.constexpr) -> None:
    COLUMNS: gl.constexpr = ring[1].shape[1]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, COLUMNS, 16])
    stage, lap = 0, 0
    peaked = peaked_lines(work, a, b, c, gl.program_id(0), WHO)
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        if work.slices == 1:
            total = gl.zeros((SHARE, COLUMNS), gl.float32, LAYOUT)
            total, stage, lap = sum_stages(total, work.blocks, ring, stage, lap, WHO)
        else:
            careful = gl.max(peaked) > 0  # the short span costs 8%, so only those who need it pay
            peaked = peaked_lines(work, a, b, c, tile + gl.num_programs(0), WHO)
            if careful:
                total, stage, lap = sum_blocks(work, ring, stage, lap, WHO, SHORT_SPAN, LAYOUT)
            else:
                total, stage, lap = sum_blocks(work, ring, stage, lap, WHO, BLOCK, LAYOUT)

        index, row, column = locate_own(tile, c, SHARE * work.multipliers, COLUMNS, work.team)
        # As the tensor cores leave them, unaligned results would be stored in half sectors.
        STORED: gl.constexpr = LAYOUT if work.aligned else ALONG_ROWS
        rows = row + WHO * SHARE + indices(SHARE, 0, STORED)
        columns = column + indices(COLUMNS, 1, STORED)
        total = gl.convert_layout(total, STORED)
        factors = Factors(None, None, work.bias, work.bias_row, work.bias_column)
        store_tile(total, a, b, c, work.batch, index, rows, columns, factors)


@gluon.jit
def multiply_planes_hopper(
    work: Work,
    a: Packed,
    b: Packed,
    c: View,
    a_map: tma.tensor_descriptor,
    b_map: tma.tensor_descriptor,
    STAGES: gl.constexpr,
) -> None:
    ring = make_ring((a_map, b_map), STAGES, work.slices, work.multipliers, work.team)
    play_roles(multiply, fetch, work, a, b, c, ring, (a_map, b_map))


def launch(
    p: Product, a: Packed, b: Packed, slices: int, rows: int, columns: int, processors: int
) -> Launch:
    team, tiles = team_and_tiles(p, rows, columns, processors)
    line = width(p, slices)
    work = Work(
        p.batch,
        tiles,
        line // slices // BLOCK.value,
        *factors_of(p)[2:],
        gl.constexpr(slices),
        gl.constexpr(rows // SHARE.value),
        gl.constexpr(team),
        # One slice leaves no room to turn tiles.
        gl.constexpr(slices == 1 or is_wide(view(p.c, p.m, p.n))),
    )
    return Launch.of(
        multiply_planes_hopper,
        min(tiles, processors),
        work=work,
        a=a,
        b=b,
        c=view(p.c, p.m, p.n),
        a_map=TileMap(a.planes, (a.lines, line), line, (SHARE.value, BLOCK.value)),
        b_map=TileMap(b.planes, (b.lines, line), line, (columns, BLOCK.value)),
        STAGES=RING_BYTES // ((rows + columns) * slices * 128),
    )
