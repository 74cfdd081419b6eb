"""cuBLAS, where it is installed, through a handle of our own that no framework's flags reach.

It takes five functions, so they are called with ctypes: importing bindings takes far longer.
"""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.pathfinder import load_nvidia_dynamic_lib

from .launch import Gemm
from .program import checked

_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
# "Pedantic" keeps out emulation and TF32, which environment variables can switch on.
_COMPUTE = {"float32": 68, "complex64": 69, "float64": 71, "complex128": 71}
_FLOAT32_PARTIAL_SUMS = 16
_ANY_ALGORITHM = -1
_OUT_OF_MEMORY = 3
_MATRICES = (c_void_p, c_int, c_int, c_int64)  # address, type, row stride, matrix stride


class Cublas:
    """The device's context must be current."""

    def __init__(self) -> None:
        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)

        def function(name: str, *types: Any) -> Any:
            found = getattr(library, f"cublas{name}")
            found.argtypes, found.errcheck = (c_void_p, *types), _check
            return found

        self.lock, self.handle = threading.Lock(), c_void_p()
        # It allocates, which would spoil a graph that is being captured.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        before = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            function("Create_v2")(ctypes.byref(self.handle))
        finally:
            driver.cuThreadExchangeStreamCaptureMode(before)
        function("SetMathMode", c_int)(self.handle, _FLOAT32_PARTIAL_SUMS)
        self.set_stream = function("SetStream_v2", c_void_p)
        self.set_workspace = function("SetWorkspace_v2", c_void_p, c_size_t)
        operands = (c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES)
        self.gemm = function("GemmStridedBatchedEx", *[c_int] * 5, *operands, *[c_int] * 3)

    def bound(self, step: Gemm) -> "BoundGemm":
        return BoundGemm(step, self)


def _check(status: int, function: Any, arguments: Any) -> int:
    if status:
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"{function.__name__} failed with status {status}")
    return status


class BoundGemm:
    """A step of a Program. cuBLAS counts by columns, so it is asked for c.T = b.T @ a.T."""

    def __init__(self, step: Gemm, library: Cublas) -> None:
        self._step, self._library = step, library
        self._factors = np.array([1, 0], step.sum_dtype)
        self._stream = 0

    def aim(self, stream: int) -> None:
        self._stream = stream

    def fill(self, values: Sequence[Any]) -> None:
        step, one = self._step, self._factors.ctypes.data
        a, b, c = (
            (values[x.slot] + x.offset, _TYPES[x.dtype.name], max(x.row, x.column), *x.batch)
            for x in (step.a, step.b, step.c)
        )
        sizes = (step.b.column != 1, step.a.column != 1, step.n, step.m, step.k)
        last = (step.matrices, _COMPUTE[step.sum_dtype.name], _ANY_ALGORITHM)
        self._arguments = (*sizes, one, *b, *a, one + self._factors.itemsize, *c, *last)
        self._workspace = values[step.workspace.slot] + step.workspace.offset

    def enqueue(self) -> tuple[int]:
        library = self._library
        with library.lock:
            library.set_stream(library.handle, self._stream)
            library.set_workspace(library.handle, self._workspace, Gemm.WORKSPACE_BYTES)
            return (library.gemm(library.handle, *self._arguments),)
