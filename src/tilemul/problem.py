"""What a call must compute, and how a back end will do it. All are frozen, hashable values."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

from .layout import DType, Shape, dense_strides, memory_order, merge_axes, stored_shape


class Slot(IntEnum):
    """The addresses and numbers that change from one run of a plan to the next."""

    SCRATCH = 0
    ALPHA = 1
    BETA = 2
    OUT = 3
    A = 4
    B = 5
    BIAS = 6


@dataclass(frozen=True)
class Operand:
    """A batch of matrices in one of a call's buffers. Strides count elements."""

    slot: Slot
    dtype: DType
    batch: Shape
    row: int
    column: int
    aligned: bool = True  # the buffer, before `offset`
    offset: int = 0  # bytes

    @classmethod
    def in_scratch(cls, shape: Shape, dtype: DType, offset: int = 0) -> "Operand":
        """Dense matrices."""
        *batch, row, column = dense_strides(shape)
        return cls(Slot.SCRATCH, dtype, tuple(batch), row, column, offset=offset)

    @property
    def T(self) -> "Operand":
        return replace(self, row=self.column, column=self.row)

    def moved(self, elements: int) -> "Operand":
        return replace(self, offset=self.offset + elements * self.dtype.itemsize)

    def viewed_as(self, dtype: DType) -> "Operand":
        """The first bytes of each element, as a type that is no longer."""
        scale = self.dtype.itemsize // dtype.itemsize
        batch, row, column = (scale * s for s in self.batch), scale * self.row, scale * self.column
        return replace(self, dtype=dtype, batch=tuple(batch), row=row, column=column)

    def stored_bytes(self, batch: Shape, rows: int, columns: int) -> int:
        shape = stored_shape((*batch, rows, columns), (*self.batch, self.row, self.column))
        return math.prod(shape) * self.dtype.itemsize


class _Work:
    """What all problems have: a result `c`, which is a batch of m x n matrices."""

    batch: Shape
    m: int
    n: int
    c: Operand

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)

    @property
    def input_bytes(self) -> int:
        return 0

    @property
    def result_bytes(self) -> int:
        return self.matrices * self.m * self.n * self.c.dtype.itemsize

    @property
    def reads_result(self) -> bool:
        return False

    @cached_property
    def moved_bytes(self) -> int:
        """The least that must be read and written."""
        return self.input_bytes + self.result_bytes * (1 + self.reads_result)

    def _sizes(self, *sizes: int) -> str:
        return (f"{self.matrices} of " if self.matrices != 1 else "") + " x ".join(map(str, sizes))


@dataclass(frozen=True)
class Product(_Work):
    """c <- alpha a @ b + beta c, for each index of `batch`. a is m x k and b is k x n."""

    batch: Shape
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    sum_dtype: DType
    scales: bool = False  # alpha is not 1
    adds: bool = False  # beta is not 0, so c is read
    precision: str = "auto"
    modulus: int | None = None  # the result is reduced to [0, modulus)
    batch_invariant: bool = False  # a row's rounding must not depend on the other rows
    aliased: bool = False  # c may share memory with a or b
    # A long sum may be cut into segments of k terms each, which the last axis of the batch then
    # walks. Only the last segment can be shorter: together they have `whole_k` terms.
    whole_k: int | None = None
    bias: Operand | None = None  # a vector that is added to each row, or to each column; CUDA only

    @property
    def flops(self) -> int:
        return 2 * self.matrices * self.m * self.n * self.k

    @property
    def input_bytes(self) -> int:
        a_bytes = self.a.stored_bytes(self.batch, self.m, self.k)
        return a_bytes + self.b.stored_bytes(self.batch, self.k, self.n)

    @property
    def reads_result(self) -> bool:
        return self.adds

    @property
    def T(self) -> "Product":
        """The same work as c.T <- b.T @ a.T."""
        bias = self.bias and self.bias.T
        return replace(self, m=self.n, n=self.m, a=self.b.T, b=self.a.T, c=self.c.T, bias=bias)

    @property
    def is_bare(self) -> bool:
        """Whether the sums are the result, with no factor and no bias."""
        return not (self.scales or self.adds or self.bias)

    def simplified(self) -> "Product":
        """The same work with the result's rows along memory, and in larger matrices if possible."""
        product = self._stacked().T._stacked().T
        return product.T if 0 < abs(product.c.row) < abs(product.c.column) else product

    def _stacked(self) -> "Product":
        """Matrices that all meet the same b are the rows of one taller matrix, if strides allow."""
        for axis in reversed(range(len(self.batch))):
            strides = [(x.batch[axis], x.row) for x in (self.a, self.c)]
            rows, (a_row, c_row) = merge_axes((self.batch[axis], self.m), strides)
            if self.b.batch[axis] == 0 and len(rows) == 1:
                a, b, c = (
                    replace(x, batch=_without(x.batch, axis) or (0,))
                    for x in (self.a, self.b, self.c)
                )
                a, c = replace(a, row=a_row[0]), replace(c, row=c_row[0])
                batch = _without(self.batch, axis) or (1,)
                return replace(self, batch=batch, m=rows[0], a=a, b=b, c=c)
        return self

    def __str__(self) -> str:
        types = f"{self.a.dtype} @ {self.b.dtype} -> {self.c.dtype}"
        sums = f"summed in {self.sum_dtype}, precision {self.precision}"
        sums = f"modulo {self.modulus}" if self.modulus else sums
        sums += ", batch-invariant" if self.batch_invariant else ""
        return f"{self._sizes(self.m, self.k, self.n)}, {types}, {sums}"


