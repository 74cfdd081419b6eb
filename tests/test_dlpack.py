"""JAX arrays, and arrays that offer nothing but DLPack."""

import gc
import os
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import enter
from contract import assert_product, normal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal
from places import LAYOUTS, PLACES, Laid, skip_without

import tilemul as tm
from tilemul import calls, dlpack, dtypes
from tilemul.backends import cuda
from tilemul.frameworks import FRAMEWORKS, borrowed

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU too


class Bare:
    """Another library's array."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Standard(Bare):
    """One that follows the array API standard, and so can be made from ours."""

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda x: Standard(np.from_dlpack(x)))


class Old(Bare):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4),
    st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "complex128"]),
)
def test_any_shape_and_type_comes_back_as_the_callers_kind(shapes, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 4, shape).astype(dtype) for shape in shapes.input_shapes)
    c = tm.matmul(Standard(a), b)
    assert type(c) is Standard
    assert_array_equal(c.array, np.asarray(a @ b), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_are_read_and_written_in_place(rng, layout):
    a, b = normal(rng, 5, 7), normal(rng, 7, 3)
    left, right, out = (Laid(PLACES["numpy"], x, layout) for x in (a, b, normal(rng, 5, 3)))
    given = Bare(left.array)
    assert FRAMEWORKS[Bare].describe(given)[0].ctypes.data == left.array.ctypes.data
    target = Bare(out.array)
    assert tm.matmul(given, Old(right.array), out=target) is target
    assert_product(out.read(), a, b)


def test_without_a_namespace_the_result_is_a_matrix(rng):
    a = normal(rng, 3, 3)
    assert_array_equal(tm.transpose(Bare(a)).numpy(), a.T)
    assert_product(tm.matmul(Bare(a), a[0]).numpy(), a, a[0, :, None])
    assert tm.matmul(Bare(a[0]), a[0]).shape == (1, 1)


def test_what_may_not_be_written_is_not():
    a, frozen = np.ones((2, 2)), np.ones((2, 2))
    frozen.flags.writeable = False
    for out in (Old(a), Bare(frozen)):
        with pytest.raises(ValueError, match="immutable"):
            tm.gemm(a, a, out)
    with pytest.raises(TypeError, match="new shape"):
        tm.transpose_inplace(Bare(a[:1]))
    assert (a == 1).all() and (frozen == 1).all()


def test_memory_is_returned_to_its_owner():
    a = np.ones((2, 2))
    alive, c = weakref.ref(a), tm.matmul(Standard(a), Old(a))
    del a
    assert alive() is None and (c.array == 2).all()


@pytest.mark.parametrize(("place", "name"), [(8, "Metal"), (10, "ROCm"), (99, "type 99")])
def test_a_device_without_a_back_end(place, name):
    class Elsewhere(Bare):
        def __dlpack_device__(self):
            return place, 0

    with pytest.raises(RuntimeError, match=f"no back end for arrays on .*{name}"):
        tm.transpose(Elsewhere(np.ones((2, 2))))


def test_an_array_that_refuses_to_export():
    with pytest.raises(TypeError, match=r"cannot lend its memory: .*byte order"):
        tm.transpose(Bare(np.ones((2, 2), ">f4")))


class TestOnTheStandInGpu:
    @pytest.fixture(autouse=True)
    def gpu(self, monkeypatch):
        """It records the handshakes and launches, and is busy until `idle` is set."""
        enter("interpreter", monkeypatch)
        events = self.events = []
        self.idle = threading.Event()

        class Recording(type(cuda.device(0))):
            def order(self, first, then):
                events.append(f"stream {then} waits for {first}")

            def allocate(self, size):
                return SimpleNamespace(**vars(super().allocate(size)), lend=lambda: None)

            def load(self, plan):
                program = super().load(plan)
                return SimpleNamespace(
                    launch=lambda stream, values: (
                        events.append(f"launch on {stream}"),
                        program.launch(stream, values),
                    )
                )

        class OnGpu(Bare):
            def __dlpack_device__(self):
                return dlpack.CUDA, 0

            def __dlpack__(self, stream, **options):
                events.append(f"stream {stream} waits for the owner")
                return self.array.__dlpack__(**options)

            def __array_namespace__(self):
                return SimpleNamespace(from_dlpack=lambda x: (x.__dlpack__(stream=7), x)[1])

        self.put = OnGpu
        monkeypatch.setattr(cuda, "device", lambda ordinal: Recording())
        monkeypatch.setattr(borrowed, "wait_for_default_stream", lambda device: self.idle.wait())
        calls._prepare.cache_clear()  # a kept call holds the device that it was made for
        yield
        self.idle.set()
        calls._prepare.cache_clear()

    def test_the_handshakes_surround_the_launch(self, rng):
        a, b = normal(rng, 5, 7), normal(rng, 3, 7).T
        c = tm.matmul(self.put(a), self.put(b))
        assert self.events == [
            *["stream 1 waits for the owner"] * 2,
            "launch on 0",
            "stream 7 waits for 0",
        ]
        assert_product(c.numpy(), a, b)

    def test_an_operand_is_held_until_the_gpu_has_read_it(self, rng):
        a, freed = normal(rng, 4, 4), threading.Event()
        weakref.finalize(a, freed.set)
        tm.transpose(self.put(a))
        del a
        gc.collect()
        assert not freed.is_set()
        self.idle.set()
        assert freed.wait(60)

    def test_a_write_is_complete_when_the_call_returns(self, rng, monkeypatch):
        waits = []
        monkeypatch.setattr(
            borrowed, "wait_for_default_stream", lambda _: waits.append(threading.current_thread())
        )
        a, c = normal(rng, 4, 4), np.zeros((4, 4), np.float32)
        tm.matmul(self.put(a), self.put(a), out=self.put(c))
        assert threading.current_thread() in waits
        assert_product(c, a, a)


def test_pytorchs_gpu_memory_through_dlpack_alone(torch_gpu):
    a = torch_gpu.zeros(1500, 1500, device="cuda")
    tm.matmul(Bare(a), Bare(a))
    with torch_gpu.cuda.stream(torch_gpu.cuda.Stream()):
        torch_gpu.cuda._sleep(300_000_000)
        assert (torch_gpu.from_dlpack(tm.matmul(Bare(a.fill_(1)), Bare(a))) == 1500).all()
        tm.gemm(Bare(a), Bare(a), Bare(a))
        assert (a == 1501).all()


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(params=["cpu", "gpu"])
def put(request, jax):
    if request.param == "gpu":
        skip_without("cuda")
        if jax.default_backend() != "gpu":
            pytest.skip("this JAX has no GPU")
    return lambda array: jax.device_put(array, jax.devices(request.param)[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "bool"])
@pytest.mark.parametrize("shapes", [((2, 5, 70), (70, 3)), ((5, 7), (7,)), ((2, 0), (0, 3))])
def test_jax_in_and_out(jax, put, rng, dtype, shapes):
    a, b = ((3 * normal(rng, *x)).astype(dtypes.resolve(dtype)) for x in shapes)
    left = put(a)
    c = tm.matmul(left, put(b))
    assert isinstance(c, jax.Array) and (c.device, c.dtype) == (left.device, left.dtype)
    assert_product(np.asarray(c), a, b)


def test_jax_memory_is_not_copied_in_either_direction(put, rng, monkeypatch):
    a, exported, capsule = put(normal(rng, 30, 50)), [], dlpack.capsule

    def recording(owner, address, *description):
        exported.append(address)
        return capsule(owner, address, *description)

    monkeypatch.setattr(dlpack, "capsule", recording)
    assert dlpack.borrow(a).address == a.unsafe_buffer_pointer()
    results = [tm.transpose(a) for _ in range(8)]  # NumPy's own memory is aligned only by luck
    assert [x.unsafe_buffer_pointer() for x in results] == exported
    assert_array_equal(results[0], np.asarray(a).T)


def test_a_chain_of_jax_and_tilemul_calls_stays_in_order(put):
    n = 64 if put(0).device.platform == "cpu" else 2048
    x, mean = put(np.zeros((n, n), np.float32)), put(np.full((n, n), 1 / n, np.float32))
    for _ in range(20):
        x = tm.matmul(x + 1, mean)
    assert (np.asarray(x) == 20).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda a: tm.matmul(a, a, out=a),
        lambda a: tm.transpose(a, out=a),
        lambda a: tm.gemm(a, a, a),
        lambda a: tm.transpose_inplace(a),
        lambda a: tm.transpose_inplace(a[:1]),
    ],
)
def test_a_jax_array_is_never_written(put, call):
    values = np.arange(4, dtype=np.float32).reshape(2, 2)
    a = put(values.copy())
    with pytest.raises(TypeError, match="JAX arrays are immutable"):
        call(a)
    assert_array_equal(a, values)


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_a_tracer_raises(jax, transform):
    with pytest.raises(TypeError, match="outside jit, grad and vmap"):
        getattr(jax, transform)(lambda a: tm.matmul(a, a).sum())(jax.numpy.ones((2, 2, 2)))


def test_jax_never_narrows_a_result(jax, put):
    values = np.full((2, 2), 2**20, np.int32)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        tm.matmul(put(values), put(values), dtype="int64")
    with jax.enable_x64(True):
        assert (tm.matmul(put(values), put(values), dtype=jax.numpy.int64) == 2**41).all()


def test_jax_arrays_elsewhere_in_the_api(put, rng):
    values = normal(rng, 3, 3)
    a = put(values)
    assert tm.explain(a, a).backend == {"cpu": "cpu", "gpu": "cuda"}[a.device.platform]
    assert_product((tm.Matrix(a) @ a).numpy(), values, values)
    with pytest.raises(TypeError, match="use Matrix"):
        tm.pad(a)
