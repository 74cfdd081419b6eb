"""The product of integer limbs or of half types on Hopper, in Gluon.

planes.py has the arithmetic and ring.py the roles. Hopper's int32 sums wrap, so a result of up to
32 bits stays within the tensor cores from first to last, as does a half type's short sum. That
leaves registers for tiles twice as wide, which need less from the L2 cache and so run faster.
So a 64-bit result takes two launches. One sums the limbs that reach its low word, and the other
adds the rest to its high word, in wide tiles.

A few wide tiles that would be left over, with most multiprocessors idle, are done in quarters.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from ....layout import ALIGNMENT
from ....problem import Product, Slot
from ..launch import Launch, TileMap, element_type
from . import limbs
from .layouts import blocked, indices
from .modular import modulus_of, reduced
from .pairs import locate_own, team_and_tiles
from .planes import (
    NOTES,
    Pass,
    Planes,
    block_of,
    carried,
    limbs_at,
    limbs_in,
    span_of,
    term_at,
    top_shift,
)
from .ring import (
    ALONG_ROWS,
    SHARE,
    advance,
    claim,
    load_b,
    load_tile,
    make_ring,
    play_roles,
    sum_stages,
)
from .tiles import (
    Factors,
    Segments,
    View,
    accumulator,
    batch_offset,
    biased,
    depth_of,
    factors_of,
    is_wide,
    longest_sum,
    matrix_start,
    segments_of,
    tile_at,
    view,
    write_result,
)

_RING_BYTES = 192 << 10
_STRIP_BYTES = 256  # of each row that a multiplier turns at once, in what the ring leaves


class Work(NamedTuple):
    batch: Any
    tiles: Any
    wide_tiles: Any  # that another launch has done, if these are quarters of the rest
    segment_count: Any
    segment_depth: Any
    alpha: Any
    beta: Any
    bias: Any
    bias_row: Any
    bias_column: Any
    modulus: Any
    # The rest are compiled in.
    multipliers: Any
    team: Any
    wide_team: Any
    columns: Any
    block: Any
    span: Any  # 0 if the whole sum stays within the tensor cores
    lowest: Any  # shift
    kept: Any
    sum_type: Any
    turned_type: Any
    strip: Any  # columns that are turned and stored at once
    stored: Any  # their layout


@gluon.jit
def locate(work: Work, c: View, tile: gl.tensor) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    ROWS: gl.constexpr = SHARE * work.multipliers
    if work.wide_tiles is None:
        return locate_own(tile, c, ROWS, work.columns, work.team)
    else:
        wide = work.wide_tiles + tile // 4
        index, row, column = locate_own(wide, c, 2 * ROWS, 2 * work.columns, work.wide_team)
        return index, row + tile % 2 * ROWS, column + tile // 2 % 2 * work.columns


@gluon.jit
def survey(work: Work, a: Planes, b: Planes, c: View, tile: gl.tensor) -> tuple[gl.tensor, ...]:
    """What all of a team's roles must agree on: the steps for each pair of limbs, and the limbs."""
    ROWS: gl.constexpr = SHARE * work.multipliers * work.team
    places = gl.arange(0, NOTES, gl.BlockedLayout([NOTES // 32], [32], [gl.num_warps()], [0]))
    index, row, column = locate(work, c, tile - tile % work.team)
    depth = depth_of(a, Segments(work.segment_count, work.segment_depth), index)
    a_limbs = limbs_in(a, batch_offset(index, work.batch, a.batch), row, places, ROWS)
    b_limbs = limbs_in(b, batch_offset(index, work.batch, b.batch), column, places, work.columns)
    return gl.cdiv(depth, work.block), a_limbs, b_limbs


@gluon.jit
def corner(x: Planes, origin: gl.tensor, line: gl.tensor, term: gl.tensor) -> list[gl.tensor]:
    """Past the last line come another matrix's, or zeros. Their results are dropped."""
    if x.along_k:
        return [origin + line, term]
    else:
        return [origin + term, line]


@gluon.jit
def fetch(work: Work, a: Planes, b: Planes, c: View, ring: gl.tuple, maps: gl.tuple) -> None:
    segments = Segments(work.segment_count, work.segment_depth)
    stage, lap = 0, 0
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        index, row, column = locate(work, c, tile)
        a_origin = batch_offset(index, work.batch, a.batch).to(gl.int32)
        b_origin = batch_offset(index, work.batch, b.batch).to(gl.int32)
        blocks, a_limbs, b_limbs = survey(work, a, b, c, tile)
        for shift in range(top_shift(a_limbs, b_limbs, work.kept), work.lowest - 1, -1):
            first, end = limbs_at(shift, a_limbs, b_limbs)
            for limb in range(first, end):
                a_k = term_at(a, limb, segments, index)
                b_k = term_at(b, shift - limb, segments, index)
                for k in range(0, blocks * work.block, work.block):
                    arrived = claim(ring, stage, lap, maps)
                    at = corner(b, b_origin, column, b_k + k)
                    load_b(maps, at, arrived, ring, stage, work.team)
                    for who in gl.static_range(work.multipliers):
                        at = corner(a, a_origin, row + who * SHARE, a_k + k)
                        load_tile(
                            maps[0], at, arrived, ring[0].index(stage * work.multipliers + who)
                        )
                    stage, lap = advance(ring, stage, lap)


@gluon.jit
def store_strips(
    total: gl.tensor, work: Work, c: View, start: gl.tensor, row: gl.tensor, column: gl.tensor
) -> None:
    """As the tensor cores leave them, results would be stored in parts of sectors."""
    if total.shape[1] > work.strip:
        HALF: gl.constexpr = total.shape[1] // 2
        left, right = gl.split(total.reshape((SHARE, 2, HALF)).permute((0, 2, 1)))
        store_strips(left, work, c, start, row, column)
        store_strips(right, work, c, start, row, column + HALF)
    else:
        total = reduced(total, work.modulus)
        if c.start.dtype.element_ty == gl.int1:
            total = gl.minimum(total, 1)
        strip = gl.convert_layout(total.to(work.turned_type), work.stored)
        down, across = indices(SHARE, 0, work.stored), indices(work.strip, 1, work.stored)
        where, inside = tile_at(start, c, row, column, down, across)
        factors = Factors(work.alpha, work.beta, work.bias, work.bias_row, work.bias_column)
        write_result(where, biased(strip, c, row + down, column + across, factors), inside, factors)


@gluon.jit
def multiply(work: Work, a: Planes, b: Planes, c: View, ring: gl.tuple, WHO: gl.constexpr) -> None:
    PART: gl.constexpr = gl.int32 if work.sum_type.is_int() else gl.float32
    # Triton has no int8 instruction of 256 columns.
    SHAPE: gl.constexpr = [16, 128, 32] if work.sum_type.is_int() else [16, work.columns, 16]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], SHAPE)
    stage, lap = 0, 0
    for tile in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        blocks, a_limbs, b_limbs = survey(work, a, b, c, tile)
        total = gl.zeros((SHARE, work.columns), work.sum_type, LAYOUT)
        for shift in range(top_shift(a_limbs, b_limbs, work.kept), work.lowest - 1, -1):
            total = carried(total, work.modulus)
            first, end = limbs_at(shift, a_limbs, b_limbs)
            steps = (end - first) * blocks
            if work.span == 0:
                total, stage, lap = sum_stages(
                    total, steps, ring, stage, lap, WHO, a.along_k, b.along_k
                )
            else:
                for left in range(steps, 0, -work.span):
                    part, count = gl.zeros(total.shape, PART, LAYOUT), gl.minimum(left, work.span)
                    part, stage, lap = sum_stages(
                        part, count, ring, stage, lap, WHO, a.along_k, b.along_k
                    )
                    total += part.to(work.sum_type)
        if work.lowest == 0 or top_shift(a_limbs, b_limbs, work.kept) >= work.lowest:
            index, row, column = locate(work, c, tile)
            start = matrix_start(c, work.batch, index)
            store_strips(total, work, c, start, row + WHO * SHARE, column)


@gluon.jit
def multiply_limbs_hopper(
    work: Work,
    a: Planes,
    b: Planes,
    c: View,
    a_map: tma.tensor_descriptor,
    b_map: tma.tensor_descriptor,
    STAGES: gl.constexpr,
) -> None:
    ring = make_ring((a_map, b_map), STAGES, 1, work.multipliers, work.team)
    play_roles(multiply, fetch, work, a, b, c, ring, (a_map, b_map))


def _stays_inside(p: Product) -> bool:
    if p.sum_dtype.kind == "f":
        return p.k <= longest_sum(p.a.dtype)
    return accumulator(p).itemsize == 4


def _map(p: Product, x: Planes, lines: int) -> TileMap:
    last = sum((size - 1) * stride for size, stride in zip(p.batch, x.batch, strict=True))
    block, pitch = block_of(x.start.dtype), x.pitch.value
    if x.along_k.value:
        shape = (last + x.rows, x.columns if x.limbs.value == 1 else pitch)
        return TileMap(x.start, shape, pitch, (lines, block))
    # Filling in zeros past a row's end is slow, and our own rows have room for whole tiles.
    length = pitch if x.start.slot == Slot.SCRATCH else x.rows
    return TileMap(x.start, (last + x.columns, length), pitch, (block, lines))


def schemes(p: Product, a: Planes, b: Planes) -> Iterator[tuple[Pass, ...]]:
    """One of two passes applies no factors."""
    shifts = range(limbs.kept(p))
    if _stays_inside(p) or p.sum_dtype.kind == "f":  # in segments that are short enough
        yield (Pass(128, 256, shifts),)
    elif len(shifts) == p.c.dtype.itemsize == 8 <= a.limbs.value + b.limbs.value:
        yield Pass(128, 128, shifts[:4]), Pass(128, 256, shifts[4:])
    yield (Pass(128, 128, shifts),)
    yield (Pass(64, 128, shifts),)


def left_over(tiles: int, columns: int, processors: int) -> int:
    """How many tiles are done in quarters."""
    left = tiles % processors
    return left if columns == 256 and tiles > processors >= 4 * left else 0


def launches(
    scheme: tuple[Pass, ...], processors: int, p: Product, a: Planes, b: Planes
) -> list[Launch]:
    found = []
    for own in scheme:
        team, tiles = team_and_tiles(p, own.rows, own.columns, processors)
        late = left_over(tiles, own.columns, processors)
        found.append(_of_pass(p, a, b, processors, own, team, tiles - late))
        if late:
            quarter = Pass(own.rows // 2, own.columns // 2, own.shifts)
            found.append(_of_pass(p, a, b, processors, quarter, team, 4 * late, tiles - late))
    return found


def _of_pass(
    p: Product,
    a: Planes,
    b: Planes,
    processors: int,
    own: Pass,
    team: int,
    tiles: int,
    wide_tiles: int | None = None,
) -> Launch:
    rows, columns, shifts = own
    if shifts.start:
        word = np.dtype(np.int32)
        p = replace(p, c=p.c.viewed_as(word).moved(1), sum_dtype=word, bias=None)
    factors = factors_of(p)._replace(beta=gl.constexpr(1)) if shifts.start else factors_of(p)
    c, total = view(p.c, p.m, p.n), accumulator(p)
    # Narrowed first, a result is sooner turned.
    turned = total if not p.is_bare else np.dtype(np.int8) if p.c.dtype.kind == "b" else p.c.dtype
    strip = min(columns, _STRIP_BYTES // turned.itemsize)
    stored = blocked((SHARE.value, strip), (1, ALIGNMENT // p.c.dtype.itemsize), (1, 0))
    if not is_wide(c):
        strip, stored = min(strip, 128 if p.c.column == 1 else 32), ALONG_ROWS.value
    work = Work(
        p.batch,
        tiles,
        gl.constexpr(None) if wide_tiles is None else wide_tiles,
        *segments_of(p),
        *factors,
        modulus_of(p),
        multipliers=gl.constexpr(rows // SHARE.value),
        team=gl.constexpr(team if wide_tiles is None else 1),
        wide_team=gl.constexpr(team),
        columns=gl.constexpr(columns),
        block=gl.constexpr(block_of(a.start.dtype)),
        span=gl.constexpr(0 if _stays_inside(p) else span_of(p)),
        lowest=gl.constexpr(shifts.start),
        kept=gl.constexpr(shifts.stop),
        sum_type=gl.constexpr(element_type(total)),
        turned_type=gl.constexpr(element_type(turned)),
        strip=gl.constexpr(strip),
        stored=gl.constexpr(stored),
    )
    return Launch.of(
        multiply_limbs_hopper,
        min(tiles, processors),
        work=work,
        a=a,
        b=b,
        c=c,
        a_map=_map(p, a, SHARE.value),
        b_map=_map(p, b, columns),
        STAGES=_RING_BYTES // ((rows + columns) * 128),
    )
