"""NumPy's rules for shapes and types, applied once: layouts in, a Problem out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .layout import Layout, Shape, merge_axes
from .problem import Copy, InPlace, Operand, Problem, Product, Slot

PRECISIONS = ("auto", "ieee", "tf32")


class Posed(NamedTuple):
    """A checked call."""

    problem: Problem
    result: Layout
    # For each input and then the result, the axes of length 1 that turn vectors into matrices.
    new_axes: tuple[Shape, ...]


class Multiply(NamedTuple):
    """A call of one of the products, without its arrays."""

    name: str
    backend: str | None
    kernel: str | None
    precision: str
    dtype: Any = None
    mod: int | None = None
    batch_invariant: bool = False
    scales: bool = False
    adds: bool = False

    def pose(self, inputs: Sequence[Layout], out: Layout | None) -> Posed:
        """A third input is the bias of a lone product: a vector as long as the result's rows."""
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")
        a, b, *bias = inputs
        given = f"{self.name} got shapes {a.shape} and {b.shape}"
        a_axes, b_axes, c_axes = self._vector_axes(a, b)
        a, b = _with_axes(a, a_axes), _with_axes(b, b_axes)
        if min(len(a.shape), len(b.shape)) < 2:
            raise ValueError(f"{given}: an operand has too few dimensions")
        (m, k), (b_rows, n) = a.shape[-2:], b.shape[-2:]
        if k != b_rows:
            raise ValueError(f"{given}: the inner sizes {k} and {b_rows} differ")
        batch = _broadcast(a.shape[:-2], b.shape[:-2])
        if batch is None:
            raise ValueError(f"{given}: the batches do not broadcast")

        dtype = None if self.dtype is None else dtypes.resolve(self.dtype)
        types = (a.dtype, b.dtype, dtype, out and out.dtype)
        if self.mod is None:
            result_dtype, sum_dtype = dtypes.of_product(*types)
        else:
            result_dtype = sum_dtype = dtypes.of_modular_product(*types, self.mod)
        core = tuple(size for axis, size in ((-2, m), (-1, n)) if axis not in c_axes)
        result = out or Layout.dense((*batch, *core), result_dtype)
        result_batch = result.shape[: max(len(result.shape) - len(core), 0)]
        if (
            result.shape != (*result_batch, *core)
            or _broadcast(batch, result_batch) != result_batch
        ):
            raise ValueError(
                f"{given}: the result has shape {(*batch, *core)}, but its array has {result.shape}"
            )

        layouts = {Slot.A: a, Slot.B: b, Slot.OUT: _with_axes(result, c_axes)}
        merged, (left, right, c) = operands(result_batch, layouts)
        product = Product(
            merged,
            m,
            n,
            k,
            left,
            right,
            c,
            sum_dtype,
            self.scales,
            self.adds,
            self.precision,
            self.mod,
            self.batch_invariant and dtypes.kind(sum_dtype) > dtypes.INTEGER,  # integers always are
            bias=Operand(Slot.BIAS, bias[0].dtype, (), 0, bias[0].strides[0]) if bias else None,
        )
        return Posed(product.simplified(), result, (a_axes, b_axes, c_axes))

    def _vector_axes(self, a: Layout, b: Layout) -> tuple[Shape, Shape, Shape]:
        if self.name == "ger":
            return (-1,), (-2,), ()
        a_axes = (-2,) if len(a.shape) == 1 and self.name != "gemv" else ()
        b_axes = (-1,) if len(b.shape) == 1 or self.name == "gemv" else ()
        return a_axes, b_axes, b_axes + a_axes


PLAIN_MATMUL = Multiply("matmul", None, None, "auto")  # building one is a thirtieth of a small call


class Move(NamedTuple):
    """A call that transposes or copies, without its arrays. With no input, it works in place."""

    name: str
    backend: str | None = None
    kernel: str | None = None
    conj: bool = False

    def pose(self, inputs: Sequence[Layout], out: Layout | None) -> Posed:
        a = inputs[0] if inputs else out
        assert a is not None
        transposes = self.name != "copy"
        if len(a.shape) < 2:
            raise ValueError(f"{self.name} needs two dimensions or more, not shape {a.shape}")
        if not inputs:
            merged, (c,) = operands(a.shape[:-2], {Slot.OUT: a})
            c = c.T if a.shape[-1] == a.shape[-2] and abs(c.row) < abs(c.column) else c
            return Posed(InPlace(merged, a.shape[-2], a.shape[-1], c), a, ((),))

        source = a.T if transposes else a
        result = out or Layout.dense(source.shape, a.dtype)
        fitted = source.shape if transposes else _broadcast(source.shape, result.shape)
        if fitted != result.shape:
            raise ValueError(
                f"{self.name} gives shape {source.shape}, but its array has {result.shape}"
            )
        if result.dtype != a.dtype:
            raise TypeError(f"{self.name} cannot put {a.dtype} into an array of {result.dtype}")
        merged, (source_operand, c) = operands(
            result.shape[:-2], {Slot.A: source, Slot.OUT: result}
        )
        conj = self.conj and a.dtype.kind == "c"
        copy = Copy(merged, result.shape[-2], result.shape[-1], source_operand, c, conj, transposes)
        return Posed(copy.simplified(), result, ((), ()))


Request = Multiply | Move


def operands(batch: Shape, layouts: dict[Slot, Layout]) -> tuple[Shape, list[Operand]]:
    """Arrays of matrices broadcast to one batch, with as few axes as their strides allow."""
    strides = []
    for layout in layouts.values():
        own = (s if size > 1 else 0 for size, s in zip(layout.shape, layout.strides, strict=True))
        strides.append((0,) * (len(batch) + 2 - len(layout.shape)) + tuple(own))
    merged, batch_strides = merge_axes(batch, [s[:-2] for s in strides])
    return merged, [
        Operand(slot, layout.dtype, steps, own[-2], own[-1], layout.aligned)
        for (slot, layout), steps, own in zip(layouts.items(), batch_strides, strides, strict=True)
    ]


def _with_axes(layout: Layout, axes: Shape) -> Layout:
    for axis in axes:
        layout = layout.with_axis(axis)
    return layout


def _broadcast(x: Shape, y: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(x, y)
    except ValueError:
        return None
