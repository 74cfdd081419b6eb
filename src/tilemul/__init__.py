"""Dense matrix products and transposes at the speed of the hardware."""

from .api import explain, gemm, gemv, ger, matmul
from .problem import Plan

__all__ = ["Plan", "explain", "gemm", "gemv", "ger", "matmul"]
