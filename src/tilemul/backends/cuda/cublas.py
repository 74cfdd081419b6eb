"""cuBLAS, where it is installed, through a handle of our own that no framework's flags reach.

It takes six functions, so they are called with ctypes, which saves a dependency.
"""

import ctypes
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from .launch import Gemm
from .program import checked

_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE = {"float32": 68, "complex64": 68, "float64": 70, "complex128": 70}
_FLOAT32_PARTIAL_SUMS = 16
_ANY_ALGORITHM = -1
_OUT_OF_MEMORY = 3
# These make it round otherwise. Its pedantic mode would ignore them, but is a quarter slower.
_OVERRIDES = (
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
)


def load() -> "Cublas | None":
    """The device's context must be current."""
    if all(os.environ.get(name, "0") == "0" for name in _OVERRIDES):
        with suppress(DynamicLibNotFoundError):
            return Cublas(ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path))
    return None


class Cublas:
    def __init__(self, library: ctypes.CDLL) -> None:
        def function(name: str, *types: Any) -> Any:
            found = getattr(library, f"cublas{name}")
            found.argtypes, found.errcheck = (c_void_p, *types), _check
            return found

        self.lock, self.handle = threading.Lock(), c_void_p()
        self.settings: tuple[int, ...] = ()  # the handle's, which calls in a loop tend to repeat
        # It allocates, which would spoil a graph that is being captured.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        before = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            function("Create_v2")(ctypes.byref(self.handle))
        finally:
            driver.cuThreadExchangeStreamCaptureMode(before)
        self.set_mode = function("SetMathMode", c_int)
        self.set_stream = function("SetStream_v2", c_void_p)
        self.set_workspace = function("SetWorkspace_v2", c_void_p, c_size_t)
        one = (c_void_p, c_int, c_int)  # address, type and row stride
        self.gemm, self.batched_gemm = (
            function(name, *[c_int] * 5, c_void_p, *x, *x, c_void_p, *x, *[c_int] * last)
            for name, x, last in (("GemmEx", one, 2), ("GemmStridedBatchedEx", (*one, c_int64), 3))
        )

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
        self._is_batched, self._stream = step.matrices > 1, 0
        self._mode = _FLOAT32_PARTIAL_SUMS if step.a.dtype.itemsize == 2 else 0
        self._gemm = library.batched_gemm if self._is_batched else library.gemm

    def aim(self, stream: int) -> None:
        self._stream = stream

    def fill(self, values: Sequence[Any]) -> None:
        step, one = self._step, self._factors.ctypes.data
        a, b, c = (
            (
                values[x.slot] + x.offset,
                _TYPES[x.dtype.name],
                max(x.row, x.column),
                *x.batch[: self._is_batched],
            )
            for x in (step.a, step.b, step.c)
        )
        sizes = (step.b.column != 1, step.a.column != 1, step.n, step.m, step.k)
        last = (*[step.matrices] * self._is_batched, _COMPUTE[step.sum_dtype.name], _ANY_ALGORITHM)
        self._arguments = (*sizes, one, *b, *a, one + self._factors.itemsize, *c, *last)
        self._workspace = values[step.workspace.slot] + step.workspace.offset

    def enqueue(self) -> tuple[int]:
        library = self._library
        with library.lock:
            if library.settings != (settings := (self._mode, self._stream, self._workspace)):
                library.settings = ()
                library.set_mode(library.handle, self._mode)
                library.set_stream(library.handle, self._stream)
                library.set_workspace(library.handle, self._workspace, Gemm.WORKSPACE_BYTES)
                library.settings = settings
            return (self._gemm(library.handle, *self._arguments),)
