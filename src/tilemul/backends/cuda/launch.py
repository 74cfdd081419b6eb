"""A kernel launch as a value, which a planner can build with no GPU and no addresses.

An argument is an int, one of the classes here, a `tl.constexpr`, or a tuple of arguments.
Parameters with upper-case names are compiled in.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl

from ...layout import DType, round_up
from ...problem import Slot

LAUNCH_SECONDS = 4e-6


@dataclass(frozen=True)
class Pointer:
    slot: Slot
    offset: int  # bytes
    dtype: DType
    aligned: bool = True


@dataclass(frozen=True)
class Factor:
    """alpha or beta."""

    slot: Slot
    dtype: DType


@dataclass(frozen=True)
class Multiple:
    """An integer that the compiler may take to be a multiple of `of`, to widen its loads."""

    value: int
    of: int


@dataclass(frozen=True)
class TileMap:
    """A dense matrix that the tensor memory accelerator reads in tiles with 128-byte rows."""

    start: Pointer
    shape: tuple[int, int]
    tile: tuple[int, int]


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
        cls, kernel: Any, programs: int, *, warps: int = 4, stages: int = 1, registers: int | None = None, **named: Any
    ) -> "Launch":
        arguments = (
            tl.constexpr(named[name]) if name.isupper() else named[name]
            for name in kernel.arg_names
        )
        return cls(kernel, programs, tuple(arguments), warps, stages, registers)

    def __str__(self) -> str:
        named = zip(self.kernel.arg_names, self.arguments, strict=True)
        constants = ", ".join(f"{name}={value.value}" for name, value in named if name.isupper())
        return f"{self.kernel.__name__}({constants}) x {self.programs:,}"


class Scratch:
    """Hands out offsets in a call's one scratch buffer."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, count: int, dtype: DType) -> Pointer:
        pointer = Pointer(Slot.SCRATCH, self.size, dtype)
        self.size += round_up(count * dtype.itemsize, 256)
        return pointer


class Route(NamedTuple):
    """One way in which a kernel could do a problem."""

    seconds: float
    launches: Callable[[Any, Scratch], list[Launch]]
    segments: int = 1  # cut the sum into this many, to have work for every multiprocessor
    applies_factors: bool = True  # alpha and beta; if not, a further pass applies them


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
    return "i32" if abs(value) <= 1 << 30 else "i64"


def element_type(dtype: DType) -> Any:
    return getattr(tl, "int1" if dtype.kind == "b" else dtype.name)
