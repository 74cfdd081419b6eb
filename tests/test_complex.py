"""Complex products, in the kernel of their own and through the real ones."""

import numpy as np
import pytest
from conftest import routes
from contract import assert_product
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid

import tilemul as tm

route = routes(None, "plain", "fma", "shared")
complex64_route = routes("split")


def sample(rng, dtype, *shape):
    real, imaginary = rng.standard_normal((2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 7, 33])] * 3),
    batches=st.sampled_from([((), ()), ((2,), ()), ((), (2,)), ((2, 1), (2,))]),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS[:5])] * 3),
    types=st.sampled_from(
        [
            ("complex64",) * 3,
            ("complex128",) * 3,
            ("float32", "complex64", "complex64"),
            ("complex64", "float64", "complex128"),
            ("float32", "float32", "complex64"),
            ("complex128", "complex128", "complex64"),
        ]
    ),
    factors=st.sampled_from([(1, 0), (1j, 0), (1, 1), (0.5 - 2j, 3 + 1j)]),
    seed=st.integers(0, 2**32),
)
def test_any_shape_type_and_layout(route, sizes, batches, layouts, types, factors, seed):
    rng, (m, k, n), (alpha, beta) = np.random.default_rng(seed), sizes, factors
    shapes = (*batches[0], m, k), (*batches[1], k, n), (*np.broadcast_shapes(*batches), m, n)
    a, b, c = (sample(rng, dtype, *shape) for dtype, shape in zip(types, shapes, strict=True))
    c = c if beta else c * np.nan
    left, right, out = (Laid(route.place, *x) for x in zip((a, b, c), layouts, strict=True))
    tm.gemm(left.array, right.array, out.array, alpha=alpha, beta=beta, **route.options)
    assert_product(out.read(), a, b, alpha, beta, c)


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_complex64_on_the_tensor_cores(complex64_route, rng, layout):
    a, b = sample(rng, "complex64", 70, 200), sample(rng, "complex64", 200, 67)
    a[3, 5], b[5] = 1e20j, 0
    left, right = (Laid(complex64_route.place, x, layout).array for x in (a, b))
    c = tm.matmul(left, right, **complex64_route.options)
    assert_product(complex64_route.place.get(c), a, b)


@pytest.mark.parametrize("kernel", ["fma", "shared", "split", "stream", "tiny"])
@pytest.mark.parametrize("layout", LAYOUTS[:4])
@pytest.mark.parametrize("batches", [((2,), ()), ((), (2,))], ids=str)
def test_a_short_sum_goes_straight_to_the_result(
    device_place, monkeypatch, rng, kernel, layout, batches
):
    from tilemul.backends.cuda import plan_complex

    monkeypatch.setattr(plan_complex, "_apart", lambda *arguments: ())
    a, b = sample(rng, "complex64", *batches[0], 37, 5), sample(rng, "complex64", *batches[1], 5, 9)
    left, right = (Laid(device_place, x, layout).array for x in (a, b))
    out = Laid(device_place, np.zeros((2, 37, 9), np.complex64), "padded")
    assert str(tm.explain(left, right, out=out.array, kernel=kernel).steps[0]).startswith("embed")
    tm.matmul(left, right, out=out.array, kernel=kernel)
    assert_product(out.read(), a, b)


outer_route = routes("outer")


@pytest.mark.parametrize("layout", LAYOUTS[:5])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("sizes", [(3, 1, 600), (35, 16, 131), (130, 2, 15), (600, 5, 3)], ids=str)
def test_outer_products_in_every_tile(outer_route, rng, layout, dtype, sizes):
    a, b = sample(rng, dtype, 2, *sizes[:2]), sample(rng, dtype, 2, *sizes[1:])
    left, right = (Laid(outer_route.place, x, layout).array for x in (a, b))
    out = Laid(outer_route.place, np.full_like(a @ b, np.nan), "offset")
    tm.matmul(left, right, out=out.array, **outer_route.options)
    assert_product(out.read(), a, b)


def test_inf_reaches_the_parts_that_it_should(route):
    a, b = np.ones((300, 1), np.complex64) * (1 + 2j), np.ones((1, 90), np.complex64)
    b[0, 7] = complex(1, np.inf)
    assert_array_equal(route.matmul(a, b)[:, 7], complex(-np.inf, np.inf))


def test_a_long_sum_in_segments(route, rng):
    a, b = sample(rng, "complex64", 1, 3001), sample(rng, "complex64", 3001, 2)
    assert_product(route.matmul(a, b), a, b)


def test_out_is_an_input(route, rng):
    a = sample(rng, "complex128", 2, 9, 9)
    both = route.place.put(a)
    tm.gemm(both, both, both, alpha=2j, beta=-1, **route.options)
    assert_product(route.place.get(both), a, a, 2j, -1, a)


def test_an_empty_sum_scales_c(route, rng):
    c, place = sample(rng, "complex64", 3, 4), route.place
    arrays = map(place.put, (c[:, :0], c[:0], c))
    assert_array_equal(place.get(tm.gemm(*arrays, beta=2j, **route.options)), 2j * c)


def test_an_update_keeps_an_inf_in_its_part(route):
    a, c = np.ones((2, 2), np.complex64), np.full((2, 2), np.inf, np.complex64)
    result = route.place.get(tm.gemm(*map(route.place.put, (a, a, c)), **route.options))
    assert_array_equal(result, c)
