"""Dask arrays: the rules and the summing order in this process, and then a real cluster."""

import os
import signal

import numpy as np
import pytest
from conftest import enter
from contract import assert_product, normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal
from places import skip_without

import tilemul as tm
from tilemul import calls, dtypes

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@given(
    mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=5, max_dims=2
    ),
    st.sampled_from(["bool", "int8", "uint64", "float16", "float32", "complex128"]),
    st.tuples(st.integers(1, 3), st.integers(0, 3)),
)
def test_numpys_rules_for_any_shapes_and_chunks(shapes, dtype, chunks):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 20, shape).astype(dtype) for shape in shapes.input_shapes)
    c = tm.matmul(da.from_array(a, chunks[0]), da.from_array(b, chunks[1]) if chunks[1] else b)
    assert (type(c), c.shape, c.dtype) == (da.Array, shapes.result_shape, a.dtype)
    assert_array_equal(c.compute(), a @ b, strict=True)


@pytest.mark.parametrize("shapes", [((9,), (9,)), ((9,), (2, 9, 3)), ((2, 1, 3, 9), (4, 9, 2))])
def test_vectors_and_batches_that_broadcast(rng, shapes):
    a, b = (normal(rng, *shape) for shape in shapes)
    assert_product(tm.matmul(da.from_array(a, 2), da.from_array(b, 3)).compute(), a, b)


def test_a_transpose(rng):
    a = normal(rng, 3, 5, 8).view(np.complex64)
    lazy = tm.transpose(da.from_array(a, (2, 2, 3)), conj=True)
    assert lazy.chunks == ((2, 1), (3, 1), (2, 2, 1))
    assert_array_equal(lazy.compute(), a.mT.conj(), strict=True)


def test_partial_sums_are_not_rounded_to_a_half_type():
    a = np.array([[256, 1, -256, 0]], dtypes.resolve("bfloat16"))
    c = tm.matmul(da.from_array(a, 2), np.ones_like(a.T)).compute()
    assert_array_equal(c, np.ones((1, 1), a.dtype), strict=True)


@pytest.mark.parametrize("mod", [2, 251, 2**31 - 19, 2**63 - 25])
def test_a_modulus(rng, mod):
    a, b = rng.integers(-(2**63), 2**63, (2, 6, 6))
    c = tm.matmul(da.from_array(a, (4, 1)), b, mod=mod).compute()
    assert_array_equal(c, (a.astype(object) @ b.astype(object) % mod).astype(np.int64), strict=True)


def test_dtype_widens_the_sum():
    a = da.full((3, 40), 100, dtype="int8", chunks=7)
    assert (tm.matmul(a, a.T, dtype="int32").compute() == 400_000).all()


def test_the_summing_order_is_fixed(rng):
    terms = normal(rng, 50, 16) * 10 ** rng.integers(0, 6, (50, 16)).astype(np.float32)

    def by_fours(x):
        return ((x[:, 0::4] + x[:, 1::4]) + x[:, 2::4]) + x[:, 3::4]

    with dask.config.set(split_every=2, scheduler="threads"):
        c = tm.matmul(da.from_array(terms, (50, 1)), np.ones((16, 1), np.float32)).compute()
    assert_array_equal(c, by_fours(by_fours(terms)), strict=True)


def test_nothing_runs_until_it_is_computed_and_then_on_the_named_kernel(rng, monkeypatch):
    enter("interpreter", monkeypatch)
    a, b, plans, prepare = normal(rng, 6, 80), normal(rng, 80, 5), [], calls._prepare

    def recording(*arguments):
        call = prepare(*arguments)
        plans.append(call.plan(()))
        return call

    monkeypatch.setattr(calls, "_prepare", recording)
    c = tm.matmul(da.from_array(a, 40), b, backend="cuda", kernel="shared")
    assert not plans
    assert_product(c.compute(), a, b)
    assert [(plan.backend, plan.kernel) for plan in plans] == [("cuda", "shared")] * 2


def test_batch_invariant_does_not_follow_the_left_operands_chunks(rng, monkeypatch):
    a, b, asked, run_pair = normal(rng, 6, 60), normal(rng, 60, 5), [], calls.run_pair
    with pytest.raises(ValueError, match="cannot promise batch_invariant"):
        tm.matmul(da.from_array(a), b, batch_invariant=True, backend="cpu")

    def recording(request, a, b):
        asked.append((request.batch_invariant, len(b)))
        return run_pair(request._replace(batch_invariant=False), a, b)

    monkeypatch.setattr(calls, "run_pair", recording)
    c = tm.matmul(da.from_array(a, 7), da.from_array(b, 30), batch_invariant=True)
    assert_product(c.compute(), a, b)
    assert asked == [(True, 30)] * 2


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda a: tm.matmul(a, a[:2]), ValueError, "inner sizes 4 and 2"),
        (lambda a: tm.matmul(a, a, out=np.empty((4, 4))), TypeError, "in place"),
        (lambda a: tm.gemm(a, a, a), TypeError, "in place"),
        (lambda a: tm.transpose_inplace(a), TypeError, "only matmul and transpose take Dask"),
        (lambda a: tm.matmul(a[a[0] > 0], a), ValueError, "compute_chunk_sizes"),
        (lambda a: tm.matmul(da.ma.masked_less(a, 0), a), TypeError, "MaskedArray"),
        (lambda a: tm.matmul(a, np.ma.ones((4, 4))), TypeError, "MaskedArray"),
        (lambda a: tm.matmul(a, a, backend="other"), ValueError, "'other'"),
        (lambda a: tm.matmul(a, a, mod=7), TypeError, "mod needs integer"),
        (lambda a: tm.transpose(a[0]), ValueError, "two dimensions"),
    ],
)
def test_bad_input_raises_before_any_work(call, error, cause):
    with pytest.raises(error, match=cause):
        call(da.ones((4, 4), chunks=2))


def test_blocks_on_a_gpu_stay_there(rng):
    skip_without("cuda", "cupy")
    import cupy

    a, b = normal(rng, 300, 900), normal(rng, 900, 200)
    left, right = (da.from_array(x, 128).map_blocks(cupy.asarray) for x in (a, b))
    c = tm.transpose(tm.matmul(left, right)).compute()
    assert isinstance(c, cupy.ndarray)
    assert_product(c.get().T, a, b)


def test_a_cluster_gives_the_same_bits_even_if_a_worker_is_killed(rng):
    a, b = normal(rng, 60, 200), normal(rng, 200, 40)
    right = da.from_array(b, 20)
    expected = tm.transpose(tm.matmul(da.from_array(a, 20), right)).compute()
    assert_product(expected.T, a, b)

    def held_back(block, block_id):
        if block_id == (2, 9):
            distributed.Queue("holder").put(os.getpid())
            distributed.Event("go on").wait()
        return block

    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        whole = tm.transpose(tm.matmul(da.from_array(a, 20), right))
        assert_array_equal(client.compute(whole).result(60), expected)

        left = da.from_array(a, 20).map_blocks(held_back, meta=a[:0, :0])
        result = tm.transpose(tm.matmul(left, right)).persist(scheduler=client)
        holders = distributed.Queue("holder")
        victim = holders.get(60)
        assert victim in client.run(os.getpid).values()
        distributed.wait(distributed.futures_of(result.blocks[0, 0]), 60, "FIRST_COMPLETED")
        os.kill(victim, signal.SIGKILL)
        assert holders.get(60) != victim
        distributed.Event("go on").set()
        assert_array_equal(client.compute(result).result(60), expected)
