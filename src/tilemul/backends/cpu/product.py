"""Products on the CPU: NumPy's BLAS. Types that it lacks are converted a block at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...layout import DType, stored_shape
from ...problem import Product
from . import integers
from .blocks import blocks, steps_within

_SIDE, _DEPTH = 512, 1024  # of a block, whose limbs and sums then take under 32 MiB


def multiply(
    product: Product, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    dtype = product.sum_dtype
    with np.errstate(all="ignore"):  # Inf and NaN are results like any other
        if dtype.kind in "fc" and all(x.itemsize == dtype.itemsize for x in inputs):
            a, b = (_converted(x, dtype) for x in inputs)
            direct = not product.adds and out.dtype == dtype
            total = np.matmul(a, b, out=out if direct else np.empty_like(out, dtype))
            _finish(product, total, out, factors)
        elif any(np.may_share_memory(x, out) for x in inputs):
            result = out.copy()
            _by_blocks(product, inputs, result, factors)
            out[...] = result
        else:
            _by_blocks(product, inputs, out, factors)


def _by_blocks(
    product: Product, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    *batch, m, n = out.shape
    k, room = product.k, _SIDE * _DEPTH
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in inputs)
    # Blocks grow along a long axis where the others are short.
    depth = max(1, min(k, max(_DEPTH, room // max(m, n))))
    columns = min(n, max(_SIDE, room // 2 // max(min(m, _SIDE), depth)))
    rows = min(m, max(_SIDE, room // 2 // max(columns, depth)))
    matrices = room // max(rows * depth, depth * columns, 2 * rows * columns)
    for index in blocks(out.shape, [*steps_within(tuple(batch), matrices), rows, columns]):
        *stack, down, across = index
        total = None
        for start in range(0, k, depth):
            terms = slice(start, start + depth)
            part = _block_product(product, a[*stack, down, terms], b[*stack, terms, across])
            total = part if total is None else _added(product, total, part)
        if total is None:
            total = np.zeros(out[index].shape, product.sum_dtype)
        _finish(product, total.astype(product.sum_dtype, copy=False), out[index], factors)


def _block_product(product: Product, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    dtype = product.sum_dtype
    if dtype.kind in "fc" or not (product.modulus or gains_from_blas(a.shape[-2], *b.shape[-2:])):
        return np.matmul(_converted(a, dtype), _converted(b, dtype))
    a, b = (_converted(x, x.dtype.newbyteorder("=")) for x in (a, b))
    if product.modulus:
        return integers.modular(a, b, product.modulus)
    return integers.wrapping(a, b, 8 * dtype.itemsize).astype(dtype, copy=False)


def gains_from_blas(m: int, k: int, n: int) -> bool:
    """Whether an integer product has enough arithmetic to pay for converting its elements."""
    return m * k * n > 3 * (m * k + k * n + m * n)


def _added(product: Product, total: np.ndarray, part: np.ndarray) -> np.ndarray:
    if product.modulus:
        return integers.add_modular(total, part, product.modulus)
    return np.add(total, part, out=total)


def _converted(x: np.ndarray, dtype: DType) -> np.ndarray:
    """What is broadcast along the batch is left for `matmul` to broadcast, and converted once."""
    batch = stored_shape(x.shape[:-2], x.strides[:-2])
    return np.require(x[tuple(slice(size) for size in batch)], dtype, "A")


def _finish(product: Product, total: np.ndarray, out: np.ndarray, factors: tuple[Any, Any]) -> None:
    """out <- alpha total + beta out, rounded once. `total` is used up."""
    alpha, beta = factors
    if product.scales:
        total *= alpha
    if product.adds and out.dtype == total.dtype:
        if beta != 1:
            out *= beta
        out += total
    elif product.adds:
        np.copyto(out, total + beta * out.astype(total.dtype), casting="unsafe")
    elif total is not out:
        np.copyto(out, total, casting="unsafe")
