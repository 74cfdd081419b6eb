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
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from .errors import unseen_by_captures
from .launch import Gemm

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
        with unseen_by_captures():
            function("Create_v2")(ctypes.byref(self.handle))
        self.set_mode = function("SetMathMode", c_int)
        self.set_stream = function("SetStream_v2", c_void_p)
        self.set_workspace = function("SetWorkspace_v2", c_void_p, c_size_t)
        # Given no types, ctypes takes each argument as it is, which is the quicker.
        self.gemm, self.batched_gemm = library.cublasGemmEx, library.cublasGemmStridedBatchedEx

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
        self._library, self._stream, is_batched = library, 0, step.matrices > 1
        self._mode = _FLOAT32_PARTIAL_SUMS if step.a.dtype.itemsize == 2 else 0
        self._gemm = library.batched_gemm if is_batched else library.gemm
        self._factors = np.array([1, 0], step.sum_dtype)
        self._cells = [(c_void_p(), x.slot, x.offset) for x in (step.a, step.b, step.c)]
        self._workspace_pointer = step.workspace
        one, zero = (c_void_p(self._factors[i:].ctypes.data) for i in range(2))
        a, b, c = (
            (cell, _TYPES[x.dtype.name], max(x.row, x.column), *[c_int64(x.batch[0])] * is_batched)
            for x, (cell, _, _) in zip((step.a, step.b, step.c), self._cells, strict=True)
        )
        sizes = (int(step.b.column != 1), int(step.a.column != 1), step.n, step.m, step.k)
        last = (*[step.matrices] * is_batched, _COMPUTE[step.sum_dtype.name], _ANY_ALGORITHM)
        self._arguments = (library.handle, *sizes, one, *b, *a, zero, *c, *last)

    def aim(self, stream: int) -> None:
        self._stream = stream

    def fill(self, values: Sequence[Any]) -> None:
        for cell, slot, offset in self._cells:
            cell.value = values[slot] + offset
        self._workspace = values[self._workspace_pointer.slot] + self._workspace_pointer.offset

    def enqueue(self) -> tuple[int]:
        library = self._library
        with library.lock:
            if library.settings != (settings := (self._mode, self._stream, self._workspace)):
                library.settings = ()
                library.set_mode(library.handle, self._mode)
                library.set_stream(library.handle, self._stream)
                library.set_workspace(library.handle, self._workspace, Gemm.WORKSPACE_BYTES)
                library.settings = settings
            status = self._gemm(*self._arguments)
        return (_check(status, self._gemm, self._arguments),)
