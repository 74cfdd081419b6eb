"""Dense matrix products and transposes at the speed of the hardware."""

import importlib
from typing import TYPE_CHECKING, Any

from .api import explain, gemm, gemv, ger, matmul, pad, row_bytes, transpose, transpose_inplace
from .matrix import Matrix
from .problem import Plan

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> Any:
        if name == "torch":  # it imports PyTorch, so it waits to be asked for
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Matrix",
    "Plan",
    "explain",
    "gemm",
    "gemv",
    "ger",
    "matmul",
    "pad",
    "row_bytes",
    "transpose",
    "transpose_inplace",
]
