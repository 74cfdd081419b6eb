"""Integer, bool, modular and half products on the CPU, against Python's own integers."""

import tracemalloc

import numpy as np
import pytest
from contract import assert_product
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from test_types import INTEGERS, sample

import tilemul as tm
from tilemul.backends.cpu import integers, product

SHAPES = st.sampled_from([((20, 37), (37, 19)), ((2, 1, 17, 70), (3, 70, 12)), ((3, 50), (50,))])
SKINNY = [(3, 5, 900), (2, 900, 5), (1, 90, 90), (90, 90, 1), (4, 70, 70), (1, 2000, 3)]
SKINNY += [(3, 2000, 1), (40, 1, 50), (3000, 5, 26)]
EDGES = [2, 3, 255, 256, 2**31 - 19, 2**32, 2**53 + 5, 2**62, 2**63 - 25, 2**63 - 1]


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(product, "_WHOLE_ELEMENTS", 0)
        monkeypatch.setattr(product, "_SIDE", 16)
        monkeypatch.setattr(product, "_DEPTH", 32)


def extreme(rng, dtype, bits, shape):
    """Values of up to `bits` bits, most of them at the ends of that range."""
    if dtype == "bool":
        return rng.random(shape) < 0.2
    low, high = max(np.iinfo(dtype).min, -(2**bits)), min(np.iinfo(dtype).max, 2**bits - 1)
    values = rng.integers(low, high, shape, dtype, endpoint=True)
    end = np.array([low, high], dtype)[rng.integers(2)]
    return np.where(rng.random(shape) < rng.choice([0.1, 1]), end, values)


OPERANDS = {
    "shapes": SHAPES,
    "types": st.tuples(*[st.sampled_from(["bool", *INTEGERS])] * 2),
    "bits": st.tuples(*[st.integers(1, 64)] * 2),
    "seed": st.integers(0, 2**32),
}


def operands(shapes, types, bits, seed):
    rng = np.random.default_rng(seed)
    return [extreme(rng, *x) for x in zip(types, bits, shapes, strict=True)]


@pytest.mark.parametrize("by_blas", [False, True])
@settings(max_examples=150)
@given(widen=st.booleans(), **OPERANDS)
def test_wrapping(blocks, monkeypatch, by_blas, widen, shapes, types, bits, seed):
    monkeypatch.setattr(integers, "gains_from_blas", lambda *sizes: by_blas)
    a, b = operands(shapes, types, bits, seed)
    dtype = "int64" if widen or np.promote_types(*types).kind == "f" else None
    assert_product(tm.matmul(a, b, dtype=dtype, backend="cpu"), a, b)


@settings(max_examples=150)
@given(mod=st.sampled_from(EDGES) | st.integers(2, 2**63 - 1), **OPERANDS)
def test_modular(blocks, mod, shapes, types, bits, seed):
    a, b = operands(shapes, types, bits, seed)
    exact = (a.astype(object) * 1) @ (b.astype(object) * 1)
    assert tm.matmul(a, b, mod=mod).tolist() == (exact % mod).tolist()


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("sizes", SKINNY)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_skinny_products_in_either_order(rng, dtype, sizes, orders):
    a, b = (sample(rng, dtype, *sizes[i : i + 2]).copy(orders[i]) for i in (0, 1))
    assert_product(tm.matmul(a, b, backend="cpu"), a, b)


@pytest.mark.parametrize("bits", [8, 9, 10])
def test_sums_at_the_edge_of_float32_are_exact(bits):
    a = np.full((128, 64), 2**bits - 1, np.int32)
    a[:, 0] -= 1  # which makes the sums odd
    assert_array_equal(tm.matmul(a, a.T, backend="cpu"), a @ a.T)


def test_modular_batches_with_negative_entries(rng):
    a, b = (rng.integers(-(2**31), 2**31, shape) for shape in ((50, 4, 10), (50, 10, 9)))
    expected = a.astype(object) @ b.astype(object) % (2**31 - 19)
    assert tm.matmul(a, b, mod=2**31 - 19).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("left", "right", "mod", "result"),
    [
        ("int8", "int8", 128, "int8"),
        ("int8", "int8", 129, "int64"),
        ("uint64", "int8", 7, "int64"),
        ("bool", "bool", 2, "bool"),
    ],
)
def test_the_type_of_a_modular_product(left, right, mod, result):
    assert tm.matmul(np.ones((2, 2), left), np.ones((2, 2), right), mod=mod).dtype == result


@pytest.mark.parametrize(
    ("dtype", "options", "error", "cause"),
    [
        ("float32", {"mod": 7}, TypeError, "integer operands"),
        ("int8", {"mod": 7.0}, TypeError, "float"),
        ("int8", {"mod": 1}, ValueError, "from 2 to"),
        ("int8", {"mod": 2**63}, ValueError, "from 2 to"),
        ("int8", {"mod": 300, "out": np.zeros((2, 2), np.uint8)}, TypeError, "up to 299"),
    ],
)
def test_bad_moduli(dtype, options, error, cause):
    with pytest.raises(error, match=cause):
        tm.matmul(np.ones((2, 2), dtype), np.ones((2, 2), dtype), **options)


def test_counts_that_pass_a_byte_are_still_true():
    a = np.ones((40, 256), bool)
    assert tm.matmul(a, a.T, backend="cpu").all()


@pytest.mark.parametrize("dtype", ["int16", "float16", "bfloat16"])
def test_updates_in_blocks_may_overlap_and_broadcast(blocks, rng, dtype):
    a, c = sample(rng, dtype, 40, 40), sample(rng, dtype, 2, 40, 40)
    before = c.copy()
    assert_product(tm.gemm(a, c, c, alpha=2, beta=-1, backend="cpu"), a, before, 2, -1, before)
    repeated = np.broadcast_to(a, (2, 40, 40))
    assert_product(tm.gemm(a, a, c, alpha=1, beta=0, backend="cpu"), repeated, a)
    before = c.copy()
    assert_product(tm.gemm(a, a, c, backend="cpu"), repeated, a, 1, 1, before)
    assert_array_equal(tm.gemm(a[:, :0], a[:0], before.copy(), backend="cpu"), before)


def test_big_endian_integers(rng):
    a = sample(rng, "int64", 99, 99)
    assert_array_equal(tm.matmul(a.astype(">i8"), a, backend="cpu"), a @ a)


@pytest.mark.parametrize(
    ("dtype", "shape", "mod"),
    [
        ("int8", (6000, 3000), None),
        ("float16", (6000, 3000), None),
        ("int64", (1100, 1100), 2**63 - 25),
    ],
)
def test_scratch_keeps_its_limit(rng, dtype, shape, mod):
    a, b = sample(rng, dtype, *shape), sample(rng, dtype, shape[1], 600)
    out = np.empty((len(a), 600), dtype)
    tracemalloc.start()
    tm.matmul(a, b, out=out, mod=mod, backend="cpu")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= 1.5 * (a.nbytes + b.nbytes) + 2**25
