"""The benchmark's data, made where it will be used: by PyTorch or CuPy on a GPU, else by NumPy."""

import importlib
from contextlib import suppress
from typing import Any

import numpy as np

from .. import dtypes
from ..backends import cuda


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

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=self.dtype(dtype), **self.where)

    def _random(self, kind: str, *shape: int) -> Any:
        source = self.xp if self.name == "torch" else self.xp.random
        return getattr(source, kind)(*shape, **self.where)

    def make(self, shape: tuple[int, ...], dtype: str, data: str) -> Any:
        xp = self.xp
        x = self._random("rand" if data == "uniform" else "randn", *shape)
        if dtypes.resolve(dtype).kind in "iu":
            bits = min(8 * dtypes.resolve(dtype).itemsize - 1, 15 if data == "15 bits" else 63)
            x = self.cast(xp.sin(self.cast(x, "float64") * 99) * (0.99 * 2.0**bits), "int64")
        elif dtypes.resolve(dtype).kind == "c":
            x = x + 1j * self._random("randn", *shape)
        elif data.endswith("softmax"):  # most of a peaked row is too small for float16 slices
            x = xp.exp((2 if data == "softmax" else 8) * (x - xp.amax(x, -1)[..., None]))
            x = x / x.sum(-1)[..., None]
        elif data == "triangular":
            x = xp.tril(x)
        elif data == "scaled rows":
            x = x * 10 ** (40 * self._random("rand", *shape[:-1], 1) - 20)
        return self.cast(x, dtype)

    def lay_out(self, x: Any, layout: str) -> Any:
        """The same values, transposed in memory or in longer rows."""
        if layout == "dense" or x.ndim < 2:
            return x
        *batch, rows, columns = x.shape
        name = dtypes.resolve(x.dtype).name
        if layout == "transposed":
            copy = self.empty((*batch, columns, rows), name).swapaxes(-1, -2)
        else:
            copy = self.empty((*batch, rows, (columns // 32 + 1) * 32), name)[..., :columns]
        copy[...] = x
        return copy


def _has_gpu() -> bool:
    with suppress(RuntimeError):
        return bool(cuda.describe())
    return False
