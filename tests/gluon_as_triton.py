"""Lets Triton's interpreter run Gluon kernels, by dropping their layouts.

That checks a kernel's indices, masks and arithmetic. Layouts are checked by the compiler, and
barriers between warps only on a GPU.
"""

import hints
import hopper
import numpy as np
import tensor_cores
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

SAME_IN_BOTH = """abs assume cast cdiv expand_dims gather join load max max_constancy max_contiguous
maximum min minimum multiple_of num_programs ravel split
static_range store sum where"""


class Shared:
    def __init__(self, values=None):
        self.values = values

    def store(self, values):
        self.values = values

    def load(self, layout):
        return self.values

    def permute(self, order):
        return Shared(tl.permute(self.values, order))


def allocate(dtype, shape, layout):
    return hopper.allocate(shape, layout) if isinstance(layout, hopper.LAYOUTS) else Shared()


def assembly(ptx, constraints, arguments, dtype, is_pure, pack):
    """A mark, an addition or a shuffle. Kernels that shuffle have the lanes as their last axis."""
    if not arguments:
        hopper.role.loads_for_both = "for both" in str(ptx)
        return None
    bits, operand = arguments
    if str(ptx).startswith("add"):
        return bits + operand
    operand = int(getattr(operand, "value", operand))
    lanes = np.arange(32) ^ operand if "bfly" in str(ptx) else np.full(32, operand)
    return tl.tensor(TensorHandle(bits.handle.data[..., lanes], dtype), bits.type)


def splat(builder, kind, scalar):
    """The interpreter's own turns the result of comparing two scalars back into their type."""
    return TensorHandle(np.full(kind.shape, scalar.data[0]), scalar.dtype.scalar)


def counted(*bounds):
    """`range`, with the compiler's kind of counter."""
    kinds = [bound.dtype for bound in bounds if isinstance(bound, tl.tensor)]
    kind = tl.int64 if tl.int64 in kinds else tl.int32
    return (tl.full((), i, kind) for i in range(*bounds)) if kinds else range(*bounds)


def jit(function):
    function.__globals__["range"] = counted
    function.__globals__["tl"] = tl  # the interpreter patches the language that it finds there
    return triton.jit(function)


def install():
    gluon.jit = jit
    known = triton.runtime.jit._normalize_ty  # or the interpreter makes tensors of constants
    triton.runtime.jit._normalize_ty = lambda kind: known(kind).removeprefix("gl.")
    InterpreterBuilder.create_splat = splat
    for name in SAME_IN_BOTH.split():
        setattr(gl, name, lambda *args, name=name, **kwargs: getattr(tl, name)(*args, **kwargs))
    gl.to_tensor = lambda value: tl.full((), value, tl.int64)
    gl.arange = lambda start, end, layout: tl.arange(start, end)
    gl.zeros = lambda shape, dtype, layout: tl.zeros(shape, dtype)
    gl.convert_layout = lambda values, layout, assert_trivial=False: values
    gl.allocate_shared_memory = allocate
    gl.inline_asm_elementwise = assembly
    gl.barrier = lambda: None
    gl.num_warps = lambda: 4
    tl.block_type.layout = None
    tl.constexpr.is_int = lambda kind: kind.value.is_int()
    hints.install()
    tensor_cores.install()
    hopper.install()
