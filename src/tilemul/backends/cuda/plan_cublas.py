"""Routes through cuBLAS, for the types in which it is at the hardware's limit.

An array that it cannot read, or would read slowly, is first copied into aligned rows.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...layout import ALIGNMENT, round_up, row_bytes
from ...problem import Operand, Product
from . import plan_moves
from .gpu import Gpu
from .kernels.costs import memory_seconds, overlapped, plain_rate
from .kernels.fma import takes_halves
from .launch import LAUNCH_SECONDS, Gemm, Route, Scratch, Step

_LARGEST = 2**31 - 1


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    sizes, types = (p.m, p.k, p.n), {x.dtype for x in (p.a, p.b, p.c)}
    is_wide_type = types == {p.sum_dtype} and p.sum_dtype.name in (
        "float64",
        "complex64",
        "complex128",
    )
    if (
        not (
            gpu.has_cublas
            and (is_wide_type or (takes_halves(p) and len(types) == 1 and p.k <= 32768))
        )
        or p.bias
        or len(p.batch) > 1
    ):
        return
    if min(sizes) < 2 or max(*sizes, p.matrices) > _LARGEST // 2:
        return
    shapes = ((p.a, p.m, p.k), (p.b, p.k, p.n), (p.c, p.m, p.n))
    needed = (
        *(not _is_readable(*x) for x in shapes[:2]),
        p.c.column != 1 or not _is_readable(*shapes[2]),
    )
    slow = tuple(need or not _is_aligned(x[0]) for need, x in zip(needed, shapes, strict=True))
    for copied in dict.fromkeys([needed, (*slow[:2], needed[2]), slow]):
        seconds = 4 * LAUNCH_SECONDS + _steps(copied, gpu, p, Scratch())[1]
        rate = (
            {"f": 2 * plain_rate(p, gpu), "c": gpu.fma_rate / 4}[p.sum_dtype.kind]
            if is_wide_type
            else gpu.tensor_rate
        )
        padded = p.matrices * round_up(p.m, 32) * round_up(p.n, 32) * round_up(p.k, 16)
        seconds += overlapped(padded / (0.9 * rate * gpu.processors), memory_seconds(p, gpu) / 0.8)
        yield Route(
            seconds, partial(_launches, copied, gpu), applies_factors=False, in_panels=False
        )


def _is_readable(x: Operand, rows: int, columns: int) -> bool:
    by_rows, by_columns = x.column == 1 and x.row >= columns, x.row == 1 and x.column >= rows
    return (by_rows or by_columns) and max(x.row, x.column) <= _LARGEST and x.batch[0] >= 0


def _is_aligned(x: Operand) -> bool:
    steps = (max(x.row, x.column) * x.dtype.itemsize, x.batch[0] * x.dtype.itemsize, x.offset)
    return x.aligned and not any(step % ALIGNMENT for step in steps)


def _launches(copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch) -> list[Step]:
    return _steps(copied, gpu, p, scratch)[0]


def _steps(
    copied: tuple[bool, ...], gpu: Gpu, p: Product, scratch: Scratch
) -> tuple[list[Step], float]:
    """With the time that the copies take."""
    a, b, c = (
        plan_moves.room_for(
            x,
            p.batch,
            rows,
            columns,
            scratch,
            row_bytes(columns, x.dtype.itemsize) // x.dtype.itemsize,
        )
        if copy
        else x
        for (x, rows, columns), copy in zip(
            ((p.a, p.m, p.k), (p.b, p.k, p.n), (p.c, p.m, p.n)), copied, strict=True
        )
    )
    moves = ((p.m, p.k, p.a, a), (p.k, p.n, p.b, b), (p.m, p.n, c, p.c))
    copies = [
        plan_moves.copy(p.batch, *x, gpu) if copy else None
        for x, copy in zip(moves, copied, strict=True)
    ]
    workspace = scratch.take(Gemm.WORKSPACE_BYTES, np.dtype(np.uint8))
    gemm = Gemm(p.matrices, p.m, p.n, p.k, a, b, c, p.sum_dtype, workspace)
    before, after = (
        [x for copy in part if copy for x in copy.launches] for part in (copies[:2], copies[2:])
    )
    return [*before, gemm, *after], sum(copy.seconds for copy in copies if copy)