@dataclass(frozen=True)
class Copy(_Work):
    """c <- a, element by element. For a transpose, a is the caller's array with strides swapped."""

    batch: Shape
    m: int
    n: int
    a: Operand
    c: Operand
    conj: bool = False
    transposes: bool = False  # whether a's strides were swapped
    aliased: bool = False

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.a, self.c

    @property
    def input_bytes(self) -> int:
        return self.a.stored_bytes(self.batch, self.m, self.n)

    def simplified(self) -> "Copy":
        """The same work, with c's fastest axis as the columns and a's as the rows."""
        shape = (*self.batch, self.m, self.n)
        strides = [(*x.batch, x.row, x.column) for x in self.operands]
        order = memory_order(strides[1])
        sizes, steps = merge_axes(
            tuple(shape[axis] for axis in order),
            [tuple(s[axis] for axis in order) for s in strides],
        )
        *others, columns = zip(sizes, *steps, strict=True)
        rows = min(others, key=lambda axis: abs(axis[1]) or math.inf, default=(1, 0, 0))
        batch, *batch_strides = zip(
            *[x for x in others if x is not rows] or [(1, 0, 0)], strict=True
        )
        a, c = (
            replace(x, batch=batch_strides[i], row=rows[i + 1], column=columns[i + 1])
            for i, x in enumerate(self.operands)
        )
        return replace(self, batch=batch, m=rows[0], n=columns[0], a=a, c=c)

    def through_scratch(self) -> tuple["Copy", "Copy"]:
        """For an overlap: the same copy into the start of scratch, and one from there to c."""
        held = Operand.in_scratch((*self.batch, self.m, self.n), self.c.dtype)
        apart = replace(self, aliased=False)
        return replace(apart, c=held), replace(apart, a=held, conj=False).simplified()

    def __str__(self) -> str:
        return f"a transpose or copy to {self._sizes(self.m, self.n)}, {self.c.dtype}"


@dataclass(frozen=True)
class InPlace(_Work):
    """Each m x n matrix of c is transposed where it lies. Unless they are square, c is dense."""

    batch: Shape
    m: int
    n: int
    c: Operand
    aliased: bool = False  # always false: there is no other array

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.c,)

    @property
    def reads_result(self) -> bool:
        return True

    def as_copy(self) -> Copy:
        """For squares, and a kernel that reads all that it will overwrite first."""
        return Copy(self.batch, self.m, self.n, self.c.T, self.c)

    def __str__(self) -> str:
        return f"a transpose in place of {self._sizes(self.m, self.n)}, {self.c.dtype}"


Problem = Product | Copy | InPlace


def _without(values: Shape, axis: int) -> Shape:
    return values[:axis] + values[axis + 1 :]


@dataclass(frozen=True)
class Plan:
    """What a call would run. `tilemul.explain` returns one."""

    problem: Problem
    backend: str
    kernel: str
    device: str
    seconds: float  # the planner's estimate, which ranks routes and is no measurement
    scratch_bytes: int = 0
    steps: tuple[Any, ...] = field(default=(), repr=False)  # the back end's own

    def is_stale(self) -> bool:
        """Whether a setting that it follows has changed since it was made."""
        return False

    def __str__(self) -> str:
        lines = [
            f"problem   {self.problem}",
            f"back end  {self.backend} ({self.device})",
            f"kernel    {self.kernel}",
        ]
        if self.steps:
            lines.append(f"scratch   {self.scratch_bytes:,} bytes")
        lines += [f"step {number:<4} {step}" for number, step in enumerate(self.steps, 1)]
        return "\n".join(lines)
