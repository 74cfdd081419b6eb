"""Runs a plan's launches on host memory, in Triton's interpreter."""

import ctypes

import hopper
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from tilemul.backends.cuda.launch import (
    Factor,
    Gemm,
    Multiple,
    Pointer,
    TileMap,
    element_type,
    integer_type,
    leaves,
    mapped,
)
from tilemul.layout import ALIGNMENT, Layout


class InterpretedProgram:
    def __init__(self, plan):
        self.plan = plan

    def launch(self, stream, values):
        for step in self.plan.steps:
            if isinstance(step, Gemm):
                as_cublas(step, values)
                continue
            for _, leaf in leaves(step.arguments):
                check_hint(leaf, values)
            arguments = mapped(lambda leaf: as_argument(leaf, values), step.arguments)
            arguments = [x.value if isinstance(x, tl.constexpr) else x for x in arguments]
            with np.errstate(all="ignore"):
                step.kernel[(step.programs,)](*arguments)


def as_cublas(step, values):
    """Held to its rules: a stride of 1, and another that steps over a whole line."""

    def matrices(x, rows, columns):
        assert (x.column == 1 and x.row >= columns) or (x.row == 1 and x.column >= rows)
        layout = Layout((step.matrices, rows, columns), (*x.batch, x.row, x.column), x.dtype)
        memory = (ctypes.c_char * layout.span()[1]).from_address(values[x.slot] + x.offset)
        strides = [stride * x.dtype.itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, x.dtype, memory, 0, strides)

    assert step.c.column == 1 and step.a.dtype == step.b.dtype
    a, b = matrices(step.a, step.m, step.k), matrices(step.b, step.k, step.n)
    with np.errstate(all="ignore"):
        matrices(step.c, step.m, step.n)[...] = a.astype(step.sum_dtype) @ b.astype(step.sum_dtype)


def check_hint(leaf, values):
    """The interpreter ignores what the compiler is promised, so hold the promises here."""
    if isinstance(leaf, Multiple):
        assert leaf.value % leaf.of == 0
    if isinstance(leaf, Pointer) and leaf.aligned:
        assert (values[leaf.slot] + leaf.offset) % ALIGNMENT == 0


def as_argument(leaf, values):
    def scalar(value, dtype, kind):
        return tl.tensor(TensorHandle(np.array([value]).astype(dtype), kind), kind)

    if isinstance(leaf, Pointer):
        kind = tl.pointer_type(element_type(leaf.dtype))
        return scalar(values[leaf.slot] + leaf.offset, np.uint64, kind)
    if isinstance(leaf, TileMap):
        return hopper.Map(leaf, values[leaf.start.slot] + leaf.start.offset)
    if isinstance(leaf, Factor):
        return scalar(getattr(values[leaf.slot], leaf.part), leaf.dtype, element_type(leaf.dtype))
    if isinstance(leaf, tl.constexpr):
        return None if leaf.value is None else leaf
    value = getattr(leaf, "value", leaf)
    dtype = np.dtype(np.int32 if integer_type(value) == "i32" else np.int64)
    return scalar(value, dtype, element_type(dtype))
