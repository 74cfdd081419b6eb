"""PyTorch tensors, on the CPU or on CUDA."""

from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .. import dtypes
from ..layout import ALIGNMENT, DType, Layout, Shape, dense_strides
from .base import Allocator, Framework, Signature, out_of_memory


def takes(tensor_type: Any) -> bool:
    """Subclasses that intercept operations (masked, fake, sharded) are more than their memory."""
    return tensor_type.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


class PyTorch(Framework):
    name = "PyTorch"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        if (array.requires_grad and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None
        ):
            raise RuntimeError(
                "this tensor needs a gradient, which tilemul does not carry: "
                "detach it, or call under torch.no_grad()"
            )
        if array.layout is not torch.strided or array.is_nested:
            kind = "nested" if array.is_nested else array.layout
            raise TypeError(f"tilemul takes dense tensors, not {kind} ones")
        if array.is_neg() or array.is_conj():
            array = array.resolve_neg().resolve_conj()
        address = array.data_ptr()
        aligned = address % ALIGNMENT == 0
        return array, address, (self, array.device, array.shape, array.stride(), array.dtype, aligned)

    def layout(self, signature: Signature) -> Layout:
        _, _, shape, strides, dtype, aligned = signature
        return Layout(tuple(shape), strides, dtypes.resolve(dtype), aligned)

    def device(self, signature: Signature) -> int | None:
        device = signature[1]
        if device.type == "cpu":
            return None
        if device.type == "cuda" and torch.version.hip is None:
            return device.index
        where = "ROCm" if device.type == "cuda" else device
        raise RuntimeError(f"tilemul has no back end for tensors on {where}")

    def allocator(self, shape: Shape, dtype: DType, device: int | None) -> Allocator:
        own_dtype = getattr(torch, dtype.name)
        place = torch.device("cpu") if device is None else torch.device("cuda", device)
        strides = dense_strides(shape)  # torch.empty is a microsecond slower
        refusal = RuntimeError if device is None else torch.OutOfMemoryError

        def allocate() -> tuple[Any, int]:
            try:
                tensor = torch.empty_strided(shape, strides, dtype=own_dtype, device=place)
            except refusal:
                raise out_of_memory(shape, dtype, device) from None
            return tensor, tensor.data_ptr()

        return allocate

    def stream(self, device: int) -> int:
        # The public torch.cuda.current_stream takes as long as a launch.
        return torch._C._cuda_getCurrentRawStream(device)

    def as_numpy(self, array: Any) -> np.ndarray:
        if array.dtype == torch.bfloat16:
            return array.detach().view(torch.int16).numpy().view(dtypes.resolve("bfloat16"))
        return array.detach().numpy()

    def check_writable(self, array: Any) -> None:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("an inference tensor is read-only outside torch.inference_mode()")

    def finish_write(self, array: Any, written: Any) -> None:
        super().finish_write(array, written)
        torch.autograd.graph.increment_version(array)


FRAMEWORK = PyTorch()
