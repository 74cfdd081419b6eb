"""Dask arrays in, a lazy Dask array out. Each block is one ordinary call on a worker."""

import math
from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np

from .. import backends, calls, dtypes
from ..frameworks import FRAMEWORKS, common_home
from ..layout import DType, Layout
from ..problem import Product
from ..rules import Move, Multiply, Request
from .results import add_modular

_FAN_IN = 4  # partial products that one task adds. With the chunks, it fixes the summing order.


def run(request: Request, inputs: tuple[Any, ...], out: Any) -> Any:
    if out is not None:
        raise TypeError(
            f"{request.name} cannot write in place with Dask arrays, which are lazy: "
            "use the result of matmul or transpose, and dask.array.store"
        )
    backends.check_name(request.backend)
    blocks = [x._meta if isinstance(x, da.Array) else x for x in inputs]
    common_home([FRAMEWORKS[type(x)].describe(x)[2] for x in blocks])  # for its checks
    arrays = [da.asarray(x if hasattr(x, "__array_function__") else np.asarray(x)) for x in inputs]
    if any(math.isnan(x.size) for x in arrays):
        raise ValueError(f"{request.name} needs to know its shapes: call compute_chunk_sizes()")
    layouts = [Layout.dense(x.shape, dtypes.resolve(x.dtype)) for x in arrays]
    problem, result, _ = request.pose(layouts, None)
    if request.backend == "cpu":  # any other back end is for the workers to find
        backends.for_host_arrays(problem, request.backend, request.kernel)
    if isinstance(request, Move):
        return _transpose(request, arrays[0], result.dtype)
    assert isinstance(problem, Product)
    return _matmul(request, problem, *arrays)


def _transpose(request: Move, a: Any, dtype: DType) -> Any:
    *batch, row, column = range(a.ndim)
    return da.blockwise(
        partial(_on_blocks, request),
        (*batch, column, row),
        a,
        (*batch, row, column),
        token="transpose",
        meta=da.utils.meta_from_array(a, dtype=dtype),
    )


def _matmul(request: Multiply, product: Product, a: Any, b: Any) -> Any:
    if product.batch_invariant:  # Dask picks a's chunks by its number of rows, and b's do not move
        a = a.rechunk({a.ndim - 1: b.chunks[max(b.ndim - 2, 0)]})
    a_axes, b_axes = _axes(a, "mk"), _axes(b, "kn")
    batch = max(a_axes[:-2], b_axes[:-2], key=len)
    axes = (*batch, *(axis for axis in "mn" if axis in a_axes + b_axes))
    # Partial sums keep the sum's own type, and are rounded to the result's only once.
    part_dtype = product.sum_dtype if product.modulus is None else np.dtype(np.uint64)
    parts = da.blockwise(
        partial(_part, request._replace(dtype=part_dtype)),
        ("k", *axes),
        a,
        a_axes,
        b,
        b_axes,
        adjust_chunks={"k": 1},
        token="matmul",
        meta=da.utils.meta_from_array(a, len(axes) + 1, part_dtype),
    )
    add = partial(_sum_in_order, product.modulus)
    total = da.reduction(
        parts,
        add,
        add,
        axis=0,
        dtype=part_dtype,
        split_every=_FAN_IN,
        concatenate=False,
        name="matmul-sum",
        meta=da.utils.meta_from_array(a, len(axes), part_dtype),
    )
    return total.astype(product.c.dtype)


def _axes(x: Any, core: str) -> tuple[str, ...]:
    """Names for an operand's axes. Batch axes are numbered from the right, as they broadcast."""
    return ("k",) if x.ndim == 1 else (*map(str, range(2 - x.ndim, 0)), *core)


def _on_blocks(request: Request, *blocks: Any) -> Any:
    return calls.run(request, blocks, None)


def _part(request: Multiply, a: Any, b: Any) -> Any:
    return calls.run_pair(request, a, b)[None]


def _sum_in_order(modulus: int | None, parts: Any, keepdims: bool, **_: Any) -> Any:
    """Never in place: a task may run again, after the loss of a worker, on the same parts."""
    add = np.add if modulus is None else partial(add_modular, modulus=modulus)
    with np.errstate(all="ignore"):  # Inf and NaN are results like any other
        total = reduce(add, parts) if isinstance(parts, list) else parts
    return total if keepdims else total[0]
