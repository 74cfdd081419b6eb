"""Runs a plan's launches on host memory, in Triton's interpreter."""

import hopper
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from tilemul.backends.cuda.launch import (
    Factor,
    Multiple,
    Pointer,
    TileMap,
    element_type,
    integer_type,
    leaves,
    mapped,
)
from tilemul.layout import ALIGNMENT


class InterpretedProgram:
    def __init__(self, plan):
        self.plan = plan

    def launch(self, stream, values):
        for step in self.plan.steps:
            for _, leaf in leaves(step.arguments):
                check_hint(leaf, values)
            arguments = mapped(lambda leaf: as_argument(leaf, values), step.arguments)
            arguments = [x.value if isinstance(x, tl.constexpr) else x for x in arguments]
            with np.errstate(all="ignore"):
                step.kernel[(step.programs,)](*arguments)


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
