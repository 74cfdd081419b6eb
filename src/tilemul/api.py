"""The public functions."""

from typing import Any

from . import calls, dtypes
from .problem import Plan
from .rules import Multiply


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    precision: str = "auto",
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """`a @ b` by NumPy's rules, as an array of the caller's kind on the operands' device.

    `out` may have any strides and may overlap an operand. `dtype` sets the result type, and it or
    a wider `out` widens the sum. `precision` is "auto", "ieee" (plain multiply-adds only) or
    "tf32" (one reduced-precision product is allowed). A `backend` or `kernel` that is named does
    the work, or the call raises.
    """
    return calls.run(Multiply("matmul", backend, kernel, precision, dtype), (a, b), out)


def gemm(
    a: Any,
    b: Any,
    c: Any,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    precision: str = "auto",
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """`c <- alpha a @ b + beta c`, in place. Returns `c`, which is not read if `beta` is 0."""
    return _update(("gemm", backend, kernel, precision), a, b, c, alpha, beta)


def gemv(
    a: Any,
    x: Any,
    y: Any,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    precision: str = "auto",
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """`y <- alpha a @ x + beta y`, in place. Returns `y`. Leading axes are batches."""
    return _update(("gemv", backend, kernel, precision), a, x, y, alpha, beta)


def ger(
    x: Any,
    y: Any,
    a: Any,
    *,
    alpha: complex = 1,
    precision: str = "auto",
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """`a <- a + alpha outer(x, y)`, in place. Returns `a`. Leading axes are batches."""
    return _update(("ger", backend, kernel, precision), x, y, a, alpha, 1)


def explain(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    precision: str = "auto",
    backend: str | None = None,
    kernel: str | None = None,
) -> Plan:
    """The plan that `matmul` would run for the same arguments. Print it to read it."""
    return calls.explain(Multiply("matmul", backend, kernel, precision, dtype), (a, b), out)


def _update(
    options: tuple[str, str | None, str | None, str], a: Any, b: Any, c: Any, alpha: Any, beta: Any
) -> Any:
    if c is None:
        raise TypeError(f"{options[0]} needs the array that it updates, not None")
    for name, factor in (("alpha", alpha), ("beta", beta)):
        dtypes.check_number(name, factor)
    request = Multiply(*options, scales=bool(alpha != 1), adds=bool(beta != 0))
    return calls.run(request, (a, b), c, (alpha, beta))
