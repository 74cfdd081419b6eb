"""Matrix: a buffer and a checked description of the matrices in it."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import backends, calls, description, dtypes
from .backends import cuda
from .frameworks import DRIVER, FRAMEWORKS, Framework
from .frameworks.base import BYTE
from .frameworks.webgpu import FRAMEWORK as WEBGPU
from .layout import DType, Layout, Shape
from .layout import row_bytes as recommended_row_bytes
from .rules import PLAIN_MATMUL, Move, Request

_COPY = Move("copy")
_OWN_MEMORY = {"cuda": DRIVER, "webgpu": WEBGPU}
_DLPACK_WEBGPU = 15


class Matrix:
    """A matrix, or a batch of them, that stays on one back end, with any row stride.

    `Matrix(a)` copies `a` into padded rows, where `a` lives or on `backend`. Its memory and its
    stream are those of `a`'s framework, or tilemul's own if `backend` moved it to a GPU.
    """

    __array_ufunc__ = None  # NumPy then leaves `array @ matrix` to us

    def __init__(self, a: Any, *, backend: str | None = None, row_bytes: int | None = None) -> None:
        backends.check_name(backend)
        a = unwrapped(a)
        framework, device, source = calls.inspect(a)
        if row_bytes is None and source.shape:
            row_bytes = recommended_row_bytes(source.shape[-1], source.dtype.itemsize)
        layout = description.described(source.shape, source.dtype, row_bytes, None)
        if backend not in (None, "cpu" if device is None else framework.backend):
            a = _to_host(a)
            framework, device = FRAMEWORKS[np.ndarray], None
            if backend in _OWN_MEMORY:
                framework, device = _OWN_MEMORY[backend], 0
                a = framework.from_host(a, device)
        size = math.prod(layout.shape[:-1]) * layout.strides[-2] * layout.dtype.itemsize
        buffer, _ = framework.allocator((size,), BYTE, device)()
        framework.clear(buffer)
        self._hold(buffer, layout, 0)
        calls.run(_COPY, (a,), self._array)

    @classmethod
    def from_buffer(
        cls,
        buffer: Any,
        shape: Sequence[int],
        dtype: Any,
        *,
        row_bytes: int | None = None,
        matrix_bytes: int | None = None,
        offset: int = 0,
    ) -> "Matrix":
        """Describes memory that exists, without copying it. Strides and `offset` count bytes.

        `buffer` is a dense array on any back end, or bytes-like. The last row needs no padding.
        """
        layout = description.described(shape, dtypes.resolve(dtype), row_bytes, matrix_bytes)
        description.in_elements("offset", offset, layout.dtype)
        buffer = _as_buffer(unwrapped(buffer))
        needed, given = offset + layout.span()[1], calls.inspect(buffer)[2].stored_bytes
        if needed > given:
            raise ValueError(
                f"shape {layout.shape} of {layout.dtype} with row_bytes="
                f"{layout.strides[-2] * layout.dtype.itemsize} and offset={offset} "
                f"needs {needed} bytes, and the buffer has {given}"
            )
        if not (stored := dtypes.as_given(dtype)).isnative:
            if not isinstance(buffer, np.ndarray):
                raise TypeError(f"only NumPy arrays and bytes can hold the byte order of {stored}")
            buffer = np.frombuffer(buffer, stored, given // stored.itemsize)
        return cls._over(buffer, layout, offset)

    @classmethod
    def _over(cls, buffer: Any, layout: Layout, offset: int) -> "Matrix":
        matrix = cls.__new__(cls)
        matrix._hold(buffer, layout, offset)
        return matrix

    def _hold(self, buffer: Any, layout: Layout, offset: int) -> None:
        self._buffer, self._layout, self._offset = buffer, layout, offset
        self._array = self._framework.view(buffer, layout, offset)

    @cached_property
    def _layout(self) -> Layout:
        """Of a result, which is its own buffer. Most are only passed on to the next call."""
        return calls.inspect(self._buffer)[2]

    @property
    def _framework(self) -> Framework:
        return FRAMEWORKS[type(self._buffer)]

    @property
    def _device(self) -> int | None:
        return calls.inspect(self._buffer)[1]

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def backend(self) -> str:
        return "cpu" if self._device is None else self._framework.backend

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def matrices(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def strides(self) -> Shape:
        """In bytes, as NumPy's."""
        return tuple(stride * self.dtype.itemsize for stride in self._layout.strides)

    @property
    def row_bytes(self) -> int:
        """From one row to the next."""
        return self.strides[-2]

    @property
    def matrix_bytes(self) -> int:
        """From one matrix to the next."""
        if len(self.shape) > 2:
            return self.strides[-3]
        return max(
            size * abs(stride) for size, stride in zip(self.shape, self.strides, strict=True)
        )

    @property
    def offset(self) -> int:
        """Bytes from the start of the buffer to the first element."""
        return self._offset

    @property
    def T(self) -> "Matrix":
        """The same memory with the last two axes swapped."""
        return self._over(self._buffer, self._layout.T, self._offset)

    def numpy(self) -> np.ndarray:
        """A dense copy on the host. This waits for the device."""
        return _to_host(self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._device is not None:
            raise TypeError("this Matrix is on a GPU: .numpy() copies it to the host")
        return np.array(self._framework.as_numpy(self._array), dtype, copy=copy)

    def __matmul__(self, other: Any) -> Any:
        return run(PLAIN_MATMUL, (self, other), None)

    def __rmatmul__(self, other: Any) -> Any:
        return run(PLAIN_MATMUL, (other, self), None)

    def __getitem__(self, index: Any) -> Any:
        """An element, or a Matrix that shares this one's memory."""
        layout, offset, is_element = description.selected(self._layout, index)
        part = self._over(self._buffer, layout, self._offset + offset)
        return part.numpy()[0, 0] if is_element else part

    def __setitem__(self, index: Any, values: Any) -> None:
        """Values broadcast. Those on the host are converted, if they keep their kind."""
        layout, offset, _ = description.selected(self._layout, index)
        values = unwrapped(values)
        if calls.inspect(values)[1] is None:
            values = np.atleast_2d(dtypes.converted(_host_view(values), self.dtype))
            if values.ndim == 2 and values.shape[::-1] == layout.shape[-2:] == (
                layout.shape[-2],
                1,
            ):
                values = values.T  # a vector goes into a column as it does in NumPy
            if (device := self._device) is not None:
                values = self._framework.from_host(values, device)
        calls.run(
            _COPY, (values,), self._framework.view(self._buffer, layout, self._offset + offset)
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        from . import dlpack

        if self._framework is WEBGPU:
            return _DLPACK_WEBGPU, 0
        return (dlpack.CPU, 0) if self._device is None else (dlpack.CUDA, self._device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from . import dlpack

        if self._framework is WEBGPU:
            raise BufferError("WebGPU memory cannot be shared through DLPack: .numpy() copies it")
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a Matrix is exported only on its own device: .numpy() copies it")
        if copy:
            return run(_COPY, (self,), None).__dlpack__(stream=stream, max_version=max_version)
        framework, device, array = self._framework, self._device, self._array
        if device is None:
            host = framework.as_numpy(array)
            layout = self._layout._replace(dtype=host.dtype)
            read_only = not host.flags.writeable
            return dlpack.capsule(host, host.ctypes.data, layout, None, read_only, max_version)
        if stream != -1:  # DLPack's word for "do not order"
            cuda.device(device).order(framework.stream(device), stream or 0)
        if framework is DRIVER:
            array.memory.lend()
        address = framework.describe(array)[1]
        return dlpack.capsule(array, address, self._layout, device, False, max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        """For pickle and copy, which would otherwise part the elements from their buffer."""
        if self._framework in _OWN_MEMORY.values():
            return partial(Matrix, backend=self.backend), (self.numpy(),)
        return Matrix._over, (self._buffer, self._layout, self._offset)

    def __repr__(self) -> str:
        sizes = " x ".join(map(str, self.shape))
        return f"Matrix({sizes}, {self.dtype}, row_bytes={self.row_bytes}, {self.backend})"

    def __str__(self) -> str:
        """The values, and after a bar what lies between each row and the next."""
        from .printing import printed

        buffer_bytes = calls.inspect(self._buffer)[2].stored_bytes

        def read(start: int, count: int, step: int) -> np.ndarray:
            offset = self._offset + start * self.dtype.itemsize
            if step == 1:
                count = max(0, min(count, (buffer_bytes - offset) // self.dtype.itemsize))
            line = Layout((1, count), (0, step), self.dtype)
            return self._over(self._buffer, line, offset if count else 0).numpy()[0]

        return "\n".join([repr(self), *printed(self._layout, read)])


def unwrapped(x: Any) -> Any:
    return x._array if isinstance(x, Matrix) else x


def as_vector(x: Any) -> Any:
    """A Matrix with one column or one row, as an array without that axis."""
    if not isinstance(x, Matrix):
        return x
    if 1 not in x.shape[-2:]:
        raise ValueError(f"a Matrix that serves as a vector has one row or column, not {x.shape}")
    shape, strides, dtype, _ = x._layout if x.columns == 1 else x._layout.T
    return x._framework.view(x._buffer, Layout(shape[:-1], strides[:-1], dtype), x.offset)


def wrapped(array: Any) -> Any:
    """A dense result as a Matrix, unless it is a vector."""
    if array.ndim < 2:
        return array
    matrix = Matrix.__new__(Matrix)
    matrix._buffer, matrix._array, matrix._offset = array, array, 0
    return matrix


def run(request: Request, inputs: tuple[Any, ...], out: Any, *factors: calls.Factors) -> Any:
    """`calls.run`, for arrays among which there may be a Matrix."""
    if not (
        isinstance(inputs[0], Matrix) or isinstance(inputs[-1], Matrix) or isinstance(out, Matrix)
    ):
        return calls.run(request, inputs, out, *factors)
    result = calls.run(request, tuple(map(unwrapped, inputs)), unwrapped(out), *factors)
    return wrapped(result) if out is None else out


def _host_view(values: Any) -> Any:
    framework = FRAMEWORKS[type(values)]
    if framework is FRAMEWORKS[np.ndarray]:
        return values
    return framework.as_numpy(framework.describe(values)[0])


def _to_host(array: Any) -> np.ndarray:
    dense = calls.run(_COPY, (array,), None)
    return FRAMEWORKS[type(dense)].as_numpy(dense)


def _as_buffer(buffer: Any) -> Any:
    if not hasattr(buffer, "dtype") and not hasattr(buffer, "layout"):
        try:
            return np.frombuffer(buffer, BYTE)
        except (TypeError, BufferError) as error:
            raise TypeError(f"a buffer is a dense array or bytes-like: {error}") from None
    framework, _, layout = calls.inspect(buffer)
    if framework.describe(buffer)[0] is not buffer and framework is not FRAMEWORKS[np.ndarray]:
        raise ValueError("this buffer is a lazily conjugated or negated view: resolve it first")
    if layout.is_dense:
        return buffer
    if len(layout.shape) == 2 and layout.T.is_dense:
        return buffer.swapaxes(-1, -2)
    raise ValueError(
        f"a buffer has no gaps, and shape {layout.shape} with strides {layout.strides} has"
    )
