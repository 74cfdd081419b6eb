"""For each operation: its operands, tilemul's call, and the check of a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from .. import api, calls, dtypes
from ..matrix import unwrapped
from ..problem import Plan
from ..rules import PLAIN_MATMUL, Move, Request
from . import checks, resident
from .arrays import Arrays, installed
from .cases import Case
from .timing import Contender


class Operation(ABC):
    flops = 0
    bytes: int  # the least that must be read and written

    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        self.case, self.arrays = case, arrays
        given: dict[str, Any] = {"backend": backend or case.backend, "kernel": case.kernel}
        given |= {"dtype": case.result, "mod": case.mod}
        self.is_on_adapter = given["backend"] == "webgpu"
        self.options: dict[str, Any] = {name: value for name, value in given.items() if value}
        self.ours: partial[Any]  # with no wrapper round it, like a peer's call
        self.operands: tuple[Any, ...] = ()

    @property
    def is_bound_by_memory(self) -> bool:
        return self.flops <= 20 * self.bytes

    def make(self, name: str, rows: int, columns: int, data: str = "normal") -> Any:
        batch = (self.case.batch,) if self.case.batch else ()
        x = self.arrays.make((*batch, rows, columns), self.case.dtype, data)
        return self.arrays.lay_out(x, self.case.layout_of(name))

    def bound(self, function: Callable[..., Any], *operands: Any, **named: Any) -> "partial[Any]":
        """tilemul's call, on data that is already where it runs."""
        return partial(function, *map(self.placed, operands), **named, **self.options)

    def placed(self, array: Any) -> Any:
        if array is None:
            return None
        if self.is_on_adapter or self.case.holder == "Matrix":
            return resident.as_matrix(array, "webgpu" if self.is_on_adapter else None)
        return installed("cupy").from_dlpack(array) if self.case.holder == "CuPy" else array

    def our_result(self) -> Any:
        """As one of the benchmark's arrays."""
        result = self.ours()
        if self.is_on_adapter:
            return self.arrays.xp.asarray(result.numpy(), **self.arrays.where)
        result = unwrapped(result)
        return self.arrays.xp.from_dlpack(result) if self.case.holder == "CuPy" else result

    def wait(self, result: Any) -> None:
        """Ends a turn of tilemul's calls."""
        (resident if self.is_on_adapter else self.arrays).wait(result)

    def rivals(self, peers: Sequence[str]) -> Iterator[Contender] | None:
        """Its own contenders, if it is not what the usual peers time: one call on a device."""
        return None

    @abstractmethod
    def plan(self) -> Plan | None:
        """None for a whole program."""

    @abstractmethod
    def check(self, call: Callable[[], Any]) -> tuple[float, bool]:
        """The relative error of the call's result, and whether every element keeps the contract."""

    def _planned(self, request: Request, inputs: tuple[Any, ...], out: Any = None) -> Plan:
        request = request._replace(**self.options)
        return calls.explain(request, tuple(map(unwrapped, inputs)), unwrapped(out))


class Matmul(Operation):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        m, k, n = case.sizes
        is_for_both = case.data in ("uniform", "triangular") or case.data.endswith("bits")
        self.a = self.make("a", m, k, case.data)
        self.b = self.make("b", k, n, case.data if is_for_both else "normal")
        self.operands = (self.a, self.b)
        self.result_dtype = dtypes.resolve(case.result or case.dtype)
        results = (case.batch or 1) * m * n
        self.flops = (8 if self.result_dtype.kind == "c" else 2) * results * k
        self.bytes = self.a.nbytes + self.b.nbytes + results * self.result_dtype.itemsize
        self.ours = self.bound(api.matmul, self.a, self.b)

    def plan(self) -> Plan:
        return self._planned(PLAIN_MATMUL, (self.placed(self.a), self.placed(self.b)))

    def check(self, call: Callable[[], Any], before: Any = None) -> tuple[float, bool]:
        if self.result_dtype.kind in "biu":
            return checks.of_integers(self.arrays, self.a, self.b, call(), self.case.mod)
        return checks.of_floats(self.arrays, self.a, self.b, call(), before)


class Gemv(Matmul):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.b = arrays.copy(self.b)
        self.operands = (self.a, self.b[:, 0])
        y = arrays.empty(case.sizes[:1], case.dtype)
        self.ours = self.bound(api.gemv, *self.operands, y, beta=0)


class Ger(Matmul):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.a, self.c = arrays.copy(self.a), self.make("c", case.sizes[0], case.sizes[2])
        self.operands = (self.a[:, 0], self.b[0], self.c)
        self.bytes += self.c.nbytes
        self.ours = self.bound(api.ger, *self.operands)

    def check(self, call: Callable[[], Any], before: Any = None) -> tuple[float, bool]:
        return super().check(call, self.arrays.copy(self.c))


class Transpose(Operation):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.a = self.make("a", case.sizes[0], case.sizes[1])
        self.operands = (self.a,)
        self.bytes = 2 * self.a.nbytes
        self.out = None
        if case.layout == "padded":
            self.out = arrays.lay_out(arrays.copy(self.a.swapaxes(-1, -2)) * 0, "padded")
        self.ours = self.bound(api.transpose, self.a, out=self.placed(self.out))

    def plan(self) -> Plan:
        return self._planned(Move("transpose"), self.ours.args, self.ours.keywords["out"])

    def check(self, call: Callable[[], Any]) -> tuple[float, bool]:
        expected = self.arrays.copy(self.a.swapaxes(-1, -2))
        same = bool((call() == expected).all())
        return float(not same), same


class TransposeInPlace(Transpose):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.ours = self.bound(api.transpose_inplace, self.a)

    def plan(self) -> Plan:
        return self._planned(Move("transpose_inplace"), (), *self.ours.args)


OPERATIONS: dict[str, type[Operation]] = {
    "matmul": Matmul,
    "gemv": Gemv,
    "ger": Ger,
    "transpose": Transpose,
    "transpose_inplace": TransposeInPlace,
}
