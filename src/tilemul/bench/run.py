"""Runs cases: check, warm up, time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from . import resident
from .arrays import Arrays
from .cases import Case
from .operations import OPERATIONS, Operation
from .peers import PEERS, Contender
from .timing import median_seconds

OURS = "tilemul"
_COPY = "copy"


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

    @property
    def best_peer(self) -> str | None:
        peers = self.seconds.keys() - {OURS}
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
    wait = resident.wait if work.is_on_adapter else arrays.wait
    contenders, errors = [Contender(OURS, work.ours, wait)], {OURS: error}
    for peer in peers:
        with suppress(
            BufferError, MemoryError, RuntimeError, TypeError, ValueError
        ):  # it lacks this type, or the memory
            for contender in PEERS[peer](work, arrays):
                errors[contender.name], _ = work.check(partial(_result_of, contender, arrays))
                contenders.append(contender)
    if work.is_bound_by_memory:
        times = median_seconds([*contenders, _copy(work, arrays)], seconds)
        limit = times.pop(_COPY)
    else:
        times = median_seconds(contenders, seconds)
        limit = work.flops / _peak_flops(arrays, case.dtype, not work.is_on_adapter)
    return Row(
        str(case),
        work.kernel(),
        work.flops,
        work.bytes,
        work.is_bound_by_memory,
        limit,
        times,
        errors,
    )


def _result_of(contender: Contender, arrays: Arrays) -> Any:
    result = contender.call()
    contender.wait(result)
    return arrays.xp.from_dlpack(result)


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


@cache
def _peak_flops(arrays: Arrays, dtype: str, has_tensor_cores: bool) -> float:
    """The peer's rate on large matrices. On tensor cores, float32 can be three float16 products."""
    n = 8192 if arrays.on_gpu else 1536

    def rate(name: str) -> float:
        a: Any = arrays.make((n, n), name, "normal")
        product = Contender(name, partial(arrays.xp.matmul, a, a), arrays.wait)
        return 2 * n**3 / median_seconds([product], 0.6)[name]

    if dtype == "float64":
        return rate(dtype)
    if not (arrays.on_gpu and has_tensor_cores):
        return rate("float32")
    return max(rate("float32"), rate("float16") / 3) if dtype == "float32" else rate("float16")
