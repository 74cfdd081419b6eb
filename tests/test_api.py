"""NumPy's rules, updates in place and refusals, for every kind of array."""

import numpy as np
import pytest
from contract import assert_product, normal
from numpy.testing import assert_array_equal
from places import Laid, skip_without

import tilemul as tm


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 2)),
        ((3, 2, 1, 6), (2, 6, 4)),
        ((3, 2, 0), (3, 0, 3)),
        ((0, 4), (4, 3)),
        ((0, 2, 4), (4, 3)),
    ],
)
def test_shapes_follow_numpy(place, rng, a_shape, b_shape):
    a, b = normal(rng, *a_shape), normal(rng, *b_shape)
    left = place.put(a)
    c = tm.matmul(left, place.put(b), backend=place.backend)
    assert type(c) is type(left) or (a @ b).ndim == 0
    assert_product(place.get(c), a, b)


def test_gemm_gemv_and_ger_update_once_in_place(place, rng):
    a, b, c = normal(rng, 7, 5), normal(rng, 5, 6), normal(rng, 7, 6)
    options = {"alpha": 0.5, "backend": place.backend}
    out = Laid(place, c, "padded")
    assert tm.gemm(place.put(a), place.put(b), out.array, beta=-2, **options) is out.array
    assert_product(out.read(), a, b, 0.5, -2, c)

    y = place.put(c[:, 0])
    assert tm.gemv(place.put(a), place.put(b[:, 0]), y, beta=3, **options) is y
    assert_product(place.get(y), a, b[:, 0], 0.5, 3, c[:, 0])

    out = Laid(place, c, "transposed")
    assert tm.ger(place.put(a[:, 0]), place.put(b[0]), out.array, **options) is out.array
    assert_product(out.read(), a[:, :1], b[:1], 0.5, 1, c)


def test_gemv_and_ger_take_batches(place, rng):
    a, x, y = normal(rng, 3, 4, 5), normal(rng, 3, 5), normal(rng, 3, 4)
    result = place.get(tm.gemv(*map(place.put, (a, x, y)), backend=place.backend))
    assert_product(result[..., None], a, x[..., None], 1, 1, y[..., None])
    result = place.get(tm.ger(*map(place.put, (y, x, a)), backend=place.backend))
    assert_product(result, y[..., None], x[:, None], 1, 1, a)


def test_an_empty_sum_leaves_beta_c(place, rng):
    a, b, c = normal(rng, 3, 2, 0), normal(rng, 3, 0, 3), normal(rng, 3, 2, 3)
    result = tm.gemm(*map(place.put, (a, b, c)), beta=2, backend=place.backend)
    assert_array_equal(place.get(result), 2 * c)


def test_beta_zero_never_reads_c(float32_route, rng):
    place, a, b = float32_route.place, normal(rng, 9, 70), normal(rng, 70, 8)
    c = place.put(np.full((9, 8), np.nan, np.float32))
    tm.gemm(place.put(a), place.put(b), c, alpha=3, beta=0, **float32_route.options)
    assert_product(place.get(c), a, b, 3)


def test_out_may_be_an_input(float32_route):
    place = float32_route.place
    is_slow = (place.name, float32_route.kernel) == ("webgpu", "shuffle")
    n = 140 if place.interpreted or is_slow else 999
    a = place.put(np.ones((2, n, n), np.float32))
    tm.matmul(a, a, out=a, **float32_route.options)
    assert (place.get(a) == n).all()


def test_c_may_overlap_an_input_in_part(place, rng):
    values = normal(rng, 3000)
    buffer = place.put(values)
    a, c = (place.view(buffer, (40, 40), (40, 1), offset) for offset in (0, 1000))
    tm.gemm(a, a, c, beta=2, backend=place.backend)
    old_a, old_c = values[:1600].reshape(40, 40), values[1000:2600].reshape(40, 40)
    assert_product(place.get(buffer)[1000:2600].reshape(40, 40), old_a, old_a, 1, 2, old_c)


def test_out_may_be_columns_of_a_wider_buffer(float32_route, rng):
    place, a, b = float32_route.place, normal(rng, 9, 70), normal(rng, 70, 256)
    buffer = place.put(np.full(9 * 512, 7, np.float32))
    out = place.view(buffer, (9, 256), (512, 1), 128)
    tm.matmul(place.put(a), place.put(b), out=out, **float32_route.options)
    whole = place.get(buffer).reshape(9, 512)
    assert_product(whole[:, 128:384], a, b)
    assert (np.delete(whole, np.s_[128:384], 1) == 7).all()


