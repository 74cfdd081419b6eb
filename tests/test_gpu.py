"""What only a real GPU can show: large sizes, streams, graphs and allocators."""

import subprocess
import sys

import numpy as np
import pytest
from contract import assert_product, normal
from places import skip_without
from test_types import sample

import tilemul as tm

KERNELS = [None, "fma", "plain", "shared", "shuffle", "split", "split-portable"]


def assert_close(c, a, b):
    """The contract's bound, and for the whole matrix an error of float32's usual size."""
    a, b = a.double(), b.double()
    error, size = (c - a @ b).abs(), a.abs() @ b.abs()
    assert (error <= (a.shape[-1] + 17) * 2**-24 * size).all()
    assert error.norm() <= 8 * 2**-24 * size.norm()


@pytest.mark.parametrize("kernel", KERNELS)
def test_4096_of_small_whole_numbers_is_exact(torch_gpu, kernel):
    a, b = torch_gpu.randint(0, 3, (2, 4096, 4096), device="cuda").float()
    assert torch_gpu.equal(tm.matmul(a, b, kernel=kernel).double(), a.double() @ b.double())


@pytest.mark.parametrize("row", [8001, 8032])
def test_8001_padded_and_not(torch_gpu, row):
    buffers = torch_gpu.full((3, 8001, row), float("nan"), device="cuda")
    a, b, c = buffers[..., :8001]
    tm.matmul(a.normal_(), b.normal_(), out=c)
    assert_close(c, a, b)
    assert buffers[..., 8001:].isnan().all()


def test_softmax_rows_and_an_identity_at_full_size(torch_gpu):
    a, b = torch_gpu.randn(2, 3000, 3000, device="cuda")
    a = (12 * a).softmax(-1)
    assert tm.explain(a, b).kernel == tm.explain(b, b).kernel
    assert_close(tm.matmul(a, b, kernel="split"), a, b)
    identity = torch_gpu.eye(3000, device="cuda")
    assert torch_gpu.equal(tm.matmul(a, identity, kernel="split"), a)
    assert torch_gpu.equal(tm.matmul(identity, a, kernel="split"), a)


@pytest.mark.parametrize("kernel", KERNELS)
def test_more_matrices_than_a_grid_axis_holds(torch_gpu, kernel):
    a = torch_gpu.randn(65536, 225, 4, device="cuda")
    b = torch_gpu.randn(65536, 4, 1, device="cuda")
    assert_close(tm.matmul(a, b, kernel=kernel), a, b)


@pytest.mark.parametrize("kernel", KERNELS)
def test_offsets_do_not_wrap(torch_gpu, kernel):
    needs_gigabytes(torch_gpu, 30)
    a, x = torch_gpu.randn(12347, 174000, device="cuda"), torch_gpu.randn(174000, 1, device="cuda")
    assert_close(tm.matmul(a, x, kernel=kernel)[-50:], a[-50:], x)
    y = x[:12347].T
    assert_close(tm.matmul(y, a, kernel=kernel)[:, -50:], y, a[:, -50:])
    tm.matmul(y.T.expand(-1, 2), x.T.expand(2, -1), out=a, kernel=kernel)
    assert_close(a[-50:], y.T[-50:].expand(-1, 2), x.T.expand(2, -1))


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_broadcast_operand_is_never_copied_out(torch_gpu, kernel):
    a = torch_gpu.randn(4096, 256, 1, 100, device="cuda")
    b = torch_gpu.randn(256, 100, 100, device="cuda")
    torch_gpu.cuda.reset_peak_memory_stats()
    before = torch_gpu.cuda.memory_allocated()
    c = tm.matmul(a, b, kernel=kernel)
    scratch = torch_gpu.cuda.max_memory_allocated() - before - c.nbytes
    assert scratch <= 1.5 * (a.nbytes + b.nbytes) + 2**25
    assert_close(c[-2:], a[-2:], b)


def test_work_is_ordered_on_pytorchs_current_stream(torch_gpu):
    a = torch_gpu.zeros(1500, 1500, device="cuda")
    tm.matmul(a, a)
    torch_gpu.cuda.synchronize()
    side = torch_gpu.cuda.Stream()
    with torch_gpu.cuda.stream(side):
        torch_gpu.cuda._sleep(300_000_000)
        c = tm.matmul(a.fill_(1), a)
        assert not side.query(), "the call waited for the device"
        assert (c == 1500).all()


def test_work_is_ordered_on_cupys_current_stream():
    skip_without("cuda", "cupy")
    import cupy

    a, slow = cupy.zeros((1500, 1500), "float32"), cupy.ones((8192, 8192), "float64")
    tm.matmul(a, a)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        slow @ slow
        a.fill(1)
        assert (tm.matmul(a, a) == 1500).all()


@pytest.mark.parametrize("n", [40, 1500])
def test_a_call_can_be_captured_in_a_graph(torch_gpu, n):
    a, b = torch_gpu.zeros(2, n, n, device="cuda")
    graph = torch_gpu.cuda.CUDAGraph()
    with torch_gpu.cuda.graph(graph):
        c = tm.matmul(a, b)
    a.normal_()[0, 0], b.normal_()[0] = 1e30, 0
    graph.replay()
    assert_close(c, a, b)


