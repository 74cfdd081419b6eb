"""The operators' derivatives. They are made of the operators, so they have derivatives too."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..layout import Shape
from ..rules import Multiply
from . import operators


def is_transformed() -> bool:
    """Whether forward mode or `torch.func` is at work. An operator's own formula serves neither."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def matmul(a: Tensor, b: Tensor, request: Multiply) -> Tensor:
    options = (
        request.backend,
        request.kernel,
        request.precision,
        request.dtype,
        request.mod,
        request.batch_invariant,
    )
    return (_Product.apply if is_transformed() else operators.matmul)(a, b, *options)


def transpose(a: Tensor, backend: str | None, kernel: str | None, conj: bool) -> Tensor:
    return (_Transpose.apply if is_transformed() else operators.transpose)(a, backend, kernel, conj)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return operators.matmul(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _describe_product(ctx, inputs, output)
        ctx.save_for_backward(*inputs[:2])  # vmap needs the two lists to be alike
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        (a, b), for_a, for_b = ctx.saved_tensors, None, None
        if grad is not None and ctx.needs_input_grad[0]:
            for_a = _gradient(ctx.operands[0], grad, b.mH, ctx.request)
        if grad is not None and ctx.needs_input_grad[1]:  # a sum over the rows depends on them all
            request = ctx.request._replace(batch_invariant=False)
            for_b = _gradient(ctx.operands[1], a.mH, grad, request)
        return for_a, for_b, *[None] * 6

    @staticmethod
    def jvp(ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None, *_: None) -> Tensor:
        a, b = ctx.saved_tensors
        pairs = [
            (x, y) for x, y in ((a_tangent, b), (a, b_tangent)) if x is not None and y is not None
        ]
        first, *second = (matmul(x, y, ctx.request) for x, y in pairs)
        return sum(second, first)


def _describe_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, *options = inputs
    # A named kernel may not take the gradients' shapes or types.
    ctx.request = Multiply("matmul", *options)._replace(kernel=None, dtype=output.dtype)
    ctx.operands = (a.shape, a.dtype), (b.shape, b.dtype)
    ctx.set_materialize_grads(False)  # zeros times an Inf would be NaN


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """An operand is kept only for the other's gradient."""
    _describe_product(ctx, inputs, output)
    (a, b), (for_a, for_b) = inputs[:2], ctx.needs_input_grad[:2]
    ctx.save_for_backward(a if for_b else None, b if for_a else None)


def _gradient(operand: tuple[Shape, Any], left: Tensor, right: Tensor, request: Multiply) -> Tensor:
    """`left @ right`, summed over the batch axes along which `operand` was broadcast.

    Those axes join the product's own sum, so no gradient is stored for each matrix of the batch.
    """
    (shape, dtype), ndim = operand, max(left.ndim, right.ndim)
    batch = (1,) * (ndim - len(shape)) + shape[:-2]
    summed = [axis for axis, size in enumerate(batch) if size == 1]
    if count := len(summed):
        left, right = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (left, right))
        left = left.movedim(summed, list(range(-1 - count, -1))).flatten(-1 - count)
        right = right.movedim(summed, list(range(-2 - count, -2))).flatten(-2 - count, -2)
    request = request._replace(dtype=torch.promote_types(request.dtype, dtype))
    total = matmul(left, right, request).reshape(shape)
    return total if dtype.is_complex else total.real


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return operators.transpose(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.backend, _, ctx.conj = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return transpose(grad, ctx.backend, None, ctx.conj), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return transpose(tangent, ctx.backend, None, ctx.conj)


operators.matmul.register_autograd(_Product.backward, setup_context=_save_for_backward)
operators.transpose.register_autograd(_Transpose.backward, setup_context=_Transpose.setup_context)
