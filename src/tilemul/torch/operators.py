"""`matmul` and `transpose` as PyTorch operators, which autograd, vmap and tracers can see."""

from typing import Any

import torch
from torch import Tensor

from .. import calls, dtypes
from ..layout import Layout, dense_strides
from ..rules import Move, Multiply


@torch.library.custom_op("tilemul::matmul", mutates_args=())
def matmul(
    a: Tensor,
    b: Tensor,
    backend: str | None,
    kernel: str | None,
    precision: str,
    dtype: torch.dtype | None,
    mod: int | None,
    batch_invariant: bool,
) -> Tensor:
    """Of matrices only: vectors have been given an axis."""
    _refuse_tangents()
    request = Multiply("matmul", backend, kernel, precision, dtype, mod, batch_invariant)
    return calls.run_pair(request, a, b)


@torch.library.custom_op("tilemul::transpose", mutates_args=())
def transpose(a: Tensor, backend: str | None, kernel: str | None, conj: bool) -> Tensor:
    _refuse_tangents()
    return calls.run(Move("transpose", backend, kernel, conj), (a,), None)


def _refuse_tangents() -> None:
    """PyTorch would give a bare operator's tangent as zero. `gradients` turns forward mode off."""
    if torch.autograd.forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
        raise RuntimeError("tilemul's operators have no forward mode inside a recorded graph")


@matmul.register_fake
def _empty_product(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    # Sizes may be symbols, which our rules would pin to today's values: they give only the type.
    layouts = [Layout.dense((1,) * x.ndim, dtypes.resolve(x.dtype)) for x in (a, b)]
    dtype = Multiply("matmul", *options).pose(layouts, None).result.dtype
    torch._check_value(
        a.shape[-1] == b.shape[-2],
        lambda: f"matmul got shapes {a.shape} and {b.shape}: the inner sizes differ",
    )
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return a.new_empty_strided(shape, dense_strides(shape), dtype=getattr(torch, dtype.name))


@transpose.register_fake
def _empty_transpose(a: Tensor, *options: Any) -> Tensor:
    return a.new_empty_strided(a.mT.shape, dense_strides(a.mT.shape))


@matmul.register_vmap
def _mapped_product(
    info: Any, axes: Any, a: Tensor, b: Tensor, *options: Any
) -> tuple[Tensor, int]:
    a, b = (_mapped_first(x, axis) for x, axis in zip((a, b), axes, strict=False))
    # Batches broadcast from the right, and the mapped axes must stay in line on the left.
    a, b = (x[:, *[None] * (max(a.ndim, b.ndim) - x.ndim)] for x in (a, b))
    return matmul(a, b, *options), 0


@transpose.register_vmap
def _mapped_transpose(info: Any, axes: Any, a: Tensor, *options: Any) -> tuple[Tensor, int]:
    return transpose(_mapped_first(a, axes[0]), *options), 0


def _mapped_first(x: Tensor, axis: int | None) -> Tensor:
    return x[None] if axis is None else x.movedim(axis, 0)
