"""For each operation: its operands, tilemul's call, and the check of a result."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import api
from .arrays import Arrays
from .cases import Case

_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}
_CHECKED_ROWS = 512


class Matmul:
    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        self.case, self.arrays = case, arrays
        self.options = {"backend": backend, "kernel": case.kernel, "precision": case.precision}
        self.operands = self.make_operands()
        batch = case.batch or 1
        m, k, n = case.sizes
        self.flops = 2 * batch * m * k * n
        self.bytes = batch * (m * k + k * n + m * n) * self.operands[0].itemsize

    def make_operands(self) -> tuple[Any, ...]:
        case, arrays = self.case, self.arrays
        m, k, n = case.sizes
        batch = (case.batch,) if case.batch else ()
        b_data = case.data if case.data in ("uniform", "triangular") else "normal"
        a = arrays.make((*batch, m, k), case.dtype, case.data)
        b = arrays.make((*batch, k, n), case.dtype, b_data)
        only, _, layout = case.layout.rpartition(" ")
        return tuple(
            arrays.lay_out(x, layout) if only in ("", name) else x
            for name, x in (("a", a), ("b", b))
        )

    def ours(self) -> Callable[[], Any]:
        return partial(api.matmul, *self.operands, **self.options)

    def kernel(self) -> str:
        plan = api.explain(*self.operands, **self.options)  # type: ignore[arg-type]
        return f"{plan.backend} {plan.kernel}"

    def error(self, result: Any) -> tuple[float, bool]:
        """The relative error against float64, and whether each element keeps the contract.

        Both come from an even sample of the rows, or of the batch.
        """
        a, b = self.operands
        sample = slice(None, None, math.ceil(len(a) / _CHECKED_ROWS))
        a, b, result = (
            self.arrays.cast(x, "float64")
            for x in (a[sample], b[sample] if self.case.batch else b, result[sample])
        )
        exact = a @ b
        rounding = _ROUNDING.get(self.case.dtype, 0)
        unit = 2**-11 if self.case.precision == "tf32" else min(rounding, 2**-24)
        # Twice the contract's bound, since for float64 the reference errs as much.
        bound = 2 * ((self.case.sizes[1] + 16) * unit * (abs(a) @ abs(b)) + rounding * abs(exact))
        wrong_by = abs(result - exact)
        relative = float((wrong_by**2).sum() / (exact**2).sum()) ** 0.5
        return relative, bool((wrong_by <= bound).all())


Operation = Matmul
OPERATIONS = {"matmul": Matmul}
