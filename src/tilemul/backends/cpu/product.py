"""Products on the CPU: NumPy's BLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...layout import DType, stored_shape
from ...problem import Product


def multiply(
    product: Product, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    alpha, beta = factors
    dtype = product.sum_dtype
    with np.errstate(all="ignore"):  # Inf and NaN are results like any other
        a, b = (_widened(x, dtype) for x in inputs)
        if not product.adds and out.dtype == dtype:
            total = np.matmul(a, b, out=out)
        else:
            total = np.matmul(a, b, out=np.empty_like(out, dtype))
        if product.scales:
            total *= alpha
        if product.adds:
            if out.dtype == dtype:
                if beta != 1:
                    out *= beta
                out += total
                return
            total += beta * out.astype(dtype)
        if total is not out:
            np.copyto(out, total, casting="unsafe")


def _widened(x: np.ndarray, dtype: DType) -> np.ndarray:
    """`x` in the type of the sum. What is broadcast along the batch is converted once."""
    if x.dtype == dtype and x.flags.aligned:
        return x
    batch = stored_shape(x.shape[:-2], x.strides[:-2])
    return x[tuple(slice(size) for size in batch)].astype(dtype)
