"""Routes through cuBLAS. They win where it is at the hardware's limit and packing cannot pay.

An array that it cannot read, or would read slowly, is first copied into aligned rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...layout import ALIGNMENT, ceil_div, round_up, row_bytes
from ...problem import Operand, Product
from . import plan_moves
from .gpu import Gpu
from .kernels.costs import memory_seconds, overlapped
from .kernels.fma import takes_halves
from .kernels.tiles import count_tiles, is_wide, view
from .launch import LAUNCH_SECONDS, Gemm, Route, Scratch, Step

_LARGEST = 1 << 30
_LONGEST_HALVES = 1 << 15  # it may keep a whole sum within the tensor cores
_UNALIGNED_SHARE = 0.72


class Pace(NamedTuple):
    """cuBLAS on an H200."""

    arithmetic: (
        float  # the share of the plain multiply-add rate, or of the tensor cores' for halves
    )
    memory: float
    tile: int
    fixed_terms: int


_PACES = {
    "float16": Pace(0.97, 0.85, 64, 64),
    "bfloat16": Pace(0.97, 0.85, 64, 64),
    "float32": Pace(0.88, 0.55, 32, 24),
    "float64": Pace(2.2, 0.73, 32, 48),
    "complex64": Pace(0.88 / 4, 0.45, 32, 8),
    "complex128": Pace(2.2 / 4, 0.8, 16, 48),
}


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if not (gpu.has_cublas and _takes(p)):
        return
    p = _with_strides(p)
    unreadable = [not _is_readable(*x) for x in _arrays(p)]
    unreadable[2] |= p.c.column != 1
    slow = [a or not _is_aligned(x) for a, (x, _, _) in zip(unreadable, _arrays(p), strict=True)]
    for copied in dict.fromkeys(map(tuple, (unreadable, slow))):
        steps, copying = _steps(copied, gpu, p, Scratch())
        (gemm,) = (step for step in steps if isinstance(step, Gemm))
        # With float32 partial sums, it can be 20 times slower for any other layout of halves.
        arrays = ((gemm.a, p.m, p.k), (gemm.b, p.k, p.n), (gemm.c, p.m, p.n))
        if takes_halves(p) and not all(is_wide(view(*x)) for x in arrays):
            continue
        seconds = 3 * LAUNCH_SECONDS + copying + _seconds(p, gemm, gpu)
        launches = partial(_launches, copied, gpu)
        yield Route(seconds, launches, applies_factors=False, in_panels=False)


def _arrays(p: Product) -> tuple[tuple[Operand, int, int], ...]:
    return (p.a, p.m, p.k), (p.b, p.k, p.n), (p.c, p.m, p.n)


def _takes(p: Product) -> bool:
    sizes = (p.m, p.k, p.n)
    if p.bias or len(p.batch) > 1 or p.k < 2 or max(*sizes, p.matrices) > _LARGEST:
        return False
    if not (p.a.dtype == p.b.dtype == p.c.dtype and p.c.dtype.name in _PACES):
        return False
    if takes_halves(p):
        return min(sizes) >= 32 and p.k <= _LONGEST_HALVES
    return p.c.dtype == p.sum_dtype and (min(sizes) > 1 or p.c.dtype.kind == "c")


def _with_strides(p: Product) -> Product:
    """cuBLAS wants one for an axis of length 1 too."""

    def filled(x: Operand, rows: int, columns: int) -> Operand:
        if columns == 1:
            return replace(x, row=x.row if rows > 1 else 1, column=1)
        return replace(x, row=columns if x.column == 1 else 1) if rows == 1 else x

    a, b, c = (filled(*x) for x in _arrays(p))
    return replace(p, a=a, b=b, c=c)


def _is_readable(x: Operand, rows: int, columns: int) -> bool:
    by_rows, by_columns = x.column == 1 and x.row >= columns, x.row == 1 and x.column >= rows
    return (by_rows or by_columns) and max(x.row, x.column) <= _LARGEST and x.batch[0] >= 0


def _is_aligned(x: Operand) -> bool:
    """Or complex, which cuBLAS reads as fast either way."""
    steps = (max(x.row, x.column) * x.dtype.itemsize, x.batch[0] * x.dtype.itemsize, x.offset)
    return x.dtype.kind == "c" or (x.aligned and not any(step % ALIGNMENT for step in steps))


def _seconds(p: Product, gemm: Gemm, gpu: Gpu) -> float:
    if min(p.m, p.n) == 1:
        return memory_seconds(p, gpu) / 0.8
    share, memory, tile, fixed_terms = _PACES[p.c.dtype.name]
    rate = share * (gpu.tensor_rate if takes_halves(p) else gpu.fma_rate)
    if p.c.dtype.name in ("float64", "complex128"):
        rate /= gpu.float64_slowdown
    if not all(map(_is_aligned, (gemm.a, gemm.b, gemm.c))):
        rate *= _UNALIGNED_SHARE
    terms = p.matrices * round_up(p.m, tile) * round_up(p.n, tile) * (p.k + fixed_terms)
    busy = 1.0
    if p.matrices > 1:  # it splits the sum of a lone product only
        tiles = count_tiles(p, 64, 64)
        busy = tiles / ceil_div(tiles, gpu.processors) / gpu.processors
    return overlapped(terms / (rate * gpu.processors), memory_seconds(p, gpu) / memory) / busy


def _launches(copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch) -> list[Step]:
    return _steps(copied, gpu, _with_strides(p), scratch)[0]


def _steps(
    copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch
) -> tuple[list[Step], float]:
    """With the time that the copies take."""
    arrays, copies = [], []
    for (x, rows, columns), is_copied, is_result in zip(_arrays(p), copied, (0, 0, 1), strict=True):
        room = x
        if is_copied:
            is_turned = not is_result and 0 < abs(x.row) < abs(x.column)
            lines, length = (columns, rows) if is_turned else (rows, columns)
            pitch = row_bytes(max(length, 2), x.dtype.itemsize) // x.dtype.itemsize
            room = plan_moves.room_for(x, p.batch, lines, length, scratch, pitch)
            room = room.T if is_turned else room
            ends = (room, x) if is_result else (x, room)
            copies.append(plan_moves.copy(p.batch, rows, columns, *ends, gpu))
        arrays.append(room)
    workspace = scratch.take(Gemm.WORKSPACE_BYTES, np.dtype(np.uint8))
    a, b, c = arrays
    steps = [list(copy.launches) for copy in copies]
    steps.insert(
        sum(copied[:2]), [Gemm(p.matrices, p.m, p.n, p.k, a, b, c, p.sum_dtype, workspace)]
    )
    return [step for part in steps for step in part], sum(copy.seconds for copy in copies)
