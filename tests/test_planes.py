"""Integers, moduli and half types on the tensor cores, against Python's own integers."""

import numpy as np
import pytest
from conftest import Route, routes
from contract import assert_product, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid
from test_cpu_integers import EDGES, OPERANDS, extreme, operands
from test_types import sample

import tilemul as tm
from tilemul.dtypes import resolve

route = routes("planes", "planes-portable")
modular_route = routes("planes", "planes-portable", "plain")
MODULI = st.sampled_from(EDGES) | st.integers(2, 2**63 - 1)


def exact(a, b):
    return (a.astype(object) * 1) @ (b.astype(object) * 1)


@settings(max_examples=40)
@given(widen=st.booleans(), **OPERANDS)
def test_wrapping(route, widen, shapes, types, bits, seed):
    a, b = operands(shapes, types, bits, seed)
    dtype = "int64" if widen or np.promote_types(*types).kind == "f" else None
    assert_product(route.matmul(a, b, dtype=dtype), a, b)


@given(mod=MODULI, **OPERANDS)
def test_modular(modular_route, mod, shapes, types, bits, seed):
    a, b = operands(shapes, types, bits, seed)
    assert modular_route.matmul(a, b, mod=mod).tolist() == (exact(a, b) % mod).tolist()


@pytest.mark.parametrize("mod", [2, 255, 256, 257, 2**16, 2**63 - 1])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int64", "uint64"])
def test_residues_at_the_ends_of_their_range(modular_route, dtype, mod):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = [sign * (x + d) for x in (0, mod // 2, mod) for d in (-1, 0, 1) for sign in (1, -1)]
    a = np.array([low, high, *(x for x in near if low <= x <= high)], dtype)[:, None]
    assert modular_route.matmul(a, a.T, mod=mod).tolist() == (exact(a, a.T) % mod).tolist()


def test_modular_batches_with_negative_entries(modular_route, rng):
    a, b = (rng.integers(-(2**31), 2**31, shape) for shape in ((3, 4, 10), (3, 10, 9)))
    c = modular_route.matmul(a, b, mod=2**31 - 19)
    assert c.tolist() == (exact(a, b) % (2**31 - 19)).tolist()


@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_a_long_modular_sum_in_segments(modular_route, rng, dtype):
    a, b = sample(rng, dtype, 2, 1100), sample(rng, dtype, 1100, 1)
    assert (
        modular_route.matmul(a, b, mod=2**63 - 25).tolist() == (exact(a, b) % (2**63 - 25)).tolist()
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_one_large_value_anywhere_gets_its_limbs(route, rng, dtype):
    a, b = extreme(rng, dtype, 6, (2, 140, 300)), extreme(rng, dtype, 6, (300, 270))
    a[1, 139, 299], a[0, 70, 130], b[5, 257], b[200, 127] = 2**20, -129, -(2**31), 128
    assert_array_equal(route.matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sums_past_32_bits(route, monkeypatch, dtype):
    if route.kernel:
        from tilemul.backends.cuda import plan_planes

        monkeypatch.setattr(plan_planes, "segment_counts", lambda *args, **kwargs: [1])
    a = np.full((1, 2**17 + 131), -128, np.int8)
    expected = np.int64(a.size << 14).astype(dtype)
    assert route.matmul(a, a[0], dtype=dtype) == expected


def test_bool_is_any_byte_but_zero(route):
    a = np.full((3, 256), 255, np.uint8).view(bool)
    if route.place.interpreted:
        a = a != 0  # the interpreter reads bytes as they are
    assert (route.matmul(a, a.T.copy(), dtype="int32") == 256).all()
    assert route.matmul(a, a.T.copy()).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int8", "int32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "sizes", [(2, 48, 128, 32), (1, 48, 80, 32), (2, 48, 80, 32), (1, 67, 131, 69)], ids=str
)
def test_layouts_with_poisoned_padding(route, rng, layout, dtype, sizes):
    count, m, k, n = sizes
    a, b, c = (sample(rng, dtype, count, *shape) for shape in ((m, k), (k, n), (m, n)))
    left, right, out = (Laid(route.place, x, layout) for x in (a, b, c))
    alpha, beta = (1, 0) if count == 1 else (2, -3)
    tm.gemm(left.array, right.array, out.array, alpha=alpha, beta=beta, **route.options)
    assert_product(out.read(), a, b, alpha, beta, c)


@given(
    sizes=st.tuples(*[st.sampled_from([1, 8, 63, 64, 136, 257])] * 3),
    batches=st.sampled_from([((), ()), ((2,), ()), ((), (2,)), ((2, 1), (2,))]),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS[:3])] * 3),
    dtype=st.sampled_from(["int8", "uint8", "int16", "float16"]),
    seed=st.integers(0, 2**32),
)
def test_any_shape(route, sizes, batches, layouts, dtype, seed):
    rng, (m, k, n) = np.random.default_rng(seed), sizes
    a, b = sample(rng, dtype, *batches[0], m, k), sample(rng, dtype, *batches[1], k, n)
    poison = np.full((*np.broadcast_shapes(*batches), m, n), 77, dtype)
    left, right, out = (Laid(route.place, *x) for x in zip((a, b, poison), layouts, strict=True))
    tm.matmul(left.array, right.array, out=out.array, **route.options)
    if dtype == "float16":
        assert_product(out.read(), a, b)
    else:
        assert_array_equal(out.read(), a @ b)


