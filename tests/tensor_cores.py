"""Gives Triton's interpreter the arithmetic of Hopper's tensor cores, and a right bfloat16.

One instruction adds 16 exact products to its sum. It cuts each of them off 25 bits under the
largest exponent among them, and then cuts the result to 24 bits. For float32 products of 1024
terms, normal or uniform, this model gives the errors that an H200 gives, to two digits.
"""

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

TERMS = 16
plain_cast = InterpreterBuilder.cast_impl


def values(handle):
    return handle.data.view(ml_dtypes.bfloat16) if handle.dtype == tl.bfloat16 else handle.data


def exponents(x, least):
    """Of the leading bit. A subnormal counts as the least normal number, and zero not at all."""
    return np.where(x == 0, -400, np.maximum(np.frexp(x)[1] - 1, least)).astype(np.int16)


def cut(x, exponent):
    unit = np.ldexp(1.0, exponent)
    return np.trunc(x / unit) * unit


def accumulate(a, b, total):
    """`total + a @ b`. Integers come back exact, for the caller to wrap or to saturate."""
    if a.dtype.kind == "i":
        return total + (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    least = ml_dtypes.finfo(a.dtype).minexp
    a, b, result = a.astype(np.float64), b.astype(np.float64), total.astype(np.float64)
    for k in range(0, len(b), TERMS):
        left, right = a[:, k : k + TERMS].T[:, :, None], b[k : k + TERMS, None]
        if left.any() and right.any():
            largest = (exponents(left, least) + exponents(right, least)).max(0)
            last = np.maximum(largest, exponents(result, -126)) - 25
            unit, terms = np.ldexp(1.0, last), left * right
            terms /= unit
            result = cut(result, last) + np.trunc(terms, terms).sum(0) * unit
            result = cut(result, exponents(result, -126) - 23)
        else:
            result += a[:, k : k + TERMS] @ b[k : k + TERMS]  # zeros, or NaN
    return result.astype(np.float32)


def dot(builder, a, b, total, *options):
    if a.dtype.primitive_bitwidth > 16:
        result = total.data  # multiply-adds, in order; the interpreter's own calls BLAS
        for column, row in zip(a.data.T.astype(np.float64), b.data, strict=True):
            result = (result + column[:, None] * row).astype(result.dtype)
        return TensorHandle(result, total.dtype.scalar)
    result = accumulate(values(a), values(b), total.data)
    if result.dtype.kind == "i":  # Triton asks the older instructions to saturate
        result = result.clip(-(2**31), 2**31 - 1).astype(np.int32)
    return TensorHandle(result, total.dtype.scalar)


def cast(builder, source, kind):
    if kind.scalar == tl.bfloat16:
        return TensorHandle(values(source).astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    if source.dtype == tl.bfloat16:
        source = TensorHandle(values(source).astype(np.float32), tl.float32)
    return plain_cast(builder, source, kind)


def install():
    InterpreterBuilder.create_dot = dot
    InterpreterBuilder.cast_impl = cast
    InterpreterBuilder.get_bf16 = lambda builder, value: cast(
        builder, TensorHandle(np.float32([value]), tl.float32), tl.bfloat16
    )
