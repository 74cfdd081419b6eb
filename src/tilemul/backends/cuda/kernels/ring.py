"""The machinery of a product on Hopper's tensor cores.

One program stays on each multiprocessor and takes tile after tile. Its warps have roles:

    fetcher (1 warp)  --TMA-->  ring of stages in shared memory  -->  multipliers (4 warps each)
                      <-- free --                               -- full -->

Each multiplier owns 64 rows of the tile, and stores them while the other has the tensor cores.
A place in the ring is a stage, and the parity of the lap. pairs.py has teams of two programs.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from .layouts import wait_for_warps
from .pairs import FOR_BOTH, FOR_ONE, mark
from .tiles import View

# Triton renamed this after 3.6.
load_tile = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared

SHARE = gl.constexpr(64)  # rows for each multiplier
ALONG_ROWS = gl.constexpr(gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))  # for unaligned stores


@gluon.jit
def make_ring(
    maps: gl.tuple,
    STAGES: gl.constexpr,
    SLICES: gl.constexpr,
    MULTIPLIERS: gl.constexpr,
    TEAM: gl.constexpr,
) -> tuple[Any, ...]:
    """For each slice, a stage holds a tile of b and each multiplier's tile of a."""
    a_map, b_map = maps
    PLANES: gl.constexpr = STAGES * SLICES
    a_tiles = gl.allocate_shared_memory(
        a_map.dtype,
        [PLANES * MULTIPLIERS, a_map.block_shape[0], a_map.block_shape[1]],
        a_map.layout,
    )
    b_tiles = gl.allocate_shared_memory(
        b_map.dtype, [PLANES, b_map.block_shape[0], b_map.block_shape[1]], b_map.layout
    )
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(free.index(stage), count=MULTIPLIERS * TEAM)
    return a_tiles, b_tiles, full, free


@gluon.jit
def play(
    ROLE: gl.constexpr,
    work: gl.tuple,
    a: gl.tuple,
    b: gl.tuple,
    c: View,
    ring: gl.tuple,
    own: gl.tuple,
) -> None:
    """In Triton 3.6, a function that came as an argument can be called but not specialised."""
    ROLE(work, a, b, c, ring, own)


@gluon.jit
def play_roles(
    MULTIPLY: gl.constexpr,
    FETCH: gl.constexpr,
    work: gl.tuple,
    a: gl.tuple,
    b: gl.tuple,
    c: View,
    ring: gl.tuple,
    maps: gl.tuple,
) -> None:
    """A multiplier is given its number, and the fetcher the maps."""
    if work.multipliers == 1:
        gl.warp_specialize(
            [
                (play, (MULTIPLY, work, a, b, c, ring, 0)),
                (play, (FETCH, work, a, b, c, ring, maps)),
            ],
            [1],
            [40],
        )
    else:
        gl.warp_specialize(
            [
                (play, (MULTIPLY, work, a, b, c, ring, 0)),
                (play, (MULTIPLY, work, a, b, c, ring, 1)),
                (play, (FETCH, work, a, b, c, ring, maps)),
            ],
            [4, 1],
            [232, 40],
        )


@gluon.jit
def claim(
    ring: gl.tuple, stage: gl.tensor, lap: gl.tensor, maps: gl.tuple
) -> gl.shared_memory_descriptor:
    """Waits until the stage is free, and returns the barrier at which its tiles must arrive."""
    a_tiles, b_tiles, full, free = ring
    RING_BYTES: gl.constexpr = (
        a_tiles.shape[0] * maps[0].block_type.nbytes + b_tiles.shape[0] * maps[1].block_type.nbytes
    )
    mbarrier.wait(free.index(stage), lap ^ 1)
    arrived = full.index(stage)
    mbarrier.expect(arrived, RING_BYTES // full.shape[0])
    return arrived


@gluon.jit
def load_b(
    maps: gl.tuple,
    at: gl.tuple,
    arrived: gl.shared_memory_descriptor,
    ring: gl.tuple,
    plane: gl.tensor,
    TEAM: gl.constexpr,
) -> None:
    if TEAM == 2:
        mark(FOR_BOTH)
        load_tile(maps[1], at, arrived, ring[1].index(plane), (plane + gl.program_id(0)) % 2 == 0)
        mark(FOR_ONE)
    else:
        load_tile(maps[1], at, arrived, ring[1].index(plane))


@gluon.jit
def advance(ring: gl.tuple, stage: gl.tensor, lap: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    wraps = stage == ring[2].shape[0] - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, lap ^ 1, lap)


@gluon.jit
def release_previous(free: gl.shared_memory_descriptor, stage: gl.tensor, held: gl.tensor) -> None:
    wait_for_warps()  # one thread arrives for all
    mbarrier.arrive(free.index(gl.where(stage == 0, free.shape[0], stage) - 1), pred=held)


@gluon.jit
def sum_stages(
    total: gl.tensor,
    count: gl.tensor,
    ring: gl.tuple,
    stage: gl.tensor,
    lap: gl.tensor,
    WHO: gl.constexpr,
    A_ALONG_K: gl.constexpr = True,
    B_ALONG_K: gl.constexpr = True,
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """Adds the next stages' products within the tensor cores. Returns the place after them too."""
    a_tiles, b_tiles, full, free = ring
    MULTIPLIERS: gl.constexpr = a_tiles.shape[0] // b_tiles.shape[0]
    running = warpgroup_mma_init(total)
    gl.assume(count > 0)  # given a path round the loop, ptxas runs the products one by one
    for step in range(count):
        mbarrier.wait(full.index(stage), lap)
        a, b = a_tiles.index(stage * MULTIPLIERS + WHO), b_tiles.index(stage)
        if not A_ALONG_K:
            a = a.permute((1, 0))
        if B_ALONG_K:
            b = b.permute((1, 0))
        running = warpgroup_mma(a, b, running, is_async=True)
        warpgroup_mma_wait(1, deps=[running])
        release_previous(free, stage, step > 0)
        stage, lap = advance(ring, stage, lap)
    total = warpgroup_mma_wait(0, deps=[running])
    release_previous(free, stage, True)
    return total, stage, lap
