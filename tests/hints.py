"""Holds kernels to what they tell the compiler about addresses, which the interpreter ignores."""

import numpy as np
from triton.runtime.interpreter import TensorHandle

plain_set_attr = TensorHandle.set_attr


def set_attr(handle, name, lengths):
    """Triton may work out all of a contiguous run's addresses from its first."""
    if name == "tt.contiguity":
        size = max(1, handle.dtype.element_ty.primitive_bitwidth // 8)
        for axis, length in enumerate(lengths):
            runs = np.moveaxis(handle.data, axis, -1).reshape(-1, length)
            assert (np.diff(runs) == size).all(), "these addresses are not contiguous"
    plain_set_attr(handle, name, lengths)


def install():
    TensorHandle.set_attr = set_attr
