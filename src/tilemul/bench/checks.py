"""Whether a product is right, on an even sample of it. Each gives the error too."""

import math
from typing import Any

import numpy as np

from .. import dtypes
from .arrays import Arrays

_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}
_FLOAT_ROWS = 512
_EXACT_SIZES = 3, 6, 16  # matrices, rows and columns: the reference is slow


def _spread(size: int, most: int) -> slice:
    """It ends at the last, where edge tiles go wrong."""
    step = math.ceil(size / most)
    return slice((size - 1) % step, None, step)


def of_floats(arrays: Arrays, a: Any, b: Any, c: Any, before: Any = None) -> tuple[float, bool]:
    """Against float64, on some of the rows, or of the batch."""
    dtype = dtypes.resolve(c.dtype)
    sample = _spread(len(c), _FLOAT_ROWS)
    a, b = a[sample] if a.ndim >= c.ndim else a, b[sample] if b.ndim == 3 else b
    wide = "complex128" if dtype.kind == "c" else "float64"
    a, b, c = (arrays.cast(x, wide) for x in (a, b, c[sample]))
    exact, size = a @ b, abs(a) @ abs(b)
    if before is not None:
        exact, size = exact + before[sample], size + abs(before[sample])
    rounding = _ROUNDING[dtypes.real_type(dtype).name]
    unit = min(rounding, 2**-24) * (4 if dtype.kind == "c" else 1)
    underflow = 2**-25 if dtype.name == "float16" else 0
    # Twice the contract's bound, since for float64 the reference errs as much.
    bound = 2 * ((a.shape[-1] + 16) * unit * size + rounding * abs(exact) + underflow)
    wrong_by = abs(c.reshape(exact.shape) - exact)
    relative = float((wrong_by**2).sum() / (abs(exact) ** 2).sum()) ** 0.5
    return relative, bool((wrong_by <= bound).all())


def of_integers(arrays: Arrays, a: Any, b: Any, c: Any, mod: int | None) -> tuple[float, bool]:
    """Against NumPy's own loops, or Python's integers for a modulus."""
    matrices, rows, columns = map(_spread, (1, *c.shape)[-3:], _EXACT_SIZES)
    a, b, c = (
        arrays.to_host(x[matrices] if x.ndim == 3 else x)
        for x in (a[..., rows, :], b[..., columns], c[..., rows, columns])
    )
    if mod:
        exact = (a.astype(object) * 1) @ (b.astype(object) * 1) % mod
    else:
        exact = np.matmul(a, b, dtype=c.dtype, casting="unsafe")
    same = bool((c == exact).all())
    return float(not same), same
