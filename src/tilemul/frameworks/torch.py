"""PyTorch tensors, on the CPU or on CUDA."""

from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .. import dtypes
from ..layout import ALIGNMENT, DType, Layout, Shape, dense_strides
from .base import BYTE, Allocator, Framework, Signature, out_of_memory


def takes(tensor_type: Any) -> bool:
    """Subclasses that intercept operations (masked, fake, sharded) are more than their memory."""
    return tensor_type.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


class PyTorch(Framework):
    name = "PyTorch"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        if (
            (array.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0
        ) and _needs_gradient(array):
            raise RuntimeError(
                "this tensor needs a gradient, which only matmul and transpose carry, "
                "without out= or a Matrix: detach it, or call under torch.no_grad()"
            )
        if array.is_neg() or array.is_conj():
            array = array.resolve_neg().resolve_conj()
        try:
            address, shape, strides = array.data_ptr(), array.shape, array.stride()
        except RuntimeError:
            kind = "nested" if array.is_nested else array.layout
            raise TypeError(f"this tensor ({kind}) has no dense memory of its own") from None
        return (
            array,
            address,
            (self, array.device, shape, strides, array.dtype, address % ALIGNMENT),
        )

    def layout(self, signature: Signature) -> Layout:
        _, _, shape, strides, dtype, skew = signature
        return Layout(tuple(shape), strides, dtypes.resolve(dtype), not skew)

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
        place = _place(device)
        strides = dense_strides(shape)  # torch.empty is a microsecond slower
        refusal = RuntimeError if device is None else torch.OutOfMemoryError

        def allocate() -> tuple[Any, int]:
            try:
                tensor = torch.empty_strided(shape, strides, dtype=own_dtype, device=place)
            except refusal:
                raise out_of_memory(shape, dtype, device) from None
            return tensor, tensor.data_ptr()

        return allocate

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        place = _place(device)

        def allocate() -> tuple[Any, int]:
            try:
                storage = torch.UntypedStorage(size, device=place)
            except torch.OutOfMemoryError:
                raise out_of_memory((size,), BYTE, device) from None
            return storage, storage.data_ptr()

        return allocate

    def stream(self, device: int) -> int:
        # The public torch.cuda.current_stream takes as long as a launch.
        return torch._C._cuda_getCurrentRawStream(device)

    def view(self, buffer: Any, layout: Layout, offset: int) -> Any:
        if min(layout.strides, default=0) < 0:
            raise ValueError("PyTorch's memory cannot be viewed with a negative step")
        dtype = getattr(torch, layout.dtype.name)
        if layout.size == 0:
            return buffer.new_empty(layout.shape, dtype=dtype)
        flat = buffer.as_strided((buffer.numel(),), (1,))
        if dtype == buffer.dtype and offset % dtype.itemsize == 0:  # which keeps a lazy sign
            flat = flat[offset // dtype.itemsize :]
        else:
            flat = flat.view(torch.uint8)[offset : offset + layout.span()[1]].view(dtype)
        return flat.as_strided(layout.shape, layout.strides)

    def from_host(self, array: np.ndarray, device: int | None) -> Any:
        raw = torch.from_numpy(array.flatten().view(np.uint8)).to(_place(device))
        return self.view(raw, Layout.dense(array.shape, array.dtype), 0)

    def as_numpy(self, array: Any) -> np.ndarray:
        dtype = dtypes.resolve(array.dtype)
        array = array.detach().cpu()
        if dtype.name.startswith(("bfloat", "float8_")):  # PyTorch does not know NumPy has them
            return array.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)
        return array.numpy()

    def check_writable(self, array: Any) -> None:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("an inference tensor is read-only outside torch.inference_mode()")

    def finish_write(self, array: Any, written: Any) -> None:
        super().finish_write(array, written)
        torch.autograd.graph.increment_version(array)


def _needs_gradient(tensor: Any) -> bool:
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.ADInplaceOrView):
        return False  # inside one of PyTorch's own operators, which carries it
    has_tangent = forward_ad.unpack_dual(tensor).tangent is not None
    return has_tangent or (tensor.requires_grad and torch.is_grad_enabled())


def _place(device: int | None) -> Any:
    return torch.device("cpu") if device is None else torch.device("cuda", device)


FRAMEWORK = PyTorch()
