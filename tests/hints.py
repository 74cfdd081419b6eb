"""Holds kernels to what they tell the compiler about addresses, which the interpreter ignores."""

import numpy as np
from triton.runtime.interpreter import TensorHandle

plain_set_attr = TensorHandle.set_attr


def runs_of(handle, lengths):
    for axis, length in enumerate(lengths):
        yield np.moveaxis(handle.data, axis, -1).reshape(-1, length)


def follows_on(handle, addresses):
    return np.diff(addresses) == max(1, handle.dtype.element_ty.primitive_bitwidth // 8)


def set_attr(handle, name, values):
    """Triton may work out all of a run from its first element, and move it in one access."""
    if name == "tt.contiguity":
        assert all(follows_on(handle, runs).all() for runs in runs_of(handle, values)), name
    elif name == "tt.constancy":
        assert all((runs == runs[:, :1]).all() for runs in runs_of(handle, values)), name
    elif name == "tt.divisibility":
        for lines, value in zip(runs_of(handle, handle.data.shape), values, strict=True):
            starts = np.insert(~follows_on(handle, lines), 0, True, axis=-1)
            assert not (lines[starts] % value).any(), name
    plain_set_attr(handle, name, values)


def install():
    TensorHandle.set_attr = set_attr
