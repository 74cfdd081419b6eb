"""float32 products keep the numerical contract in every kernel, on hard data too."""

import numpy as np
import pytest
from contract import assert_as_good_as_plain, assert_product, normal, plain_product
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid

import tilemul as tm

M, K, N = 70, 600, 67  # more than one tile, and more terms than packing samples


def softmax(x):
    x = np.exp(x - x.max(-1, keepdims=True))
    return x / x.sum(-1, keepdims=True)


def spread(rng, low, high, *shape):
    return rng.standard_normal(shape) * 2.0 ** rng.integers(low, high, shape)


def huge_meets_zero(rng):
    a, b = np.full((M, K), 1e-10), np.ones((K, N))
    a[:, 0], b[0] = 1e30, 0
    return a, b


def few_huge_meet_zero(rng):
    a, b = normal(rng, M, K), normal(rng, K, N)
    a[3, 590], b[590, [5, 40, 66]] = 1e12, 0
    return a, b


def near_the_edge_of_the_slices(rng):
    a, b = rng.uniform(1, 2, (M, K)) * 2.0 ** -np.linspace(15, 45, M)[:, None], rng.random((K, N))
    a[:, 0], b[0] = 1, 0
    return a, b


def one_term_dominates(rng):
    a = rng.uniform(1, 2, (M, K)) * 2.0 ** -np.linspace(8, 28, M)[:, None]
    a[np.arange(M), rng.integers(K, size=M)] = 1
    return a, rng.uniform(1, 2, (K, N))


HARD = {
    "normal": lambda rng: (normal(rng, M, K), normal(rng, K, N)),
    "uniform": lambda rng: (rng.random((M, K)), rng.random((K, N))),
    "softmax": lambda rng: (softmax(10 * normal(rng, M, K)), normal(rng, K, N)),
    "one-hot softmax": lambda rng: (softmax(60 * normal(rng, M, K)), spread(rng, -30, 0, K, N)),
    "triangular": lambda rng: (np.tril(normal(rng, M, K)), np.tril(normal(rng, K, N))),
    "scaled rows": lambda rng: (
        normal(rng, M, K) * np.logspace(-30, 30, M)[:, None],
        normal(rng, K, N) * np.logspace(-4, 4, N),
    ),
    "growing terms": lambda rng: (
        normal(rng, M, K) * np.logspace(-15, 15, K),
        normal(rng, K, N) * np.logspace(15, -15, K)[:, None],
    ),
    "wide exponents": lambda rng: (spread(rng, -50, 50, M, K), spread(rng, -50, 50, K, N)),
    "sparse and wide": lambda rng: (
        spread(rng, -40, 40, M, K) * (rng.random((M, K)) < 0.05),
        spread(rng, -40, 40, K, N) * (rng.random((K, N)) < 0.05),
    ),
    "subnormals": lambda rng: (normal(rng, M, K) * 1e-41, normal(rng, K, N) * 1e30),
    "near the maximum": lambda rng: (rng.uniform(-3.4e38, 3.4e38, (M, K)), rng.random((K, N)) / K),
    "huge meets zero": huge_meets_zero,
    "few huge meet zero": few_huge_meet_zero,
    "near the edge of the slices": near_the_edge_of_the_slices,
    "one term dominates": one_term_dominates,
}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("data", HARD)
def test_error_on_hard_data(float32_route, rng, data, side):
    a, b = (x.astype(np.float32) for x in HARD[data](rng))
    a, b = (a, b) if side == "left" else (b.T, a.T)
    c = float32_route.matmul(a, b)
    assert_product(c, a, b)
    assert_as_good_as_plain(c, a, b)


@pytest.mark.parametrize("k", [16, 64, 128])
@pytest.mark.parametrize("data", ["uniform", "softmax", "one term dominates"])
def test_error_in_short_sums(float32_route, rng, data, k):
    a, b = rng.random((M, k), np.float32), rng.random((k, N), np.float32)
    if data == "softmax":
        a = softmax(8 * normal(rng, M, k))
    elif data == "one term dominates":
        a *= np.float32(2) ** -np.linspace(8, 28, M, dtype=np.float32)[:, None]
        a[np.arange(M), rng.integers(k, size=M)] = 1
    assert_as_good_as_plain(float32_route.matmul(a, b), a, b)


@pytest.mark.parametrize("from_the_end", [1, 16, 49, 64])
def test_a_large_term_near_the_end_does_not_cut_off_its_neighbours(
    float32_route, rng, from_the_end
):
    a = rng.uniform(1, 2, (M, 256)) * 2.0 ** -np.linspace(4, 30, M)[:, None]
    a[:, -from_the_end] = 1.25
    a, b = a.astype(np.float32), rng.random((256, N), np.float32)
    assert_as_good_as_plain(float32_route.matmul(a, b), a, b)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("large", [[-1], [-1, -2], [-1, -17], [-1, -2, -3]], ids=str)
def test_large_terms_after_small_ones_against_a_constant_matrix(float32_route, rng, large, side):
    a = rng.uniform(1, 2, (128, 256)) * 2.0 ** -np.linspace(12, 30, 128)[:, None]
    a[:, large] = 1
    a, b = a.astype(np.float32), np.ones((256, 9), np.float32)
    a, b = (a, b) if side == "left" else (b.T, a.T)
    # Here a row is one sample, and a tree rounds at each of its eight levels. See accuracy.md.
    in_a_tree = (float32_route.place.backend, float32_route.kernel) == ("webgpu", "shuffle")
    assert_as_good_as_plain(float32_route.matmul(a, b), a, b, least=5 if in_a_tree else 4)


