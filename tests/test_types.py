"""Promotion, widening and wrapping."""

import numpy as np
import pytest
from contract import assert_product
from places import Laid

import tilemul as tm
from tilemul.dtypes import resolve

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def sample(rng, dtype, *shape):
    dtype = resolve(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.15
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return (values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float16", "bfloat16", "float64"])
def test_every_real_type(any_type_route, rng, dtype):
    a, b = sample(rng, dtype, 2, 19, 37), sample(rng, dtype, 37, 21)
    c = any_type_route.matmul(a, b)
    assert c.dtype == a.dtype
    assert_product(c, a, b)


@pytest.mark.parametrize(
    ("left", "right", "dtype", "result"),
    [
        ("int8", "uint8", None, "int16"),
        ("int32", "float32", None, "float64"),
        ("float16", "bfloat16", None, "float32"),
        ("float32", "float64", None, "float64"),
        ("bool", "int8", None, "int8"),
        ("int8", "int8", "int32", "int32"),
        ("uint32", "uint32", "int64", "int64"),
        ("bool", "bool", "int32", "int32"),
        ("uint64", "int64", "int64", "int64"),
        ("bfloat16", "bfloat16", "float32", "float32"),
        ("float64", "float64", "float32", "float32"),
    ],
)
def test_promotion_and_dtype(any_type_route, rng, left, right, dtype, result):
    a, b = sample(rng, left, 5, 37), sample(rng, right, 37, 6)
    c = any_type_route.matmul(a, b, dtype=dtype)
    assert c.dtype == result
    assert_product(c, a, b)


def test_a_wider_out_widens_the_sum(any_type_route, rng):
    place, a, b = any_type_route.place, sample(rng, "int8", 5, 37), sample(rng, "int8", 37, 6)
    out = Laid(place, np.zeros((5, 6), np.int64), "padded")
    tm.matmul(place.put(a), place.put(b), out=out.array, **any_type_route.options)
    assert_product(out.read(), a, b)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_factors_in_every_kind_of_type(any_type_route, rng, dtype):
    a, b, c = (sample(rng, dtype, *shape) for shape in ((5, 9), (9, 6), (5, 6)))
    place, (alpha, beta) = any_type_route.place, (1, 1) if dtype == "bool" else (-3, 200)
    result = tm.gemm(*map(place.put, (a, b, c)), alpha=alpha, beta=beta, **any_type_route.options)
    assert_product(place.get(result), a, b, alpha, beta, c)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_sum_in_float32(any_type_route, dtype):
    a = np.ones((2, 14336), resolve(dtype))
    a[:, 7168:] = -1
    a[:, 0] = 2
    assert (any_type_route.matmul(a, np.ones((14336, 2), a.dtype)) == 1).all()


def test_worked_int32_example(any_type_route):
    a = np.arange(1, 17, dtype=np.int32).reshape(4, 4)
    expected = [
        [90, 100, 110, 120],
        [202, 228, 254, 280],
        [314, 356, 398, 440],
        [426, 484, 542, 600],
    ]
    assert any_type_route.matmul(a, a).tolist() == expected


@pytest.mark.parametrize(
    ("left", "right", "options", "cause"),
    [
        ("uint64", "int8", {}, "no integer type holds both uint64 and int8"),
        ("float32", "float32", {"dtype": "int32"}, "dtype of type int32 cannot hold"),
        ("int8", "int8", {"out": np.zeros((2, 2), np.uint8)}, "out of type uint8 cannot hold"),
        ("complex64", "int8", {"out": np.zeros((2, 2))}, "cannot hold the complex64"),
    ],
)
def test_types_that_would_lose_the_answer(left, right, options, cause):
    with pytest.raises(TypeError, match=cause):
        tm.matmul(np.ones((2, 2), left), np.ones((2, 2), right), **options)


@pytest.mark.parametrize(("dtype", "alpha"), [("int32", 0.5), ("float32", 1j), ("float32", "2")])
def test_factors_that_do_not_fit(dtype, alpha):
    a = np.ones((2, 2), dtype)
    with pytest.raises(TypeError, match="alpha"):
        tm.gemm(a, a, a, alpha=alpha)
    assert (a == 1).all()
