"""PyTorch's products, as kernels for its dispatcher.

`@`, `einsum`, `nn.Linear` and their gradients all come down to these operators. A call that we
would not speed up, or that PyTorch refuses, goes on to the kernel that was there before.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code

from .. import api, calls, dtypes
from ..layout import Layout, Shape, dense_strides
from ..problem import Product
from ..rules import PLAIN_MATMUL
from . import choice

# The dimensions of the two operands, which are the last of an operator's arguments. An addend may
# come first. Compiled graphs call the forms with `out`.
OPERATORS = {
    "dot": (1, 1),
    **dict.fromkeys(("mv", "addmv"), (2, 1)),
    **dict.fromkeys(("mm", "mm.out", "addmm", "addmm.out"), (2, 2)),
    **dict.fromkeys(("bmm", "bmm.out", "baddbmm", "baddbmm.out"), (3, 3)),
}

# Adding to the result takes fewer passes over it than `gemm`, but would round a half type twice.
_ADDED_AFTERWARDS = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def kernel(name: str, key: str) -> Callable[..., Any]:
    """Ours for the operator `name`, around the one that the dispatch key has now."""
    theirs = torch.library.get_kernel(f"aten::{name}", key).call_boxed
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    dimensions = OPERATORS[name]

    def override(*tensors: Any, **options: Any) -> Any:
        a, b = tensors[-2], tensors[-1]
        if is_candidate(a.dtype, a.shape, b.numel()):
            result = _if_ours(dimensions, tensors, options)
            if result is not None:
                return result
        return theirs(keys, *tensors, **options)

    def of_two(a: Any, b: Any) -> Any:
        """Most of a model's products come here, and its small ones pay for every instruction."""
        return override(a, b) if is_candidate(a.dtype, a.shape, b.numel()) else theirs(keys, a, b)

    # Dynamo would compile them between a program's graphs. `compiler.disable` costs 0.4 us a call.
    for function in (override, of_two):
        skip_code(function.__code__)
    return of_two if name in ("mm", "bmm") else override


@lru_cache(maxsize=4096)
@torch.compiler.disable
def is_candidate(dtype: Any, a_shape: Shape, b_size: int) -> bool:
    """b's shape follows from its size, which is the quicker to ask for."""
    inner = (*a_shape[:-2], *a_shape[-1:])
    b_shape = (*inner, b_size // max(math.prod(inner), 1))
    posed = _posed(dtype, a_shape, dense_strides(a_shape), b_shape, dense_strides(b_shape))
    return posed is not None and choice.is_candidate(posed[0])


@torch.compiler.disable
def _if_ours(dimensions: tuple[int, int], tensors: tuple[Any, ...], options: Any) -> Any:
    *addends, a, b = tensors
    if (a.ndim, b.ndim) != dimensions or _wants_tf32(a):
        return None
    shape = shape_if_ours(a.get_device(), a.dtype, a.shape, a.stride(), b.shape, b.stride())
    if shape is None or not _fits(shape, tensors, options.get("out")):
        return None
    try:
        with torch._C._AutoDispatchBelowADInplaceOrView():  # autograd has seen this call already
            return _product(shape, a, b, *addends, **options)
    except MemoryError as error:  # programs that search for a batch size catch PyTorch's kind
        raise torch.OutOfMemoryError(f"CUDA out of memory: {error}") from None


@lru_cache(maxsize=4096)
def shape_if_ours(device: int, *operands: Any) -> Shape | None:
    """The shape of the result, or None for a product that is left to PyTorch."""
    posed = _posed(*operands)
    return posed[1] if posed and choice.is_ours(posed[0], device) else None


def _posed(
    own_dtype: Any, a_shape: Shape, a_strides: Shape, b_shape: Shape, b_strides: Shape
) -> tuple[Product, Shape] | None:
    if a_shape[:-2] != b_shape[:-2]:  # these operators do not broadcast
        return None
    try:
        dtype = dtypes.resolve(own_dtype)
        a, b = Layout(tuple(a_shape), a_strides, dtype), Layout(tuple(b_shape), b_strides, dtype)
        product, result, _ = PLAIN_MATMUL.pose((a, b), None)
    except (TypeError, ValueError):  # PyTorch knows the type, or has its own words for the fault
        return None
    assert isinstance(product, Product)
    return product, result.shape


def _wants_tf32(a: Any) -> bool:
    return (
        a.dtype in (torch.float32, torch.complex64)
        and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


def _fits(shape: Shape, tensors: tuple[Any, ...], out: Any) -> bool:
    """Whether PyTorch would take these arguments as they are."""
    *addends, a, b = tensors
    others = (*addends, b) if out is None else (*addends, b, out)
    return (
        all(x.dtype == a.dtype and x.device == a.device for x in others)
        and all(_expands(x.shape, shape) for x in addends)
        and (out is None or out.shape == shape or out.numel() == 0)
    )


def _expands(given: Shape, shape: Shape) -> bool:
    sizes = zip(reversed(given), reversed(shape), strict=False)
    return len(given) <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)


def is_bias(addend: Any, shape: Shape) -> bool:
    """Whether a kernel can add it as it stores the result: all rows of one matrix share it."""
    is_row = addend.ndim < 2 or addend.shape[0] == 1 or addend.stride(0) == 0
    return len(shape) == 2 and shape[0] > 0 and is_row and not addend.is_complex()


def _product(
    shape: Shape,
    a: Any,
    b: Any,
    addend: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    out: Any = None,
) -> Any:
    """`alpha a @ b + beta addend`."""
    if out is not None and out.shape != shape:
        out.resize_(shape)
    if addend is None:
        return calls.run(PLAIN_MATMUL, (a, b), out)
    if out is not None and any(torch._C._is_alias_of(out, x) for x in (a, b, addend)):
        return out.copy_(_product(shape, a, b, addend, alpha=alpha, beta=beta))
    if alpha == beta == 1 and is_bias(addend, shape):
        return calls.run(PLAIN_MATMUL, (a, b, addend.expand(shape)[0]), out)
    if alpha == beta == 1 and a.dtype in _ADDED_AFTERWARDS:
        return _product(shape, a, b, out=out).add_(addend)
    c = a.new_empty(shape) if out is None else out
    return api.gemm(a, b, c.copy_(addend), alpha=alpha, beta=beta)
