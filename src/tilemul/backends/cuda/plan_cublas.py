"""Routes through cuBLAS. They win where it is at the hardware's limit and packing cannot pay.

An array that it cannot read, or would read slowly, is first copied into aligned rows. Odd sizes
slow it down too, so where all three arrays are copied, they are padded.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...layout import ALIGNMENT, Shape, ceil_div, round_up, stored_shape
from ...problem import Operand, Product, Slot
from . import plan_moves, staging
from .gpu import Gpu
from .kernels import combine, plain
from .kernels.costs import memory_seconds, overlapped
from .kernels.tiles import count_tiles, is_wide, longest_sum, view
from .launch import LAUNCH_SECONDS, SEGMENT_STEP, Gemm, Route, Scratch, Step
from .plan_fma import takes_halves

_LARGEST = 1 << 30
_UNALIGNED_SHARE = 0.72
_MATRIX_SECONDS = 0.4e-6  # on one multiprocessor, however small the matrix is


class Speed(NamedTuple):
    """cuBLAS on an H100, taken 6% high: the least of our own kernels' many estimates is too low."""

    arithmetic: float  # the share of the plain multiply-add rate; for halves, of the tensor cores'
    memory: float
    tile: int
    fixed_terms: int


_SPEEDS = {
    "float16": Speed(1.05, 1, 64, 64),
    "bfloat16": Speed(1.05, 1, 64, 64),
    "float32": Speed(0.83, 0.6, 32, 16),
    "float64": Speed(2.3, 0.85, 32, 32),
    "complex64": Speed(0.96 / 4, 0.65, 32, 4),
    "complex128": Speed(2.2 / 4, 1.1, 16, 48),
}


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    if not (gpu.has_cublas and _takes(p)):
        return
    p = _with_strides(p)
    unreadable = [not _is_readable(*x) for x in _arrays(p)]
    unreadable[2] |= p.c.column != 1
    slow = [a or not _is_aligned(*x) for a, x in zip(unreadable, _arrays(p), strict=True)]
    if any(slow) and _padded(p) != p:
        slow = [True] * 3
    is_worth_copies = _seconds(p, False, gpu) - _seconds(p, True, gpu) > LAUNCH_SECONDS
    options = (unreadable, slow) if is_worth_copies or takes_halves(p) else (unreadable,)
    for copied in dict.fromkeys(map(tuple, options)):
        steps, copying = _steps(copied, gpu, p, Scratch())
        gemms = [step for step in steps if isinstance(step, Gemm)]
        is_aligned = all(_is_aligned(*x) for gemm in gemms for x in _arrays(gemm))
        # With float32 partial sums, it can be 20 times slower for unaligned halves.
        if is_aligned or not takes_halves(p):
            seconds = 2 * LAUNCH_SECONDS + copying + _seconds(p, is_aligned, gpu)
            launches = partial(_launches, copied, gpu)
            host = (len(steps) + 3) * LAUNCH_SECONDS  # it plans anew for each call
            yield Route(
                seconds, launches, applies_factors=False, in_panels=False, host_seconds=host
            )


def _arrays(p: Product | Gemm) -> tuple[tuple[Operand, int, int], ...]:
    return (p.a, p.m, p.k), (p.b, p.k, p.n), (p.c, p.m, p.n)


def _takes(p: Product) -> bool:
    sizes = (p.m, p.k, p.n)
    if p.bias or len(p.batch) > 1 or max(*sizes, p.matrices) > _LARGEST:
        return False
    if not (p.a.dtype == p.b.dtype == p.c.dtype and p.c.dtype.name in _SPEEDS):
        return False
    if takes_halves(p):
        return min(sizes) > 1 and p.k >= 32 and (p.matrices == 1 or not _is_too_long(p))
    return p.c.dtype == p.sum_dtype and (min(sizes) > 1 or p.c.dtype.kind == "c")


def _is_too_long(p: Product) -> bool:
    """cuBLAS may keep a whole sum within the tensor cores."""
    return p.a.dtype.itemsize == 2 and p.k > longest_sum(p.a.dtype)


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


def _is_aligned(x: Operand, rows: int, columns: int) -> bool:
    """Or complex, which cuBLAS reads as fast either way."""
    return x.dtype.kind == "c" or is_wide(view(x, rows, columns))


