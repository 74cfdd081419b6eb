"""Tiny batches, skinny products, gemv and ger, in every type and layout."""

import numpy as np
import pytest
from contract import assert_as_good_as_plain, assert_product, normal, plain_product
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid
from test_types import sample

import tilemul as tm

TYPES = ["float32", "float64", "float16", "bfloat16", "int32"]
TINY = [
    (130, 3, 3, 3),
    (21, 9, 9, 9),
    (9, 16, 16, 16),
    (37, 2, 5, 1),
    (1, 1001, 3, 4),
    (2, 70, 7, 6),
]
SKINNY = [
    (1, 37, 1100, 1),
    (1, 1, 300, 530),
    (1, 8, 3000, 8),
    (2, 70, 260, 5),
    (1, 37, 1, 530),
    (2, 3, 3, 700),
]


def check(route, rng, sizes, dtype="float32", layouts=("dense",) * 3, factors=(1, 0)):
    batch, m, k, n = sizes
    a, b, c = (sample(rng, dtype, batch, *shape) for shape in ((m, k), (k, n), (m, n)))
    laid = [Laid(route.place, x, layout) for x, layout in zip((a, b, c), layouts, strict=True)]
    tm.gemm(*(x.array for x in laid), alpha=factors[0], beta=factors[1], **route.options)
    assert_product(laid[2].read(), a, b, *factors, c)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("sizes", TINY)
def test_tiny_types(tiny_route, rng, sizes, dtype):
    check(tiny_route, rng, sizes, dtype)


@pytest.mark.parametrize("layout", ["dense", "offset"])
def test_an_update_of_odd_rows_in_whole_lines(skinny_route, rng, layout):
    check(skinny_route, rng, (1, 1027, 1, 601), layouts=(layout,) * 3, factors=(2, 1))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("sizes", SKINNY)
def test_skinny_types(skinny_route, rng, sizes, dtype):
    check(skinny_route, rng, sizes, dtype)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("sizes", [(70, 4, 6, 8), (1, 500, 3, 3)])
def test_tiny_layouts_and_factors(tiny_route, rng, sizes, layout):
    result = "dense" if layout == "transposed" else layout
    check(tiny_route, rng, sizes, layouts=(layout, layout, result), factors=(-2, 3))


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("sizes", [(1, 36, 300, 1), (1, 4, 300, 140), (1, 36, 2, 140)])
def test_skinny_layouts_and_factors(skinny_route, rng, sizes, layout):
    check(skinny_route, rng, sizes, layouts=(layout,) * 3, factors=(-2, 3))


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((50,), ()), ((), (50,)), ((3, 1), (50,)), ((3, 50), (3, 1))]
)
def test_tiny_broadcasting(tiny_route, rng, a_batch, b_batch):
    a, b = normal(rng, *a_batch, 3, 4), normal(rng, *b_batch, 4, 5)
    assert_product(tiny_route.matmul(a, b), a, b)


@given(
    sizes=st.tuples(st.integers(1, 40), *[st.integers(1, 64)] * 3),
    layouts=st.tuples(*[st.sampled_from(["dense", "transposed"])] * 3),
)
def test_any_small_batch(any_type_route, rng, sizes, layouts):
    if any_type_route.kernel is None:
        check(any_type_route, rng, (min(sizes[0], 5), *sizes[1:]), layouts=layouts)
    else:
        check(any_type_route, rng, (2, *sizes[1:]), "int32", layouts)


@given(sizes=st.tuples(st.integers(1, 90), *[st.integers(1, 13)] * 3))
def test_any_tiny_shape(tiny_route, rng, sizes):
    check(tiny_route, rng, sizes)


def keeps_the_contract(route, rng, m, k, n):
    a, b = (normal(rng, *s) * np.float32(2) ** rng.integers(-40, 40, s) for s in ((m, k), (k, n)))
    a, b = a.astype(np.float32), b.astype(np.float32)
    c = route.matmul(a, b)
    assert_product(c, a, b)
    assert_as_good_as_plain(c, a, b)
    picks = rng.integers(k, size=n)
    assert_array_equal(route.matmul(a, np.eye(k, dtype=np.float32)[:, picks].copy()), a[:, picks])
    a, b = normal(rng, m, k), normal(rng, k, n)
    a[1, k - 1], b[k - 1, 2], b[0, 0] = np.inf, 0, np.nan
    c, plain = route.matmul(a, b), plain_product(a, b)
    assert_array_equal(np.where(np.isfinite(c), 0, c), np.where(np.isfinite(plain), 0, plain))


def test_tiny_keeps_the_contract(tiny_route, rng):
    keeps_the_contract(tiny_route, rng, 100, 9, 5)


@pytest.mark.parametrize("sizes", [(40, 700, 7), (7, 700, 40)])
def test_skinny_keeps_the_contract(skinny_route, rng, sizes):
    keeps_the_contract(skinny_route, rng, *sizes)


@pytest.mark.parametrize("kernel", ["stream", "tiny"])
@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 3), (3, 0, 3), (3, 3, 0)])
def test_empty_sizes(device_place, rng, kernel, m, k, n):
    a, b = (device_place.put(normal(rng, 2, *shape)) for shape in ((m, k), (k, n)))
    assert_array_equal(device_place.get(tm.matmul(a, b, kernel=kernel)), np.zeros((2, m, n)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_named_kernels_in_both_types(named_route, rng, dtype, layout):
    check(named_route, rng, (2, 33, 65, 31), dtype, (layout,) * 3, (3, -2))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_many_unaligned_rows_of_a_short_sum(skinny_route, rng, dtype):
    check(skinny_route, rng, (1, 1030, 2, 37), dtype)
