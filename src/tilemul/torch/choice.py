"""Which of PyTorch's products are worth taking. In doubt, PyTorch keeps them."""

import warnings

from .. import dtypes
from ..backends import cuda
from ..backends.cuda import plan as planner
from ..backends.cuda.gpu import Gpu
from ..layout import ALIGNMENT
from ..problem import Product

# Under these sizes a call takes as long as the host needs to launch it, whoever does.
_LEAST_FLOPS = 2**30
_LEAST_BYTES = 2**22

_START_SECONDS = 6e-6  # of any call: our own estimates count it too
_NARROW = 16  # with two sizes this small, most of each of cuBLAS's tiles is empty
_UNALIGNED_SHARE = 0.16  # of an H200's tensor cores, that cuBLAS uses when rows are not aligned


def is_candidate(p: Product) -> bool:
    """Whether a product of this size and type could be ours, with some strides."""
    return _is_missing(p) or _is_narrow(p) or p.flops >= _LEAST_FLOPS


def is_ours(p: Product, ordinal: int) -> bool:
    if _is_missing(p):
        return True
    narrow = _is_narrow(p)
    if not (narrow or _leaves_tensor_cores_idle(p)):
        return False  # without starting the planner, or importing Triton
    try:
        gpu = cuda.device(ordinal).gpu
        plan = planner.plan(p, gpu)
    except TypeError:  # no kernel takes it
        return False
    except RuntimeError as error:
        warnings.warn(f"tilemul leaves cuda:{ordinal} to PyTorch: {error}", stacklevel=1)
        return False
    is_faster = narrow or plan.seconds < _least_cublas_seconds(p, gpu)
    return is_faster and plan.kernel != "cublas"


def _is_missing(p: Product) -> bool:
    """PyTorch has no integer products on CUDA."""
    return dtypes.kind(p.sum_dtype) <= dtypes.INTEGER


def _is_narrow(p: Product) -> bool:
    """Batches of tiny matrices, tall times small, and long sums. A lone dot product is not one."""
    is_dot = p.matrices == p.m == p.n == 1
    return sorted((p.m, p.k, p.n))[1] <= _NARROW and p.moved_bytes >= _LEAST_BYTES and not is_dot


def _leaves_tensor_cores_idle(p: Product) -> bool:
    """Whether it is large, and cuBLAS would use the tensor cores poorly or not at all."""
    if p.flops < _LEAST_FLOPS:
        return False
    if p.c.dtype.itemsize == 2:
        return any(max(x.row, x.column) * 2 % ALIGNMENT for x in (p.a, p.b, p.c))
    return p.c.dtype.name in ("float32", "complex64")


def _least_cublas_seconds(p: Product, gpu: Gpu) -> float:
    """At the plain multiply-add's full rate, which no kernel reaches without tensor cores."""
    rate = gpu.fma_rate / (4 if p.c.dtype.kind == "c" else 1)
    if p.c.dtype.itemsize == 2:
        rate = max(rate, _UNALIGNED_SHARE * gpu.tensor_rate)
    return _START_SECONDS + p.flops / 2 / (rate * gpu.processors)
