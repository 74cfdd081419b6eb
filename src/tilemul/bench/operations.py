"""For each operation: its operands, tilemul's call, and the check of a result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import api, calls
from ..matrix import unwrapped
from ..rules import PLAIN_MATMUL, Move, Request
from . import resident
from .arrays import Arrays
from .cases import Case

_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}
_CHECKED_ROWS = 512


class Operation(ABC):
    flops = 0
    bytes: int  # the least that must be read and written

    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        self.case, self.arrays = case, arrays
        given = {"backend": backend or case.backend, "kernel": case.kernel}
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
        only, _, layout = self.case.layout.rpartition(" ")
        return self.arrays.lay_out(x, layout) if only in ("", name) else x

    def bound(self, function: Callable[..., Any], *operands: Any, **named: Any) -> "partial[Any]":
        """tilemul's call, on data that is already where it runs."""
        return partial(function, *map(self.placed, operands), **named, **self.options)

    def placed(self, array: Any) -> Any:
        return resident.on_adapter(array) if self.is_on_adapter and array is not None else array

    def our_result(self) -> Any:
        """As one of the benchmark's arrays."""
        result = self.ours()
        if self.is_on_adapter:
            return self.arrays.xp.asarray(result.numpy(), **self.arrays.where)
        return result

    @abstractmethod
    def kernel(self) -> str: ...

    @abstractmethod
    def check(self, call: Callable[[], Any]) -> tuple[float, bool]:
        """The relative error of the call's result, and whether every element keeps the contract."""

    def _planned(self, request: Request, inputs: tuple[Any, ...], out: Any = None) -> str:
        request = request._replace(**self.options)
        plan = calls.explain(request, tuple(map(unwrapped, inputs)), unwrapped(out))
        return f"{plan.backend} {plan.kernel}"


class Matmul(Operation):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        m, k, n = case.sizes
        b_data = case.data if case.data in ("uniform", "triangular", "15 bits") else "normal"
        self.a, self.b = self.make("a", m, k, case.data), self.make("b", k, n, b_data)
        self.operands = (self.a, self.b)
        self.flops = 2 * (case.batch or 1) * m * k * n
        self.bytes = (case.batch or 1) * (m * k + k * n + m * n) * self.a.itemsize
        self.ours = self.bound(api.matmul, self.a, self.b)

    def kernel(self) -> str:
        return self._planned(PLAIN_MATMUL, (self.placed(self.a), self.placed(self.b)))

    def check(self, call: Callable[[], Any], before: Any = None) -> tuple[float, bool]:
        """Against float64, on an even sample of the rows, or of the batch."""
        sample = slice(None, None, math.ceil(len(self.a) / _CHECKED_ROWS))
        a, b, result = self.a[sample], self.b[sample] if self.case.batch else self.b, call()[sample]
        if self.case.dtype not in _ROUNDING:  # integers, by their definition on the first row
            same = bool(
                (self.arrays.cast((a[0, :, None] * b).sum(0), self.case.dtype) == result[0]).all()
            )
            return float(not same), same
        a, b, result = (self.arrays.cast(x, "float64") for x in (a, b, result))
        exact, size = a @ b, abs(a) @ abs(b)
        if before is not None:
            exact, size = exact + before[sample], size + abs(before[sample])
        rounding = _ROUNDING[self.case.dtype]
        # Twice the contract's bound, since for float64 the reference errs as much.
        bound = 2 * ((a.shape[-1] + 16) * min(rounding, 2**-24) * size + rounding * abs(exact))
        wrong_by = abs(result.reshape(exact.shape) - exact)
        relative = float((wrong_by**2).sum() / (exact**2).sum()) ** 0.5
        return relative, bool((wrong_by <= bound).all())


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

    def kernel(self) -> str:
        return self._planned(Move("transpose"), self.ours.args, self.ours.keywords["out"])

    def check(self, call: Callable[[], Any]) -> tuple[float, bool]:
        expected = self.arrays.copy(self.a.swapaxes(-1, -2))
        same = bool((call() == expected).all())
        return float(not same), same


class TransposeInPlace(Transpose):
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.ours = self.bound(api.transpose_inplace, self.a)

    def kernel(self) -> str:
        return self._planned(Move("transpose_inplace"), (), *self.ours.args)


OPERATIONS: dict[str, type[Operation]] = {
    "matmul": Matmul,
    "gemv": Gemv,
    "ger": Ger,
    "transpose": Transpose,
    "transpose_inplace": TransposeInPlace,
}