def test_operands_may_be_broadcast_views(place, rng):
    row, b = normal(rng, 70), normal(rng, 70, 3)
    a = place.view(place.put(row), (2, 4, 70), (0, 0, 1))
    c = tm.matmul(a, place.put(b), backend=place.backend)
    assert_product(place.get(c), np.broadcast_to(row, (2, 4, 70)), b)


@pytest.mark.parametrize("name", ["numpy", "numpy-interpreter", "numpy-cuda", "numpy-webgpu"])
@pytest.mark.parametrize("form", ["big-endian", "read-only", "Fortran", "field", "reversed"])
def test_odd_host_arrays_give_the_same_result(monkeypatch, rng, name, form):
    from conftest import enter

    backend = enter(name, monkeypatch).backend
    plain = rng.integers(-9, 9, (6, 6)).astype(np.float32)

    def odd(x):
        if form == "field":
            records = np.zeros(x.shape, "u1,f4")
            records["f1"] = x
            return records["f1"]
        forms = {"big-endian": x.astype(">f4"), "Fortran": np.asfortranarray(x)}
        return forms.get(form, x[::-1].copy()[::-1])

    a, c = odd(plain), odd(plain)
    a.flags.writeable = form != "read-only"
    assert_array_equal(tm.matmul(a, a, backend=backend), plain @ plain, strict=True)
    assert_array_equal(tm.gemm(a, a, c, backend=backend), plain @ plain + plain)


def test_lists_and_vectors_as_in_numpy():
    assert tm.matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]
    assert isinstance(tm.matmul([1.0, 2.0], [3.0, 4.0]), np.float64)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "out_shape", "cause"),
    [
        ((2, 3), (4, 5), (2, 5), r"\(2, 3\) and \(4, 5\).* 3 and 4 differ"),
        ((2, 2, 3), (3, 3, 5), (2, 2, 5), "do not broadcast"),
        ((), (3, 5), (5,), "too few dimensions"),
        ((2, 3), (3, 5), (5, 2), r"has shape \(2, 5\), but its array has \(5, 2\)"),
        ((4, 2, 3), (3, 5), (2, 5), r"has shape \(4, 2, 5\)"),
    ],
)
def test_mismatched_shapes_change_nothing(place, a_shape, b_shape, out_shape, cause):
    a, b, out = (place.put(np.ones(x, np.float32)) for x in (a_shape, b_shape, out_shape))
    with pytest.raises(ValueError, match=cause):
        tm.matmul(a, b, out=out, backend=place.backend)
    assert (place.get(out) == 1).all()


def test_a_result_too_large_for_memory(place):
    one = place.put(np.ones(1, np.float32))
    a, b = (place.view(one, shape, (0, 0)) for shape in ((10**7, 1), (1, 10**7)))
    with pytest.raises(MemoryError, match="400,000,000,000,000 bytes"):
        tm.matmul(a, b, backend=place.backend)


def test_a_result_too_large_is_refused_where_the_system_would_grant_it(monkeypatch):
    column = np.ones((3 * 10**6, 1), np.float32)
    monkeypatch.setattr("tilemul.frameworks.numpy.NumPy.allocator", lambda *_: pytest.fail)
    with pytest.raises(MemoryError, match="no room on the host for 36,000,000,000,000 bytes"):
        tm.matmul(column, column.T)


@pytest.mark.parametrize("strides", [(0, 1), (1, 1), (2, 1)])
def test_out_that_overlaps_itself(place, strides):
    a = place.put(np.ones((3, 3), np.float32))
    out = place.view(place.put(np.ones(9, np.float32)), (3, 3), strides)
    with pytest.raises(ValueError, match="share memory"):
        tm.matmul(a, a, out=out, backend=place.backend)


def test_out_may_interleave_its_rows(place, rng):
    a, b = normal(rng, 3, 4), normal(rng, 4, 2)
    buffer = place.put(np.zeros(8, np.float32))
    out = place.view(buffer, (3, 2), (2, 3))
    tm.matmul(place.put(a), place.put(b), out=out, backend=place.backend)
    assert_product(place.get(buffer)[[[0, 3], [2, 5], [4, 7]]], a, b)


