"""Writing a result on the host, a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..problem import Product


@contextmanager
def apart_from(inputs: Sequence[np.ndarray], out: np.ndarray) -> Iterator[np.ndarray]:
    """`out`, or a copy that replaces it at the end if a block of it could overwrite an input."""
    if any(np.may_share_memory(x, out) for x in inputs):
        result = out.copy("K")
        yield result
        out[...] = result
    else:
        yield out


def add_modular(x: np.ndarray, y: np.ndarray, modulus: int) -> np.ndarray:
    """Of two uint64 residues."""
    total = x + y
    return np.minimum(total, total - np.uint64(modulus))  # under the modulus, the second wraps


def finish(product: Product, total: np.ndarray, out: np.ndarray, factors: tuple[Any, Any]) -> None:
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