def test_large_terms_on_both_sides_count_once(float32_route, rng):
    a, b = normal(rng, M, 40) / 2**12, normal(rng, 40, N) / 2**12
    for x in (a, b.T):
        x[np.arange(len(x))[:, None], rng.integers(4, size=(len(x), 2))] = 1.5
    assert_as_good_as_plain(float32_route.matmul(a, b), a, b)


def test_uniform_256(float32_route, rng):
    a, b = rng.random((2, 256, 256), np.float32)
    assert_product(float32_route.matmul(a, b), a, b)


@pytest.mark.parametrize("layout", ["dense", "padded"])
def test_worked_example(float32_route, layout):
    place = float32_route.place
    a = Laid(place, np.arange(1, 10, dtype=np.float32).reshape(3, 3), layout).array
    c = place.get(tm.matmul(a, a, **float32_route.options))
    assert c.tolist() == [[30, 36, 42], [66, 81, 96], [102, 126, 150]]


def test_1024_and_a_half(float32_route, rng):
    assert float32_route.matmul(np.float32([[1024.5]]), np.float32([[1]])) == 1024.5
    a, b = normal(rng, M, K), normal(rng, K, N)
    a[9, :300], b[300:, 11] = 0, 0
    a[9, 7], b[7, 11] = 1024.5, 1
    assert float32_route.matmul(a, b)[9, 11] == 1024.5


def test_inf_and_nan_go_where_plain_arithmetic_puts_them(float32_route, rng):
    a, b = rng.random((M, K), np.float32) + 1, rng.random((K, N), np.float32) + 1
    clean = float32_route.matmul(a, b)
    a[5, 590] = np.inf
    c = float32_route.matmul(a, b)
    assert np.isposinf(c[5]).all()
    assert_array_equal(np.delete(c, 5, 0), np.delete(clean, 5, 0))

    a[66, 3], b[590, 2], b[8, 65], b[9, 30], a[1, 9] = np.nan, 0, -np.inf, np.inf, 0
    c, plain = float32_route.matmul(a, b), plain_product(a, b)
    assert_array_equal(np.where(np.isfinite(c), 0, c), np.where(np.isfinite(plain), 0, plain))


def test_selecting_returns_every_bit(float32_route, rng):
    x = rng.integers(0, 2**32, (K, N), np.uint32).view(np.float32)
    x[~np.isfinite(x)] = 1e-45
    picks = rng.integers(K, size=M)
    selector = np.eye(K, dtype=np.float32)[picks]
    assert_array_equal(float32_route.matmul(selector, x), x[picks])
    assert_array_equal(float32_route.matmul(x.T, selector.T), x[picks].T)
    assert_array_equal(float32_route.matmul(x[:M], np.eye(N, dtype=np.float32)), x[:M])


def test_whole_numbers_are_exact(float32_route, rng):
    a, b = rng.integers(-3, 4, (M, K)), rng.integers(-3, 4, (K, N))
    a[:20, 1], b[2, :20] = rng.integers(2**18, 2**19, (2, 20))
    a[30:40, 4], a[30:40, 5], b[4], b[5, 30:] = 2**45, 257, 0, 4097
    assert (abs(a) @ abs(b)).max() < 2**22
    assert_array_equal(float32_route.matmul(a.astype(np.float32), b.astype(np.float32)), a @ b)


def test_a_long_sum_in_segments(float32_route, rng):
    a, b = normal(rng, 2, 5, 5003), normal(rng, 5003, 9)
    a[1, 2, 4000], b[4000] = 1e20, 0
    c = float32_route.matmul(a, b)
    assert_product(c, a, b)
    assert_array_equal(c, float32_route.matmul(a, b))


@pytest.mark.parametrize("shape", [(12, 5, 18), (63, 65, 127), (129, 63, 65), (33, 129, 257)])
def test_sizes_around_the_tiles(float32_route, rng, shape):
    m, k, n = shape
    a, b = normal(rng, m, k), normal(rng, k, n)
    assert_product(float32_route.matmul(a, b), a, b)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_with_poisoned_padding(float32_route, rng, layout):
    a, b, c = normal(rng, 2, 36, 132), normal(rng, 2, 132, 68), np.zeros((2, 36, 68), np.float32)
    a[1, 4, 131], b[1, 131] = 1e20, 0  # so that the guard reads this layout too
    left, right, out = (Laid(float32_route.place, x, layout) for x in (a, b, c + np.nan))
    tm.matmul(left.array, right.array, out=out.array, **float32_route.options)
    assert_product(out.read(), a, b)


@given(
    sizes=st.tuples(st.integers(1, 80), st.integers(1, 200), st.integers(1, 80)),
    batches=st.sampled_from([((), ()), ((2,), ()), ((), (2,)), ((2, 1), (2,))]),
    factors=st.sampled_from([(1, 0), (-0.5, 2)]),
    seed=st.integers(0, 2**32),
)
def test_any_shape(float32_route, sizes, batches, factors, seed):
    rng, (m, k, n), place = np.random.default_rng(seed), sizes, float32_route.place
    a, b = (
        spread(rng, -20, 20, *shape).astype(np.float32)
        for shape in ((*batches[0], m, k), (*batches[1], k, n))
    )
    c = normal(rng, *(a @ b).shape)
    left, right, out = (Laid(place, x, "offset") for x in (a, b, c))
    alpha, beta = factors
    tm.gemm(left.array, right.array, out.array, alpha=alpha, beta=beta, **float32_route.options)
    assert_product(out.read(), a, b, alpha, beta, c)


def test_tf32_is_close_and_keeps_inf_in_its_row(float32_route, rng):
    a, b = rng.random((M, K), np.float32) + 1, rng.random((K, N), np.float32) + 1
    a[3, 3] = np.inf
    c = float32_route.matmul(a, b, precision="tf32")
    np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=2**-10)
