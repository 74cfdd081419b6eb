"""DLPack capsules for any memory.

NumPy builds the capsule and frees it, and never touches the data. So it is given an array that only
points at the memory, and the device and the type are then corrected in the capsule.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from .layout import Layout

CPU, CUDA = 1, 2
_BFLOAT = 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_VERSIONED_HEADER_BYTES = 32  # the version, context, deleter and flags come before the tensor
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
    interface = {
        "version": 3,
        "data": (address, read_only),
        "shape": layout.shape,
        "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
        "typestr": "<u2" if is_bfloat else layout.dtype.str,
    }
    pointer = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    result = pointer.__dlpack__(max_version=max_version)
    if max_version is not None and max_version[0] >= 1:
        start = _pointer_in(result, b"dltensor_versioned") + _VERSIONED_HEADER_BYTES
    else:
        start = _pointer_in(result, b"dltensor")
    tensor = _Tensor.from_address(start)
    if device is not None:
        tensor.device_type, tensor.device_id = CUDA, device
    if is_bfloat:
        tensor.type_code = _BFLOAT
    return result