def test_arrays_on_a_second_device(torch_gpu):
    if torch_gpu.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a = torch_gpu.randn(1500, 1500, device="cuda:1")
    assert_close(tm.matmul(a, a), a, a)
    assert torch_gpu.cuda.current_device() == 0
    with pytest.raises(ValueError, match="different devices"):
        tm.matmul(a, a.to("cuda:0"))


def test_short_of_memory_it_runs_in_panels_with_the_same_bits(torch_gpu):
    a, b = torch_gpu.randn(2, 6000, 6000, device="cuda")
    expected, out = tm.matmul(a, b), torch_gpu.empty_like(a)
    torch_gpu.cuda.empty_cache()
    total = torch_gpu.cuda.get_device_properties(0).total_memory
    torch_gpu.cuda.set_per_process_memory_fraction((torch_gpu.cuda.memory_reserved() + 1e8) / total)
    try:
        tm.matmul(a, b, out=out)
    finally:
        torch_gpu.cuda.set_per_process_memory_fraction(1.0)
    assert torch_gpu.equal(out, expected)


def test_a_thread_that_never_touched_cuda(torch_gpu):
    from concurrent.futures import ThreadPoolExecutor

    a = torch_gpu.randn(1100, 1100, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: tm.matmul(a[i:], a[:, i:]), [0, 4, 0, 4] * 4))
    for i, c in zip([0, 4] * 8, results, strict=True):
        assert_close(c, a[i:], a[:, i:])


def test_numpy_gets_the_gpu_without_pytorch(rng, tmp_path):
    skip_without("cuda")
    a = normal(rng, 300, 300)
    np.save(tmp_path / "a.npy", a)
    program = """
import sys
sys.modules["torch"] = sys.modules["cupy"] = None
import numpy as np, tilemul as tm
large = np.empty((16384, 16384), "float32")
a = np.load("a.npy")
assert (tm.explain(large, large).backend, tm.explain(a, a).backend) == ("cuda", "cpu")
np.save("c.npy", tm.matmul(a, a, kernel="split"))
""".replace('"a.npy"', repr(str(tmp_path / "a.npy"))).replace('"c.npy"', repr(str(tmp_path / "c")))
    subprocess.run([sys.executable, "-c", program], check=True)
    assert_product(np.load(tmp_path / "c.npy"), a, a)


def needs_gigabytes(torch, count):
    if torch.cuda.get_device_properties(0).total_memory < count * 1e9:
        pytest.skip(f"needs {count} GB on the GPU")


@pytest.mark.parametrize("kernel", ["tiny", "stream"])
def test_skinny_kernels_past_the_grid_and_32_bits(torch_gpu, kernel):
    needs_gigabytes(torch_gpu, 30)
    a = torch_gpu.randn(70_001, 3, 3, device="cuda")
    assert_close(tm.matmul(a, a, kernel=kernel), a, a)
    flat = torch_gpu.randn(2**31 + 2**20, device="cuda", dtype=torch_gpu.float16)
    for a, b in [
        (flat.view(-1, 4), flat[:8].view(4, 2)),
        (flat.view(-1, 4, 8), flat.view(-1, 8, 4)[..., :1]),
    ]:
        c = tm.matmul(a, b, kernel=kernel, dtype="float32")
        for end in (slice(None, 99), slice(-99, None)):
            assert_close(c[end], a[end], b[end] if b.ndim == 3 else b)
        del c


def test_sums_and_vectors_longer_than_32_bits(torch_gpu):
    needs_gigabytes(torch_gpu, 30)
    x = torch_gpu.zeros(2**31 + 5, device="cuda", dtype=torch_gpu.int8)
    x[3], x[-1] = 2, 3
    assert tm.matmul(x, x, dtype="int32").item() == 13
    assert tm.matmul(x[3:4, None], x[None])[0, -2:].tolist() == [0, 6]
    assert tm.matmul(x[:, None], x[None, 3:4])[-2:, 0].tolist() == [0, 6]


@pytest.mark.parametrize("kernel", [None, "shared", "shuffle"])
def test_a_transpose_longer_than_a_grid_axis(torch_gpu, kernel):
    a = torch_gpu.randn(1_048_561, 4, device="cuda")
    assert torch_gpu.equal(tm.transpose(a, kernel=kernel), a.T)


@pytest.mark.parametrize(
    "shape", [(46400, 46400), (46343, 46349), (2**30 + 1, 2), (2**25 + 1, 8, 8)]
)
def test_transposes_past_32_bits(torch_gpu, shape):
    needs_gigabytes(torch_gpu, 30)
    a = torch_gpu.randint(0, 127, shape, device="cuda", dtype=torch_gpu.int8)
    expected = a.mT.contiguous()
    assert torch_gpu.equal(tm.transpose(a), expected)
    torch_gpu.cuda.reset_peak_memory_stats()
    before = torch_gpu.cuda.memory_allocated()
    result = tm.transpose_inplace(a)
    assert torch_gpu.cuda.max_memory_allocated() - before < 0.05 * a.nbytes
    assert result.data_ptr() == a.data_ptr()
    assert torch_gpu.equal(result, expected)


