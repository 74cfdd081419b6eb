"""Dense matrix products and transposes at the speed of the hardware."""

from .api import explain, gemm, gemv, ger, matmul, pad, row_bytes, transpose, transpose_inplace
from .matrix import Matrix
from .problem import Plan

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
