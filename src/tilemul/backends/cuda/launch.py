"""A kernel launch as a value, which a planner can build with no GPU and no addresses.

An argument is an int, one of the classes here, a `tl.constexpr`, or a tuple of arguments.
Parameters with upper-case names are compiled in. Triton 3.6 loses a constexpr that is nested two
tuples deep.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import triton.language as tl

from ...layout import DType, Shape, round_up
from ...problem import Operand, Problem, Slot
from .gpu import Gpu

LAUNCH_SECONDS = 4e-6
CALL_SECONDS = 11e-6  # on the host, for a call's checks and its result's memory
SEGMENT_STEP = 64  # segments of a sum are multiples of this, which keeps their loads aligned


@dataclass(frozen=True)
class Pointer:
    slot: Slot
    offset: int  # bytes
    dtype: DType
    aligned: bool = True


@dataclass(frozen=True)
class Factor:
    """alpha or beta, or one part of it."""

    slot: Slot
    dtype: DType
    part: str = "real"


class Int64(int):
    """64 bits, whatever the value, so that all values share a variant."""

    def __new__(cls, value: int) -> "Int64":
        return super().__new__(cls, value - (value >> 63 << 64))


@dataclass(frozen=True)
class Multiple:
    """An integer that the compiler may take to be a multiple of `of`, to widen its loads."""

    value: int
    of: int


@dataclass(frozen=True)
class TileMap:
    """A matrix that the tensor memory accelerator reads in tiles, with zeros past its edges."""

    start: Pointer
    shape: tuple[int, int]
    pitch: int  # elements from one row to the next
    tile: tuple[int, int]

    @property
    def box(self) -> tuple[int, int]:
        """What one instruction moves. Triton takes a tile in strips of 128 bytes."""
        return self.tile[0], 128 // self.start.dtype.itemsize


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    warps: int = 4
    stages: int = 1
    registers: int | None = None  # a limit for each thread, to fit more programs at once

    @classmethod
    def of(
        cls,
        kernel: Any,
        programs: int,
        *,
        warps: int = 4,
        stages: int = 1,
        registers: int | None = None,
        **named: Any,
    ) -> "Launch":
        arguments = (
            mapped(tl.constexpr, named[name]) if name.isupper() else named[name]
            for name in kernel.arg_names
        )
        return cls(kernel, programs, tuple(arguments), warps, stages, registers)

    def __str__(self) -> str:
        named = zip(self.kernel.arg_names, self.arguments, strict=True)
        values = {name: mapped(lambda x: x.value, arg) for name, arg in named if name.isupper()}
        sizes = ", ".join(f"{name}={x}" for name, x in values.items() if isinstance(x, int | tuple))
        return f"{self.kernel.__name__}({sizes}) x {self.programs:,}"


@dataclass(frozen=True)
class Gemm:
    """c <- a @ b, by cuBLAS. Each array has one batch axis, and a stride of 1."""

    matrices: int
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    sum_dtype: DType
    workspace: Pointer

    WORKSPACE_BYTES: ClassVar[int] = 32 << 20
    programs: ClassVar[int] = 1

    def __str__(self) -> str:
        return f"cuBLAS gemm({self.m} x {self.k} x {self.n}) x {self.matrices:,}"


Step = Launch | Gemm


class Scratch:
    """Hands out offsets in a call's one scratch buffer."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, count: int, dtype: DType) -> Pointer:
        pointer = Pointer(Slot.SCRATCH, self.size, dtype)
        self.size += round_up(count * dtype.itemsize, 256)
        return pointer

    def take_matrices(self, shape: Shape, dtype: DType) -> Operand:
        return Operand.in_scratch(shape, dtype, self.take(math.prod(shape), dtype).offset)


class Route(NamedTuple):
    """One way in which a kernel could do a problem."""

    seconds: float
    launches: Callable[[Any, Scratch], Sequence[Step]]
    segments: int = 1  # cut the sum into this many, to have work for every multiprocessor
    applies_factors: bool = True  # alpha and beta; if not, a further pass applies them
    segment_step: int = SEGMENT_STEP
    in_panels: bool = True  # whether smaller panels give the same bits
    host_seconds: float = LAUNCH_SECONDS  # to enqueue it; our own launches go as one graph


Routes = Callable[[Any, Gpu], Iterator[Route]]  # none if the kernel does not take the problem


class Steps(NamedTuple):
    """The route that a planner took."""

    kernel: str
    seconds: float
    scratch_bytes: int
    launches: Sequence[Step]


def offers(
    kernels: Mapping[str, Routes],
    problem: Problem,
    gpu: Gpu,
    wanted: str | None,
) -> list[tuple[str, Route]]:
    found = [
        (name, route)
        for name, routes in kernels.items()
        if wanted in (None, name)
        for route in routes(problem, gpu)
    ]
    if not found:
        raise TypeError(f"the cuda kernel {wanted!r} cannot do {problem}")
    return found


def leaves(argument: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(argument, tuple):
        for index, item in enumerate(argument):
            yield from leaves(item, (*path, index))
    else:
        yield path, argument


def mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    """The same nested tuples, with `function` applied to each leaf."""
    if not isinstance(argument, tuple):
        return function(argument)
    items = [mapped(function, item) for item in argument]
    return type(argument)(*items) if hasattr(argument, "_fields") else tuple(items)


def type_name(dtype: DType) -> str:
    """The name of a type in a Triton signature."""
    if dtype.name in ("bool", "bfloat16"):
        return "i1" if dtype.name == "bool" else "bf16"
    return f"{'fp' if dtype.kind == 'f' else dtype.kind}{8 * dtype.itemsize}"


def integer_type(value: int) -> str:
    """Kernels round sizes up to tiles, so 32 bits serve only with room to spare."""
    return "i32" if abs(value) <= 1 << 30 and not isinstance(value, Int64) else "i64"


def element_type(dtype: DType) -> Any:
    return getattr(tl, "int1" if dtype.kind == "b" else dtype.name)