@pytest.mark.parametrize("kernel", [None, "planes-portable"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int8", {"dtype": "int32"}),
        ("int16", {}),
        ("int32", {}),
        ("int32", {"dtype": "int64"}),
        ("int64", {}),
        ("int64", {"mod": 2**61 - 1}),
    ],
    ids=str,
)
def test_large_integer_products(torch_gpu, rng, kernel, dtype, options):
    a, b = sample(rng, dtype, 3001, 2999), sample(rng, dtype, 2999, 3003)
    c = tm.matmul(*(torch_gpu.from_numpy(x).cuda() for x in (a, b)), kernel=kernel, **options)
    c = c.cpu().numpy()
    assert np.array_equal(c, tm.matmul(a, b, backend="cpu", **options))
    exact = a[::1000].astype(object) @ b[:, ::143].astype(object) % options.get("mod", 2**64)
    assert np.array_equal(c[::1000, ::143], exact.astype(np.uint64).astype(c.dtype))


def test_a_graph_measures_the_integers_range_at_each_replay(torch_gpu):
    a, b = torch_gpu.zeros(2, 1500, 1500, device="cuda", dtype=torch_gpu.int32)
    graph = torch_gpu.cuda.CUDAGraph()
    with torch_gpu.cuda.graph(graph):
        c = tm.matmul(a, b, dtype="int64")
    for largest in (2**20, 100):
        a.random_(-largest, largest), b.random_(-largest, largest)
        graph.replay()
        assert torch_gpu.equal(c, (a.double() @ b.double()).long())


@pytest.mark.parametrize("kernel", [None, "planes-portable"])
@pytest.mark.parametrize("sizes", [(4096, 4096, 4096), (4095, 4097, 4099), (512, 768, 50257)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("dtype", "rounding"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_large_half_products(torch_gpu, kernel, sizes, transposed, dtype, rounding):
    def normal_matrix(*shape):
        x = torch_gpu.randn(shape, device="cuda").to(getattr(torch_gpu, dtype))
        return x.T.contiguous().T if transposed else x

    a, b = normal_matrix(*sizes[:2]), normal_matrix(*sizes[1:])
    exact = a.double() @ b.double()
    assert ((tm.matmul(a, b, kernel=kernel) - exact).abs() <= rounding * exact.abs() + 0.01).all()


@pytest.mark.parametrize("sizes", [(2001, 2003, 1999), (4000, 5, 4000), (3, 100_000, 3)])
@pytest.mark.parametrize(("dtype", "unit"), [("complex64", 2**-22), ("complex128", 2**-50)])
def test_large_complex_products(torch_gpu, sizes, dtype, unit):
    a, b = (
        torch_gpu.randn(shape, device="cuda", dtype=getattr(torch_gpu, dtype))
        for shape in (sizes[:2], sizes[1:])
    )
    error = (tm.matmul(a, b) - a.cdouble() @ b.cdouble()).abs()
    assert (error <= 16 * unit * (a.abs() @ b.abs())).all()


def test_bfloat16_keeps_partial_sums_in_float32(torch_gpu):
    a = torch_gpu.randn(512, 14336, device="cuda").bfloat16()
    b = torch_gpu.randn(14336, 4096, device="cuda").bfloat16()
    for columns in (b, b[:, :16]):  # the second is split along k
        exact = a.double() @ columns.double()  # partial sums in bfloat16 would be 0.3 off
        assert ((tm.matmul(a, columns) - exact).abs() <= 2**-8 * exact.abs() + 0.02).all()


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(400_001, 3), (3, 400_001), (150_001, 3, 3)])
def test_large_narrow_transposes_of_odd_length(torch_gpu, dtype, shape):
    a = torch_gpu.randn(shape, device="cuda", dtype=torch_gpu.complex64) * 30
    a = (a if "complex" in dtype else a.real).to(getattr(torch_gpu, dtype)).contiguous()
    assert torch_gpu.equal(tm.transpose(a, conj=True), a.mT.conj())


@pytest.mark.parametrize("kernel", ["cublas", "mma", "planes"])
@pytest.mark.parametrize(("dtype", "k"), [("float16", 2**15), ("bfloat16", 2**18)])
@pytest.mark.parametrize("times", [1, 3])
def test_rounding_hides_what_a_long_half_sum_cuts_off(torch_gpu, kernel, dtype, k, times):
    """Terms of one sign are all cut in one direction. So many tiles need no segments for speed."""
    needs_gigabytes(torch_gpu, 30)
    a = torch_gpu.rand(2048, k * times, device="cuda", dtype=getattr(torch_gpu, dtype))
    a *= torch_gpu.linspace(0.5, 1, 2048, device="cuda")[:, None]
    exact = a[::32].double() @ a[::16].double().T
    error = tm.matmul(a, a.T, kernel=kernel)[::32, ::16] - exact
    assert error.norm() <= 2 * (exact.to(a.dtype) - exact).norm()
