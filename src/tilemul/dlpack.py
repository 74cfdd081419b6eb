"""DLPack capsules for any memory, in both directions.

NumPy builds our capsules and frees them, and never touches the data. So it is given an array that
only points at the memory, and the device and the type are then corrected in the capsule.

Another library's capsule is read and left unconsumed, so that dropping it returns the memory.
"""

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import dtypes
from .layout import ALIGNMENT, DType, Layout, dense_strides

CPU, CUDA = 1, 2
_ON_HOST = (CPU, 3)  # 3 is pinned memory
_ON_CUDA = (CUDA, 13)  # 13 is managed memory
_OTHER_DEVICES = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI", 15: "WebGPU"}
_DEFAULT_STREAM = 1  # CUDA's, which DLPack does not call 0
_READ_ONLY, _COPIED = 1, 2

_BFLOAT = 4
_KINDS = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex"}
_WHOLE_NAMES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule(
    owner: Any,
    address: int,
    layout: Layout,
    device: int | None,
    read_only: bool,
    max_version: tuple[int, int] | None,
) -> Any:
    is_bfloat = layout.dtype.name == "bfloat16"
    known = layout._replace(dtype=np.dtype(np.uint16)) if is_bfloat else layout
    result = pointing_at(owner, address, known, read_only).__dlpack__(max_version=max_version)
    tensor, _ = _opened(result)
    if device is not None:
        tensor.device_type, tensor.device_id = CUDA, device
    if is_bfloat:
        tensor.type_code = _BFLOAT
    return result


def pointing_at(owner: Any, address: int, layout: Layout, read_only: bool) -> np.ndarray:
    """An array over memory that stays valid while `owner` lives."""
    size = layout.dtype.itemsize
    interface = {
        "version": 3,
        "data": (address, read_only),
        "shape": layout.shape,
        "strides": tuple(stride * size for stride in layout.strides),
        "typestr": f"|V{size}",  # the interface has no names for bfloat16 and its like
    }
    raw = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return raw.view(layout.dtype)


@dataclass(eq=False)
class Loan:
    """Another library's memory, which stays valid while the capsule lives."""

    capsule: Any
    address: int
    layout: Layout
    device: int | None
    writable: bool


def borrow(array: Any) -> Loan:
    """On a GPU, the owner makes CUDA's default stream wait until the values are ready."""
    try:
        place, number = array.__dlpack_device__()
        if place not in _ON_HOST + _ON_CUDA:
            where = _OTHER_DEVICES.get(place, f"DLPack's device type {place}")
            raise RuntimeError(f"tilemul has no back end for arrays on {where}")
        device = number if place in _ON_CUDA else None
        exported = _exported(array, None if device is None else _DEFAULT_STREAM)
    except BufferError as error:
        raise TypeError(f"this {type(array).__name__} cannot lend its memory: {error}") from None
    tensor, flags = _opened(exported)
    address, dtype = (tensor.data or 0) + tensor.byte_offset, _dtype(tensor)
    if device is not None and address % dtype.itemsize:
        raise ValueError(f"a GPU cannot address {dtype} elements that start at {address:#x}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    layout = Layout(shape, strides, dtype, address % ALIGNMENT == 0)
    return Loan(exported, address, layout, device, not flags & (_READ_ONLY | _COPIED))


def _exported(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the standard's way to meet a library from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def _opened(exported: Any) -> tuple[_Tensor, int]:
    """A capsule's tensor and its flags. One from before DLPack 1.0 cannot allow a write."""
    name = _name_of(exported)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer_in(exported, name))
        return versioned.tensor, versioned.flags
    return _Tensor.from_address(_pointer_in(exported, b"dltensor")), _READ_ONLY


def _dtype(tensor: _Tensor) -> DType:
    code, bits = tensor.type_code, tensor.bits
    name = f"{_KINDS[code]}{bits}" if code in _KINDS else _WHOLE_NAMES.get(code)
    if name is None or bits % 8 or tensor.lanes != 1:
        raise TypeError(
            f"tilemul does not take DLPack's type {code} of {tensor.lanes} x {bits} bits"
        )
    return dtypes.resolve(name)
