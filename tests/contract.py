"""The numerical contract as assertions, against references that share no code with tilemul."""

import numpy as np

ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}
ROUNDING |= {"complex64": 2.0**-22, "complex128": 2.0**-51}


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def wider(x):
    if x.dtype.kind == "c":
        return x.astype(np.clongdouble)
    return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def assert_product(c, a, b, alpha=1, beta=0, before=None):
    """Each element of `c` is within the bound of `alpha a @ b + beta before`."""
    if c.dtype.kind in "biu":
        exact = alpha * (a.astype(object) @ b.astype(object))
        exact = exact + beta * before.astype(object) if beta else exact
        exact = exact != 0 if c.dtype == bool else np.asarray(exact % 2**64).astype(np.uint64)
        np.testing.assert_array_equal(c, np.asarray(exact).astype(c.dtype), strict=True)
        return
    a, b = wider(a), wider(b)
    exact, size = alpha * (a @ b), abs(alpha) * (abs(a) @ abs(b))
    if beta:
        exact, size = exact + beta * wider(before), size + abs(beta * wider(before))
    rounding = ROUNDING[c.dtype.name]
    unit = rounding if c.dtype.itemsize > 2 else ROUNDING["float32"]
    k = a.shape[-1]
    underflow = {"float16": 2.0**-25, "bfloat16": 2.0**-134}.get(c.dtype.name, 0)
    underflow += (k + 1) * 2.0**-149
    bound = (k + 16) * unit * size + rounding * abs(exact) + underflow
    assert c.shape == np.shape(exact)
    wrong = ~(abs(wider(c) - exact) <= bound)
    assert not wrong.any(), f"{wrong.sum()} wrong elements, the first at {np.argwhere(wrong)[0]}"


def plain_product(a, b):
    """float32 multiply-adds, one after another."""
    total = np.zeros((len(a), b.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for column, row in zip(a.T.astype(np.float64), b, strict=True):
            total = (total + np.outer(column, row)).astype(np.float32)
    return total


def assert_as_good_as_plain(c, a, b, least=4):
    """In each row and column, the RMS error is within 4x that of plain multiply-adds, or 4u."""
    exact, size = wider(a) @ wider(b), abs(wider(a)) @ abs(wider(b))
    size = np.maximum(size, 2.0**-110)  # what underflows is not held to the bound
    ours, plain = (((x - exact) / size / 2.0**-24) ** 2 for x in (c, plain_product(a, b)))
    for axis in (0, 1):
        allowed = np.maximum(4 * np.sqrt(plain.mean(axis)), least)
        assert (np.sqrt(ours.mean(axis)) / allowed).max() <= 1
