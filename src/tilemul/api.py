"""The public functions."""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from . import calls, dtypes, layout, matrix
from .frameworks import DIRECT, FRAMEWORKS, is_lazy, is_watched
from .frameworks.borrowed import Borrowed
from .layout import Layout
from .matrix import Matrix, as_vector, unwrapped, wrapped
from .problem import Plan
from .rules import PLAIN_MATMUL, Move, Multiply, Request

_PLAIN_TRANSPOSE = Move("transpose")


def _outside_graphs[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function of one array that PyTorch can neither compile nor differentiate."""

    @wraps(function)
    def call(a: Any, **options: Any) -> Any:
        if not is_watched(a, a):
            return function(a, **options)
        from .torch import watched

        return watched.unrecorded(function.__name__, function, a, **options)

    return cast(Function, call)


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    mod: int | None = None,
    precision: str = "auto",
    batch_invariant: bool = False,
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """`a @ b` by NumPy's rules, as an array of the caller's kind on the operands' device.

    `out` may have any strides and may overlap an operand. `dtype` sets the result type, and it or
    a wider `out` widens the sum. `mod` reduces an exact integer product to [0, mod). `precision`
    is "auto", "ieee" (plain multiply-adds only) or "tf32" (one reduced-precision product is
    allowed). With `batch_invariant`, a row's bits do not depend on the other rows or on how many
    there are. A `backend` or `kernel` that is named does the work, or the call raises.

    Without `out`, tensors keep their gradients and Dask arrays give a lazy result.
    """
    request = PLAIN_MATMUL
    if batch_invariant or not (backend is kernel is dtype is mod is None and precision == "auto"):
        request = _matmul(backend, kernel, precision, dtype, mod, batch_invariant)
    if out is None and type(a) is type(b) is Matrix:
        return wrapped(calls.run_pair(request, a._array, b._array))
    if out is None and not is_watched(a, b) and type(a) in DIRECT and type(b) in DIRECT:
        return calls.run_pair(request, a, b)
    return _run(request, (a, b), out)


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
    _update(("gemv", backend, kernel, precision), a, as_vector(x), as_vector(y), alpha, beta)
    return y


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
    return _update(("ger", backend, kernel, precision), as_vector(x), as_vector(y), a, alpha, 1)


def explain(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    mod: int | None = None,
    precision: str = "auto",
    batch_invariant: bool = False,
    backend: str | None = None,
    kernel: str | None = None,
) -> Plan:
    """The plan that `matmul` would run for the same arguments. Print it to read it."""
    request = _matmul(backend, kernel, precision, dtype, mod, batch_invariant)
    if out is None:  # matmul would carry their gradients
        a, b = (x.detach() if getattr(x, "requires_grad", False) else x for x in (a, b))
    return calls.explain(request, (unwrapped(a), unwrapped(b)), unwrapped(out))


def transpose(
    a: Any,
    *,
    out: Any = None,
    conj: bool = False,
    backend: str | None = None,
    kernel: str | None = None,
) -> Any:
    """A dense copy of `a` with the last two axes swapped, and conjugated if `conj` is set.

    `out` may have any strides and may overlap `a`.
    """
    request = _PLAIN_TRANSPOSE
    if conj or not (backend is kernel is None):
        request = Move("transpose", backend, kernel, conj)
    if out is None and type(a) is Matrix:
        return wrapped(calls.run_one(request, a._array))
    if out is None and not is_watched(a, a) and type(a) in DIRECT:
        return calls.run_one(request, a)
    return _run(request, (a,), out)


@_outside_graphs
def transpose_inplace(a: Any, *, backend: str | None = None, kernel: str | None = None) -> Any:
    """Swaps the last two axes within `a`'s own memory, and returns the array in its new shape.

    Square matrices may have any strides. Others must be dense, and `a` itself then keeps its old
    shape: use the array that is returned.
    """
    array = unwrapped(a)
    framework, _, found = calls.inspect(array)
    request = Move("transpose_inplace", backend, kernel)
    if len(found.shape) < 2 or found.shape[-1] == found.shape[-2]:
        calls.run(request, (), array)
        return a
    if _lender(a):
        FRAMEWORKS[type(a)].check_writable(a)
        raise TypeError("DLPack cannot give an array a new shape: use transpose for a rectangle")
    if found.is_dense:
        calls.run(request, (), array)
        result = framework.view(array, Layout.dense(found.T.shape, found.dtype), 0)
    elif found.T.is_dense:  # the memory holds the result already
        calls.explain(request, (), array)  # for its checks
        framework.check_writable(array)
        result = array.swapaxes(-1, -2) if array is a else unwrapped(a.T)
    else:
        raise ValueError(
            f"a rectangle must be dense to be transposed in place, and shape {found.shape} "
            f"with strides {found.strides} is not: use transpose"
        )
    return result if array is a else wrapped(result)


def row_bytes(columns: int, dtype: Any) -> int:
    """The row stride, in bytes, at which rows of `columns` elements are fastest."""
    return layout.row_bytes(operator.index(columns), dtypes.resolve(dtype).itemsize)


@_outside_graphs
def pad(a: Any, *, row_bytes: int | None = None) -> Any:
    """A copy of `a` whose rows are `row_bytes` apart, as a view of `a`'s own kind.

    The padding holds zeros. The default stride is the one that `tilemul.row_bytes` gives.
    """
    if lender := _lender(a):
        raise TypeError(f"{lender.name} arrays need not keep padded rows: use Matrix, which does")
    padded = Matrix(a, row_bytes=row_bytes)
    return padded if isinstance(a, Matrix) else unwrapped(padded)


def _run(request: Request, inputs: tuple[Any, ...], out: Any, *factors: calls.Factors) -> Any:
    """Takes a call along the path that its kind of array needs."""
    a, b = inputs[0], inputs[-1]
    if is_watched(a, b):
        from .torch import watched

        return watched.run(request, inputs, out, *factors)
    if type(a) in DIRECT and type(b) in DIRECT:
        return matrix.run(request, inputs, out, *factors)
    if is_lazy(type(a)) or is_lazy(type(b)):
        from .scale import dask

        return dask.run(request, inputs, out)
    result = matrix.run(request, inputs, out, *factors)
    if out is None and not isinstance(result, Matrix):
        for array in inputs:
            if lender := _lender(array):
                return _handed_to(lender, array, result)
    return result


def _handed_to(lender: Borrowed, like: Any, result: Any) -> Any:
    """A result in our memory as the caller's kind. DLPack's handshake must follow the launch."""
    framework, _, found = calls.inspect(result)
    buffer = framework.describe(result)[0]  # a scalar becomes an array
    if from_dlpack := lender.importer(like, found.dtype):
        return from_dlpack(Matrix._over(buffer, found, 0))
    shape = found.shape + (1,) * (2 - len(found.shape))  # a vector becomes a column
    return Matrix._over(buffer, Layout.dense(shape, found.dtype), 0)


def _lender(array: Any) -> Borrowed | None:
    """The framework of an array that we know only through DLPack."""
    framework = None if isinstance(array, Matrix) else FRAMEWORKS[type(array)]
    return framework if isinstance(framework, Borrowed) else None


def _matmul(
    backend: str | None,
    kernel: str | None,
    precision: str,
    dtype: Any,
    mod: Any,
    batch_invariant: bool,
) -> Multiply:
    modulus = None if mod is None else operator.index(mod)
    return Multiply("matmul", backend, kernel, precision, dtype, modulus, bool(batch_invariant))


def _update(
    options: tuple[str, str | None, str | None, str], a: Any, b: Any, c: Any, alpha: Any, beta: Any
) -> Any:
    if c is None:
        raise TypeError(f"{options[0]} needs the array that it updates, not None")
    for name, factor in (("alpha", alpha), ("beta", beta)):
        dtypes.check_number(name, factor)
    request = Multiply(*options, scales=bool(alpha != 1), adds=bool(beta != 0))
    return _run(request, (a, b), c, (alpha, beta))
