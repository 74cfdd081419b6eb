"""Everywhere a test can put an array: a framework and a back end."""

import importlib.metadata
import importlib.util
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest

from tilemul import dtypes
from tilemul.backends import cuda, webgpu
from tilemul.frameworks import FRAMEWORKS
from tilemul.frameworks.webgpu import FRAMEWORK as WEBGPU
from tilemul.layout import Layout


@cache
def why_missing(need):
    """None if `need` is present. The needs are those that `--require` takes."""
    if need == "cuda":
        try:
            cuda.describe()
        except RuntimeError as error:
            return str(error)
        return None
    if need == "webgpu":
        try:
            webgpu.device()
        except RuntimeError as error:
            return str(error)
        return None
    if need.startswith("subgroups"):  # of any size, or as in subgroups-16
        if why_missing("webgpu"):
            return why_missing("webgpu")
        lanes = webgpu.device().subgroup_size
        found = lanes and need in ("subgroups", f"subgroups-{lanes}")
        return None if found else f"the adapter's subgroups have {lanes or 'no'} lanes"
    if need == "interpreter":
        if not why_missing("cuda"):
            return "kernels run on the GPU here, not in the interpreter"
        if why_missing("triton"):
            return why_missing("triton")
        version = tuple(map(int, importlib.metadata.version("triton").split(".")[:2]))
        return None if version >= (3, 9) else "the interpreter needs Triton 3.9"
    found = importlib.util.find_spec(need.partition(".")[0]) and importlib.util.find_spec(need)
    return None if found else f"{need} is not installed"


def skip_without(*needs):
    for need in needs:
        if why_missing(need):
            pytest.skip(why_missing(need))


class Place:
    """NumPy arrays, with a back end named."""

    on_device = False
    interpreted = False

    def __init__(self, name, backend, *needs):
        self.name, self.backend, self.needs = name, backend, needs
        self.interpreted = "interpreter" in needs

    def put(self, array):
        return array.copy()

    def get(self, array):
        return np.asarray(array)

    def unpooled(self):
        """Each array gets an allocation of its own, so that a sanitizer knows where it ends."""
        return nullcontext()

    def view(self, buffer, shape, strides, offset=0):
        """Elements of a flat array. Strides and offset count elements."""
        size = buffer.itemsize
        return np.ndarray(shape, buffer.dtype, buffer, offset * size, [s * size for s in strides])


class InterpretedPlace(Place):
    on_device = True

    def put(self, array):
        from interpreter import DeviceArray, poisoned

        host = poisoned(array.nbytes).view(array.dtype).reshape(array.shape)
        host[...] = array
        return DeviceArray(host)

    def get(self, array):
        return array.host

    def view(self, buffer, shape, strides, offset=0):
        return type(buffer)(super().view(buffer.host, shape, strides, offset))


class TorchPlace(Place):
    @property
    def on_device(self):
        return self.backend == "cuda"

    def put(self, array):
        import torch

        raw = torch.from_numpy(array.copy().reshape(-1).view(np.uint8))
        tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
        if array.size:
            tensor.view(-1).view(torch.uint8).copy_(raw)
        return tensor.to(self.backend)

    def get(self, array):
        import torch

        dtype = dtypes.resolve(array.dtype)
        array = array.view(torch.int16) if dtype.name == "bfloat16" else array
        return array.cpu().numpy().view(dtype)

    def view(self, buffer, shape, strides, offset=0):
        if min(strides, default=0) < 0:
            pytest.skip("PyTorch has no negative strides")
        return buffer.as_strided(shape, strides, offset)


class CupyPlace(Place):
    on_device = True

    def put(self, array):
        import cupy

        return cupy.asarray(array, order="C")

    def get(self, array):
        return array.get()

    def unpooled(self):
        import cupy

        return cupy.cuda.using_allocator(None)

    def view(self, buffer, shape, strides, offset=0):
        import cupy

        size = buffer.itemsize
        start = buffer.data + offset * size
        return cupy.ndarray(shape, buffer.dtype, start, [s * size for s in strides])


class AdapterPlace(Place):
    """The arrays behind a Matrix on the WebGPU adapter."""

    on_device = True

    def put(self, array):
        return WEBGPU.from_host(array, 0)

    def get(self, array):
        if array.layout.is_dense:
            return WEBGPU.as_numpy(array)
        raw = array._replace(
            offset=0, layout=Layout.dense((array.memory.buffer.size,), np.dtype("u1"))
        )
        return FRAMEWORKS[np.ndarray].view(WEBGPU.as_numpy(raw), array.layout, array.offset)

    def view(self, buffer, shape, strides, offset=0):
        layout = Layout(tuple(shape), tuple(strides), buffer.dtype)
        return WEBGPU.view(buffer, layout, offset * buffer.dtype.itemsize)


PLACES = {
    place.name: place
    for place in (
        Place("numpy", "cpu"),
        TorchPlace("torch-cpu", "cpu", "torch"),
        InterpretedPlace("interpreter", "cuda", "interpreter"),
        Place("numpy-interpreter", "cuda", "interpreter"),
        Place("numpy-cuda", "cuda", "cuda"),
        TorchPlace("torch-cuda", "cuda", "cuda", "torch"),
        CupyPlace("cupy", "cuda", "cuda", "cupy"),
        Place("numpy-webgpu", "webgpu", "webgpu"),
        AdapterPlace("webgpu", "webgpu", "webgpu"),
    )
}

LAYOUTS = ("dense", "transposed", "padded", "stepped", "offset", "reversed")


class Laid:
    """An array inside a larger buffer, whose other bytes are poison: NaN, or -1."""

    def __init__(self, place, values, layout):
        self.place = place
        *batch, rows, columns = values.shape
        row, column, offset = {
            "dense": (columns, 1, 16),
            "transposed": (1, rows, 16),
            "padded": ((columns // 16 + 1) * 16, 1, 16),
            "stepped": (2 * columns + 1, 2, 16),
            "offset": (columns, 1, 17),
            "reversed": (-columns, -1, 15 + rows * columns),
        }[layout]
        matrix = max(rows * abs(row), columns * abs(column))
        strides = [matrix * int(np.prod(batch[axis + 1 :])) for axis in range(len(batch))]
        self.geometry = (values.shape, (*strides, row, column), offset)
        count = matrix * int(np.prod(batch)) + 48
        self.before = np.full(count * values.itemsize, 0xFF, np.uint8).view(values.dtype)
        PLACES["numpy"].view(self.before, *self.geometry)[...] = values
        self.buffer = place.put(self.before)
        self.array = place.view(self.buffer, *self.geometry)

    def read(self):
        """The elements now, after checking that no other byte has changed."""
        after, expected = self.place.get(self.buffer), self.before.copy()
        values = PLACES["numpy"].view(after, *self.geometry)
        PLACES["numpy"].view(expected, *self.geometry)[...] = values
        assert after.tobytes() == expected.tobytes(), "a byte outside the elements changed"
        return values
