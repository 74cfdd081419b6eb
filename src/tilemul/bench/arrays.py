"""The benchmark's data, made where it will be used: by PyTorch or CuPy on a GPU, else by NumPy."""

import importlib
import math
from contextlib import suppress
from typing import Any

import numpy as np

from .. import dtypes
from ..backends import cuda
from ..frameworks import FRAMEWORKS

LAYOUTS = ("transposed", "padded", "stepped", "offset")


def installed(name: str) -> Any:
    with suppress(ImportError):
        return importlib.import_module(name)
    return None


class Arrays:
    def __init__(self, backend: str | None) -> None:
        self.xp: Any = np
        self.where: dict[str, str] = {}
        if backend != "cpu" and _has_gpu():
            if (torch := installed("torch")) and torch.cuda.is_available():
                self.xp, self.where = torch, {"device": "cuda"}
            else:
                self.xp = installed("cupy") or np
        self.name: str = self.xp.__name__
        self.on_gpu = self.xp is not np
        self.holders = ["Matrix", *["CuPy"] * bool(self.name == "torch" and installed("cupy"))]
        (self.xp.manual_seed if self.name == "torch" else self.xp.random.seed)(0)

    def wait(self, result: Any = None) -> None:
        if self.name == "torch":
            self.xp.cuda.synchronize()
        elif self.name == "cupy":
            self.xp.cuda.Device().synchronize()

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name) if self.name == "torch" else dtypes.resolve(name)

    def cast(self, array: Any, dtype: str) -> Any:
        return self.xp.asarray(array, dtype=self.dtype(dtype))

    def copy(self, array: Any) -> Any:
        """Dense, with the last axis along memory."""
        result = self.empty(tuple(array.shape), dtypes.resolve(array.dtype).name)
        result[...] = array
        return result

    def to_host(self, array: Any) -> np.ndarray:
        return FRAMEWORKS[type(array)].as_numpy(self.copy(array))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=self.dtype(dtype), **self.where)

    def _random(self, kind: str, *shape: int) -> Any:
        source = self.xp if self.name == "torch" else self.xp.random
        return getattr(source, kind)(*shape, **self.where)

    def make(self, shape: tuple[int, ...], dtype: str, data: str) -> Any:
        xp, kind = self.xp, dtypes.resolve(dtype).kind
        if kind in "iu":
            return self._integers(shape, dtype, data)
        x = self._random("rand" if data == "uniform" else "randn", *shape)
        if kind == "b":  # sparse, or every result would be true
            x = abs(x) < max(shape[-2:]) ** -0.5
        elif kind == "c":
            x = x + 1j * self._random("randn", *shape)
        elif data.endswith("softmax"):  # most of a peaked row is too small for float16 slices
            x = xp.exp((2 if data == "softmax" else 8) * (x - xp.amax(x, -1)[..., None]))
            x = x / x.sum(-1)[..., None]
        elif data == "triangular":
            x = xp.tril(x)
        elif data == "scaled rows":
            x = x * 10 ** (40 * self._random("rand", *shape[:-1], 1) - 20)
        return self.cast(x, dtype)

    def _integers(self, shape: tuple[int, ...], dtype: str, data: str) -> Any:
        """Over the type's whole range, or of so many bits and a sign, as in "15 bits"."""
        size, source = dtypes.resolve(dtype).itemsize, self.xp
        source = source if self.name == "torch" else source.random
        raw = source.randint(0, 256, (math.prod(shape) * size,), dtype=self.xp.uint8, **self.where)
        x = raw.view(self.dtype(dtype)).reshape(shape)
        return x >> 8 * size - 1 - int(data.split()[0]) if data.endswith("bits") else x

    def lay_out(self, x: Any, layout: str) -> Any:
        """The same values in one of LAYOUTS. "broadcast" keeps the first matrix alone."""
        if layout == "dense" or x.ndim < 2:
            return x
        if layout == "broadcast":
            return self.copy(x[0])
        *batch, rows, columns = x.shape
        name = dtypes.resolve(x.dtype).name
        if layout == "transposed":
            copy = self.empty((*batch, columns, rows), name).swapaxes(-1, -2)
        elif layout == "stepped":
            copy = self.empty((*batch, rows, 2 * columns), name)[..., ::2]
        elif layout == "offset":
            copy = self.empty((math.prod(x.shape) + 1,), name)[1:].reshape(x.shape)
        else:
            copy = self.empty((*batch, rows, (columns // 32 + 1) * 32), name)[..., :columns]
        copy[...] = x
        return copy


def _has_gpu() -> bool:
    with suppress(RuntimeError):
        return bool(cuda.describe())
    return False