@pytest.mark.parametrize("dtype", ["int8", "int32", "bfloat16"])
@pytest.mark.parametrize("layout", ["padded", "transposed", "offset"])
def test_a_long_sum_in_segments(route, rng, dtype, layout):
    a, b = sample(rng, dtype, 8, 2100), sample(rng, dtype, 2100, 16)
    left, right = (Laid(route.place, x, layout).array for x in (a, b))
    assert_product(route.place.get(tm.matmul(left, right, **route.options)), a, b)


def test_inf_and_nan_stay_in_their_lines(route, rng):
    a, b = (abs(normal(rng, *shape, dtype=np.float16)) + 1 for shape in ((2, 8, 72), (2, 72, 8)))
    a[1, 0, 0], b[1, 0, 7] = np.inf, np.nan
    c = route.matmul(a, b)
    with np.errstate(invalid="ignore"):
        plain = a.astype(np.float32) @ b
    assert_array_equal(np.where(np.isfinite(c), 0, c), np.where(np.isfinite(plain), 0, plain))


float32_route = routes("fma", "split")


@pytest.mark.parametrize("types", [("float16",) * 2, ("bfloat16",) * 2, ("int16", "float32")])
def test_narrow_operands_with_a_float32_result(float32_route, rng, types):
    from contract import assert_as_good_as_plain

    a = rng.uniform(1, 2, (40, 256)) * 2.0 ** -np.linspace(0, 15, 40)[:, None]
    a[:, -1] = 2**14
    a, b = a.astype(resolve(types[0])), np.ones((256, 9), resolve(types[1]))
    assert_as_good_as_plain(float32_route.matmul(a, b, dtype="float32"), a, b.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "bits"), [("int8", 8), ("int64", 64), ("int64", 20), ("uint64", 64)]
)
def test_wide_tiles_and_their_last_quarters(device_place, monkeypatch, rng, dtype, bits):
    from tilemul.backends import cuda
    from tilemul.backends.cuda.kernels import planes_hopper

    schemes = planes_hopper.schemes
    monkeypatch.setattr(planes_hopper, "schemes", lambda *given: [next(schemes(*given))])
    rows = 128 * cuda.device(0).gpu.processors + 70
    a, b = extreme(rng, dtype, bits, (rows, 9)), extreme(rng, dtype, bits, (9, 133 + bits))
    a[:128] %= 100  # these need no second pass
    assert_array_equal(Route(device_place, "planes").matmul(a, b), a @ b)
