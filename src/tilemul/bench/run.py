"""Runs cases: check, warm up, time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from .. import dtypes
from ..frameworks import FRAMEWORKS
from ..layout import ceil_div
from ..problem import Problem
from . import operations, programs, resident, streaming
from .arrays import Arrays
from .cases import Case
from .operations import Operation
from .peers import PEERS
from .timing import Contender, median_seconds

OPERATIONS = operations.OPERATIONS | programs.OPERATIONS | streaming.OPERATIONS
OURS = "tilemul"
_COPY = "copy"
# How a peer says that it lacks a type, or the memory.
_REFUSALS = (BufferError, MemoryError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Row:
    case: str
    kernel: str
    flops: int
    bytes: int
    is_bound_by_memory: bool
    limit_seconds: float
    seconds: dict[str, float]  # by contender
    errors: dict[str, float]
    scratch_bytes: int | None  # on a GPU: the CPU's plans do not count their blocks
    most_scratch_bytes: int  # by the manual

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.seconds if name != OURS]
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speedup(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]

    @property
    def share_of_limit(self) -> float:
        return self.limit_seconds / self.seconds[OURS]


def measure(
    case: Case, arrays: Arrays, backend: str | None, peers: Sequence[str], seconds: float
) -> Row:
    work = OPERATIONS[case.operation](case, arrays, backend)
    error, is_right = work.check(work.our_result)
    if not is_right:
        raise RuntimeError(f"tilemul's result for {case} breaks the numerical contract")
    contenders, errors = [Contender(OURS, work.ours, work.wait)], {OURS: error}
    if (rivals := work.rivals(peers)) is not None:
        contenders += rivals
    elif not case.mod:  # which no peer has
        for peer in peers:
            with suppress(*_REFUSALS):
                for contender in PEERS[peer](work, arrays):
                    errors[contender.name], _ = work.check(partial(_result_of, contender, arrays))
                    contenders.append(contender)
    if work.is_bound_by_memory:
        times = median_seconds([*contenders, _copy(work, arrays)], seconds)
        limit = times.pop(_COPY)
    else:
        times = median_seconds(contenders, seconds)
        limit = work.flops / _peak_flops(arrays, case, not work.is_on_adapter)
    plan = work.plan()
    return Row(
        str(case),
        f"{plan.backend} {plan.kernel}" if plan else "accelerate",
        work.flops,
        work.bytes,
        work.is_bound_by_memory,
        limit,
        times,
        errors,
        plan.scratch_bytes if plan and plan.backend != "cpu" else None,
        most_scratch_bytes(plan.problem) if plan else 0,
    )


def most_scratch_bytes(p: Problem) -> int:
    partial_sums = p.result_bytes * (p.c.dtype.kind == "c")
    return p.input_bytes * 3 // 2 + (32 << 20) + partial_sums


def _result_of(contender: Contender, arrays: Arrays) -> Any:
    result = contender.call()
    contender.wait(result)
    if arrays.on_gpu:
        return arrays.xp.from_dlpack(result)
    return FRAMEWORKS[type(result)].as_numpy(result)


def _copy(work: Operation, arrays: Arrays) -> Contender:
    """A plain copy that moves as many bytes, read and written, as the operation must."""
    if work.is_on_adapter:
        return Contender(_COPY, resident.buffer_copy(work.bytes // 2), resident.wait)
    source, target = (arrays.empty((work.bytes // 2,), "uint8") for _ in range(2))
    source[...] = 1
    copy = (
        partial(target.copy_, source)
        if arrays.name == "torch"
        else partial(arrays.xp.copyto, target, source)
    )
    return Contender(_COPY, copy, arrays.wait)


def _peak_flops(arrays: Arrays, case: Case, has_tensor_cores: bool) -> float:
    """From the peer's rate in the type that the hardware is best at."""
    dtype = dtypes.real_type(dtypes.resolve(case.dtype))
    if dtype.name == "float64":
        return _rate(arrays, "float64")
    if not (arrays.on_gpu and has_tensor_cores):
        return _rate(arrays, "float32")
    if dtype.name == "float32":  # it can be three float16 products
        return max(_rate(arrays, "float32"), _rate(arrays, "float16") / 3)
    return _rate(arrays, "float16") * (2 / _byte_products(case) if dtype.kind in "biu" else 1)


def _byte_products(case: Case) -> int:
    """How many pairs of the operands' bytes reach the result."""
    size = dtypes.resolve(case.dtype).itemsize
    if case.mod:
        return min(size, ceil_div(case.mod.bit_length(), 8)) ** 2
    kept = dtypes.resolve(case.result or case.dtype).itemsize
    size = int(case.data.split()[0]) // 8 + 1 if case.data.endswith("bits") else size
    return sum(i + j < kept for i in range(size) for j in range(size))


@cache
def _rate(arrays: Arrays, dtype: str) -> float:
    n = 8192 if arrays.on_gpu else 1536
    a: Any = arrays.make((n, n), dtype, "normal")
    product = Contender(dtype, partial(arrays.xp.matmul, a, a), arrays.wait)
    return 2 * n**3 / median_seconds([product], 0.6)[dtype]
