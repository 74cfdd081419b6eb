"""Products on the CPU: NumPy's BLAS. Types that it lacks are converted a block at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...layout import DType, stored_shape
from ...problem import Product
from ...scale.blocks import blocks, count_blocks, cuts, steps_within
from ...scale.progress import tracked
from ...scale.results import add_modular, apart_from, finish
from . import integers

# Larger products go in blocks, which bound the memory and let an interrupt in.
_WHOLE_BYTES = 256 << 20
_WHOLE_ELEMENTS = 1 << 17  # the same, for types that must be converted
_SIDE, _DEPTH = 512, 1024  # of a block, whose limbs and sums then take under 32 MiB
_AS_THEY_LIE = 4096, 32768  # the same, where BLAS uses all three arrays in place
_COPIED = 2048, 4096  # and where it has their type, but needs copies


@np.errstate(all="ignore")  # Inf and NaN are results like any other
def multiply(
    product: Product, inputs: Sequence[np.ndarray], out: np.ndarray, factors: tuple[Any, Any]
) -> None:
    dtype = product.sum_dtype
    a, b = inputs
    by_blas = dtype.kind in "fc" and a.itemsize == b.itemsize == dtype.itemsize
    is_small = a.size + b.size + out.size <= _WHOLE_ELEMENTS
    if is_small or (by_blas and product.moved_bytes <= _WHOLE_BYTES):
        total = _block_product(product, a, b, out if _sums_in(product, out) else None)
        return finish(product, total, out, factors)
    block = _SIDE, _DEPTH
    if by_blas:
        in_place = not product.adds and all(_suits_blas(x, dtype) for x in (a, b, out))
        block = _AS_THEY_LIE if in_place else _COPIED
    with apart_from(inputs, out) as result:
        _by_blocks(product, inputs, result, factors, *block)


def _sums_in(product: Product, out: np.ndarray) -> bool:
    return not product.adds and out.dtype == product.sum_dtype and out.dtype.kind in "fc"


def _suits_blas(x: np.ndarray, dtype: DType) -> bool:
    """Whether BLAS can use the array in place. NumPy would copy any other."""
    (step, length), (pitch, _) = sorted(zip(x.strides[-2:], x.shape[-2:], strict=True))
    return x.dtype == dtype and x.flags.aligned and step == x.itemsize and pitch >= length * step


def _by_blocks(
    product: Product,
    inputs: Sequence[np.ndarray],
    out: np.ndarray,
    factors: tuple[Any, Any],
    side: int,
    least_depth: int,
) -> None:
    *batch, m, n = out.shape
    k, room = product.k, side * least_depth
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in inputs)
    # Blocks grow along a long axis where the others are short.
    depth = max(1, min(k, max(least_depth, room // max(m, n))))
    columns = min(n, max(side, room // 2 // max(min(m, side), depth)))
    rows = min(m, max(side, room // 2 // max(columns, depth)))
    matrices = room // max(rows * depth, depth * columns, 2 * rows * columns)
    steps = [*steps_within(tuple(batch), matrices), rows, columns]
    parts = cuts(k, depth) or [slice(0, 0)]
    work = ((index, terms) for index in blocks(out.shape, steps) for terms in parts)
    for index, terms in tracked(work, count_blocks(out.shape, steps) * len(parts)):
        *stack, down, across = index
        left, right, place = a[*stack, down, terms], b[*stack, terms, across], out[index]
        if terms is parts[0]:
            total = _block_product(product, left, right, place if _sums_in(product, out) else None)
        else:
            total = _added(product, total, _block_product(product, left, right, None))
        if terms is parts[-1]:
            finish(product, total, place, factors)


def _block_product(
    product: Product, a: np.ndarray, b: np.ndarray, into: np.ndarray | None
) -> np.ndarray:
    """In the sum's type, or uint64 for a modulus. Floats are written to `into`, if it is given."""
    dtype, (m, k), n = product.sum_dtype, a.shape[-2:], b.shape[-1]
    if k == 1 and not product.modulus:  # for which NumPy's matmul has only a scalar loop
        return np.multiply(_converted(a, dtype), _converted(b, dtype), out=into)
    if dtype.kind in "fc" or not k:
        return np.matmul(_converted(a, dtype), _converted(b, dtype), out=into)
    if product.modulus or integers.gains_from_blas(m, k, n, dtype):
        a, b = (_converted(x, x.dtype.newbyteorder("=")) for x in (a, b))
        if product.modulus:
            return integers.modular(a, b, product.modulus)
        scheme = integers.scheme_for(a, b, 8 * dtype.itemsize)
        if integers.gains_from_blas(m, k, n, dtype, scheme):  # large values take many limbs
            return integers.wrapping(a, b, scheme).astype(dtype, copy=False)
    return integers.by_loops(_converted(a, dtype), _converted(b, dtype))


def _added(product: Product, total: np.ndarray, part: np.ndarray) -> np.ndarray:
    if product.modulus:
        return add_modular(total, part, product.modulus)
    return np.add(total, part, out=total)


def _converted(x: np.ndarray, dtype: DType) -> np.ndarray:
    """What is broadcast along the batch is left for `matmul` to broadcast, and converted once."""
    if 0 in x.strides[:-2]:
        x = x[tuple(map(slice, stored_shape(x.shape[:-2], x.strides[:-2])))]
    return x.astype(dtype, copy=not x.flags.aligned)