def test_read_only_out():
    a = np.ones((2, 2))
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tm.matmul(a, a, out=a)
    with pytest.raises(TypeError, match="list cannot be written"):
        tm.gemm(a, a, [[0.0, 0.0], [0.0, 0.0]])


@pytest.mark.parametrize(
    ("operand", "cause"),
    [
        (np.ma.ones((2, 2)), "MaskedArray"),
        (np.array([["a", "b"], ["c", "d"]]), "strings"),
        (np.ones((2, 2), object), "objects"),
        (np.ones((2, 2), "M8[s]"), "datetime64"),
        ({1: 2}, "dict"),
    ],
)
def test_other_kinds_of_array(operand, cause):
    with pytest.raises(TypeError, match=cause):
        tm.matmul(operand, np.ones((2, 2)))


@pytest.mark.parametrize("option", ["precision", "backend", "kernel"])
def test_unknown_options(place, option):
    a = place.put(np.ones((2, 2), np.float32))
    with pytest.raises(ValueError, match="'other'"):
        tm.matmul(a, a, **{"backend": place.backend, option: "other"})


def test_mixed_devices(device_place):
    a = np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match=r"different devices: .* on cuda:0, NumPy on the host"):
        tm.matmul(device_place.put(a), a)


def test_what_was_asked_for_never_falls_back(device_place):
    a = device_place.put(np.ones((2, 2), np.float32))
    with pytest.raises(ValueError, match="never copied through the host"):
        tm.matmul(a, a, backend="cpu")
    with pytest.raises(TypeError, match="'split' cannot do"):
        tm.matmul(a, a, kernel="split", precision="ieee")


def test_a_missing_back_end_says_why():
    from places import why_missing

    if not why_missing("cuda"):
        pytest.skip("there is a GPU")
    a = np.ones((2000, 2000), np.float32)
    assert tm.explain(a, a).backend == "cpu"
    with pytest.raises(RuntimeError, match=r"NVIDIA|`cuda` extra"):
        tm.matmul(a, a, backend="cuda")


def test_explain_prints_the_plan(device_place):
    a = device_place.put(np.ones((70, 70), np.float32))
    plan = tm.explain(a, a, kernel="split")
    assert (plan.backend, plan.kernel) == ("cuda", "split")
    assert all(word in str(plan) for word in ("70 x 70 x 70", "pack", "guard", "bytes"))


class TestPyTorch:
    @pytest.fixture(params=["cpu", "cuda"])
    def ones(self, request):
        skip_without("torch", *{request.param} - {"cpu"})
        import torch

        self.torch = torch
        return torch.ones(3, 3, device=request.param)

    def test_a_gradient_is_never_dropped(self, ones):
        weight = self.torch.nn.Parameter(ones.clone())
        with pytest.raises(RuntimeError, match="needs a gradient"):
            tm.matmul(ones, weight, out=ones.clone())
        forward = self.torch.autograd.forward_ad
        with forward.dual_level(), pytest.raises(RuntimeError, match="needs a gradient"):
            tm.gemm(forward.make_dual(ones, ones), ones, ones.clone())
        with self.torch.no_grad():
            assert (tm.matmul(ones, weight) == 3).all()

    def test_explain_takes_a_parameter(self, ones):
        assert tm.explain(ones, self.torch.nn.Parameter(ones)) == tm.explain(ones, ones)

    def test_a_write_bumps_the_version(self, ones):
        out = ones.clone()
        before = out._version
        tm.matmul(ones, ones, out=out[:])
        assert out._version > before

    def test_lazily_negated_views(self, ones):
        def negated():
            return self.torch.complex(ones, 2 * ones).conj().imag

        assert negated().is_neg()
        assert (tm.matmul(negated(), ones) == -6).all()
        assert (tm.gemm(ones, ones, negated()) == 1).all()

    def test_sparse_and_meta_tensors(self, ones):
        with pytest.raises(TypeError, match="sparse"):
            tm.matmul(ones.to_sparse(), ones)
        with pytest.raises(RuntimeError, match="no back end for tensors on meta"):
            tm.matmul(ones.to("meta"), ones.to("meta"))

    def test_dtype_may_be_pytorchs_own(self, ones):
        assert tm.matmul(ones, ones, dtype=self.torch.float64).dtype == self.torch.float64