def _padded(p: Product) -> Product:
    width = 1 if p.c.dtype.kind == "c" else ALIGNMENT // p.a.dtype.itemsize
    return replace(p, m=round_up(p.m, width), k=round_up(p.k, width), n=round_up(p.n, width))


def _seconds(p: Product, is_aligned: bool, gpu: Gpu) -> float:
    if min(p.m, p.n) == 1 or (p.k == 1 and p.matrices == 1):
        return memory_seconds(p, gpu) / (0.8 if p.k == 1 else 1.05)
    share, memory, tile, fixed_terms = _SPEEDS[p.c.dtype.name]
    rate = share * (gpu.tensor_rate if takes_halves(p) else gpu.fma_rate)
    if p.c.dtype.name in ("float64", "complex128"):
        rate /= gpu.float64_slowdown
    if not is_aligned:
        rate *= _UNALIGNED_SHARE
    terms = p.matrices * round_up(p.m, tile) * round_up(p.n, tile) * (p.k + fixed_terms)
    busy = 1.0
    if p.matrices > 1:  # it splits the sum of a lone product only
        tiles = count_tiles(p, 64, 64)
        busy = tiles / ceil_div(tiles, gpu.processors) / gpu.processors
    working = max(terms / rate, p.matrices * _MATRIX_SECONDS) / gpu.processors
    return overlapped(working, memory_seconds(p, gpu) / memory) / busy


def _launches(copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch) -> list[Step]:
    return _steps(copied, gpu, _with_strides(p), scratch)[0]


def _steps(
    copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch
) -> tuple[list[Step], float]:
    """With the time that the copies take."""
    q = _padded(p) if all(copied) else p
    a, b, c = (
        _room_for(*x, p.batch, scratch) if is_copied else x[0]
        for x, is_copied in zip(_arrays(q), copied, strict=True)
    )
    moves = ((p.m, p.k, p.a, a), (p.k, p.n, p.b, b), (p.m, p.n, c, p.c))
    copies = [plan_moves.copy(p.batch, *x, gpu) for x in compress(moves, copied)]
    before = [step for copy in copies[: sum(copied[:2])] for step in copy.launches]
    if q.k > p.k:  # the other padding reaches only results that are dropped
        for x, lines in ((a, p.m), (b.T, p.n)):
            zeros = replace(p, batch=stored_shape(p.batch, x.batch), m=lines, n=q.k - p.k, k=0)
            zeros = replace(zeros, c=x.moved(p.k * x.column))
            before += plain.launches(plain.TILINGS[0], zeros, scratch)
    gemms, adding = _gemms(replace(q, a=a, b=b, c=c), gpu, scratch)
    after = copies[-1].launches if copied[2] else []
    return [*before, *gemms, *after], adding + sum(copy.seconds for copy in copies)


def _gemms(p: Product, gpu: Gpu, scratch: Scratch) -> tuple[list[Step], float]:
    """With the time that any segments add. They are a batch, but for the shorter last one."""
    workspace = scratch.take(Gemm.WORKSPACE_BYTES, np.dtype(np.uint8))
    if not _is_too_long(p):
        return [Gemm(p.matrices, p.m, p.n, p.k, p.a, p.b, p.c, p.sum_dtype, workspace)], 0
    least = max(ceil_div(p.k, longest_sum(p.a.dtype)), gpu.processors // count_tiles(p, 128, 256))
    q = staging.staged(p, least + 1, SEGMENT_STEP, scratch)
    whole, arrays = q.batch[-1] - 1, [replace(x, batch=x.batch[-1:]) for x in (q.a, q.b, q.c)]
    steps: list[Step] = []
    for first, count, depth in ((0, whole, q.k), (whole, 1, p.k - whole * q.k)):
        a, b, c = (x.moved(first * x.batch[0]) for x in arrays)
        steps.append(Gemm(count, p.m, p.n, depth, a, b, c, p.sum_dtype, workspace))
    return [*steps, combine.launch(q, p)], 2 * LAUNCH_SECONDS + staging.seconds(p, whole + 1, gpu)


def _room_for(x: Operand, rows: int, columns: int, batch: Shape, scratch: Scratch) -> Operand:
    """An input keeps the way that it lies."""
    if x.slot in (Slot.A, Slot.B) and 0 < abs(x.row) < abs(x.column):
        return _room_for(x.T, columns, rows, batch, scratch).T
    return plan_moves.aligned_room_for(x, batch, rows, columns, scratch)
