"""What a call must compute, and how a back end will do it. All are frozen, hashable values."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from .layout import DType, Shape, stored_shape


class Slot(IntEnum):
    """The addresses and numbers that change from one run of a plan to the next."""

    SCRATCH = 0
    ALPHA = 1
    BETA = 2
    OUT = 3
    A = 4
    B = 5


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

    @property
    def T(self) -> "Operand":
        return replace(self, row=self.column, column=self.row)

    def moved(self, elements: int) -> "Operand":
        return replace(self, offset=self.offset + elements * self.dtype.itemsize)

    def stored_bytes(self, batch: Shape, rows: int, columns: int) -> int:
        shape = stored_shape((*batch, rows, columns), (*self.batch, self.row, self.column))
        return math.prod(shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Product:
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
    aliased: bool = False  # c may share memory with a or b
    # A long sum may be cut into segments of k terms each, which the last axis of the batch then
    # walks. Only the last segment can be shorter: together they have `whole_k` terms.
    whole_k: int | None = None

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)

    @property
    def flops(self) -> int:
        return 2 * self.matrices * self.m * self.n * self.k

    @property
    def input_bytes(self) -> int:
        a_bytes = self.a.stored_bytes(self.batch, self.m, self.k)
        return a_bytes + self.b.stored_bytes(self.batch, self.k, self.n)

    @property
    def result_bytes(self) -> int:
        return self.matrices * self.m * self.n * self.c.dtype.itemsize

    @property
    def T(self) -> "Product":
        """The same work as c.T <- b.T @ a.T."""
        return replace(self, m=self.n, n=self.m, a=self.b.T, b=self.a.T, c=self.c.T)

    def __str__(self) -> str:
        batch = f"{self.matrices} of " if self.matrices != 1 else ""
        types = f"{self.a.dtype} @ {self.b.dtype} -> {self.c.dtype}"
        return f"{batch}{self.m} x {self.k} x {self.n}, {types}, summed in {self.sum_dtype}"


Problem = Product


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
