"""The path of a call that PyTorch must see: it needs a gradient, or is being traced or mapped."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .. import calls, dtypes, matrix
from ..frameworks import FRAMEWORKS
from ..frameworks.torch import FRAMEWORK
from ..rules import Move, Multiply, Request
from . import gradients


def run(request: Request, inputs: tuple[Any, ...], out: Any, *factors: calls.Factors) -> Any:
    # Under a transform, a compiled graph would hold the bare operator and drop a tangent.
    if (
        out is None
        and all(isinstance(x, Tensor) for x in inputs)
        and not gradients.is_transformed()
    ):
        return _as_operator(request, *inputs)
    return _between_graphs(request, inputs, out, *factors)


@torch.compiler.disable
def _between_graphs(request: Request, inputs: tuple[Any, ...], out: Any, *factors: Any) -> Any:
    if out is None and all(isinstance(x, Tensor) or _is_numpy(x) for x in inputs):
        return _as_operator(request, *map(_as_tensor, inputs))
    return unrecorded(request.name, matrix.run, request, inputs, out, *factors)


@torch.compiler.disable
def unrecorded(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A call that is no operator. It raises by itself if a tensor needs a gradient."""
    if torch.jit.is_tracing() or get_proxy_mode() or torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            f"a trace or a torch.func transform cannot follow this {name}: only matmul and "
            "transpose of tensors, without out=, are PyTorch operators"
        )
    return function(*arguments, **options)


def _as_operator(request: Request, *tensors: Tensor) -> Tensor:
    if min(x.ndim for x in tensors) < (2 if isinstance(request, Move) else 1):
        shapes = " and ".join(str(tuple(x.shape)) for x in tensors)
        raise ValueError(f"{request.name} got {shapes}: an operand has too few dimensions")
    if isinstance(request, Move):
        return gradients.transpose(tensors[0], request.backend, request.kernel, bool(request.conj))
    return _product(request, *tensors)


def _product(request: Multiply, a: Tensor, b: Tensor) -> Tensor:
    if not (request.dtype is None or isinstance(request.dtype, torch.dtype)):
        request = request._replace(dtype=_own_dtype(request.dtype))
    c = gradients.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, request)
    c = c.squeeze(-2) if a.ndim == 1 else c
    return c.squeeze(-1) if b.ndim == 1 else c


@torch.compiler.assume_constant_result
def _own_dtype(dtype: Any) -> Any:
    return getattr(torch, dtypes.resolve(dtype).name)


def _is_numpy(x: Any) -> bool:
    return not isinstance(x, matrix.Matrix) and FRAMEWORKS[type(x)] is FRAMEWORKS[np.ndarray]


def _as_tensor(x: Any) -> Tensor:
    """A NumPy array is copied: autograd could not tell if it changed before the backward pass."""
    if isinstance(x, Tensor):
        return x
    array = np.asarray(x)
    return FRAMEWORK.from_host(array.astype(dtypes.resolve(array.dtype), copy=False), None)
