"""Element types: their names, promotion, and the type in which a product is summed."""

from typing import Any

import numpy as np

from .layout import DType

BOOL, INTEGER, REAL, COMPLEX = range(4)
FLOAT32 = np.dtype(np.float32)

_NUMBERS = (int, float, complex, np.number, np.bool_)
_KINDS = {
    "bool": BOOL,
    **{f"{sign}int{bits}": INTEGER for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float16", "bfloat16", "float32", "float64"), REAL),
    **dict.fromkeys(("complex64", "complex128"), COMPLEX),
}
NAMES = tuple(_KINDS)  # of the types that products take


def resolve(dtype: Any) -> DType:
    """A NumPy type in native byte order, from its name or any framework's type object."""
    found = as_given(dtype)
    return found if found.isnative else found.newbyteorder("=")


def as_given(dtype: Any) -> DType:
    """The same, in the byte order that it names."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8_")):
        import ml_dtypes  # too slow to import for everyone

        dtype = getattr(ml_dtypes, dtype, dtype)
    found = np.dtype(dtype)
    if found.kind in "UST" or found.hasobject or not found.itemsize:
        raise TypeError(f"tilemul takes numbers, not strings or objects ({found})")
    return found


def kind(dtype: DType) -> int:
    if dtype.name not in _KINDS:
        raise TypeError(f"products do not take {dtype}; they take {', '.join(NAMES)}")
    return _KINDS[dtype.name]


def real_type(dtype: DType) -> DType:
    """Of a complex type's parts. Any other type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def promote(x: DType, y: DType) -> DType:
    """NumPy's promotion. bfloat16 holds 8-bit integers, and else promotes as float32 does."""
    if y.name == "bfloat16":
        x, y = y, x
    if x.name == "bfloat16":
        return x if x == y or y.itemsize == 1 else np.promote_types(FLOAT32, y)
    return np.promote_types(x, y)


def of_product(a: DType, b: DType, dtype: DType | None, out: DType | None) -> tuple[DType, DType]:
    """The type of a product's result, and the type of its sum."""
    highest, promoted = max(kind(a), kind(b)), promote(a, b)
    if highest == INTEGER and kind(promoted) == REAL:
        if dtype is None:
            raise TypeError(
                f"no integer type holds both {a} and {b}: give dtype= to choose the result type"
            )
        if kind(dtype) <= INTEGER:
            promoted = np.dtype(np.uint64)
    result = widest = promoted
    for name, target in (("dtype", dtype), ("out", out)):
        if target is None:
            continue
        loses_sign = result.kind == "i" and target.kind == "u"
        if kind(target) < kind(result) or loses_sign:
            raise TypeError(f"{name} of type {target} cannot hold the {result} result of {a} @ {b}")
        result, widest = target, promote(widest, target)
    if kind(result) > INTEGER:
        return result, promote(widest, FLOAT32)
    if dtype is not None and dtype != result and dtype.itemsize <= result.itemsize:
        raise TypeError(f"dtype={dtype} and out of type {result} disagree on where the sum wraps")
    return result, result  # wrapping commutes with sums and products


def of_modular_product(
    a: DType, b: DType, dtype: DType | None, out: DType | None, modulus: int
) -> DType:
    if max(kind(a), kind(b)) > INTEGER:
        raise TypeError(f"mod needs integer operands, not {a} and {b}")
    if not 2 <= modulus < 2**63:
        raise ValueError(f"mod must be from 2 to 2**63 - 1, not {modulus}")

    def holds(x: DType) -> bool:
        return (
            modulus == 2
            if kind(x) == BOOL
            else kind(x) == INTEGER and modulus <= np.iinfo(x).max + 1
        )

    result = promote(a, b) if holds(promote(a, b)) else np.dtype(np.int64)
    for name, target in (("dtype", dtype), ("out", out)):
        if target is not None and not holds(target):
            raise TypeError(f"{name} of type {target} cannot hold integers up to {modulus - 1}")
        result = result if target is None else target
    return result


def converted(values: Any, dtype: DType) -> np.ndarray:
    """Host values in `dtype`. A fraction never becomes an integer, and an integer must fit."""
    given = np.asarray(values)
    if given.dtype == dtype:
        return given
    if kind(resolve(given.dtype)) > kind(dtype):
        raise TypeError(f"{dtype} cannot hold values of type {given.dtype}")
    result = given.astype(dtype)
    if kind(dtype) == INTEGER and (result != given).any():
        raise ValueError(f"{dtype} cannot hold {given[result != given].flat[0]}")
    return result


def check_number(name: str, value: Any) -> None:
    """Arrays are refused even with one element: to read it would wait for its device."""
    if not isinstance(value, _NUMBERS):
        raise TypeError(f"{name} must be a Python or NumPy number, not {type(value).__name__}")


def as_factor(name: str, value: Any, dtype: DType) -> Any:
    """`alpha` or `beta` as a Python number that `dtype` holds. Integers wrap."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    if dtype.kind == "c":
        return complex(number)
    if number.imag or (dtype.kind != "f" and number.real % 1):
        raise TypeError(f"{name}={value!r} does not fit a result of type {dtype}")
    if dtype.kind == "f":
        return float(dtype.type(number.real)) + 0.0  # -0 equals 0, so it must act as 0 does
    if dtype.kind == "b":
        return bool(number)
    low = np.iinfo(dtype).min
    return (int(number.real) - low) % (1 << 8 * dtype.itemsize) + low
