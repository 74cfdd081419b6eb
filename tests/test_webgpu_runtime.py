"""The WebGPU back end around its shaders: when it is picked, what it reuses, and how it fails."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract import assert_product, normal
from numpy.testing import assert_array_equal
from places import skip_without

import tilemul as tm
from tilemul.backends import cpu, cuda, webgpu
from tilemul.backends.webgpu import check, pool, source
from tilemul.backends.webgpu.adapter import DISCRETE, SOFTWARE
from tilemul.bench import cases
from tilemul.bench.cases import Case
from tilemul.cli import main
from tilemul.dtypes import resolve

ONES = np.ones((3, 3), np.float32)


@pytest.fixture
def device():
    skip_without("webgpu")
    return webgpu.device()


def resident(a):
    return tm.Matrix(a, backend="webgpu")


def run_python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class TestHostArrays:
    @pytest.fixture(autouse=True)
    def only_webgpu(self, device, monkeypatch):
        def no_cuda(ordinal):
            raise RuntimeError("no NVIDIA GPU")

        monkeypatch.setattr(cuda, "device", no_cuda)
        monkeypatch.setattr(cpu, "_CORES", 2)
        yield
        check.faults.cache_clear()

    @staticmethod
    def picked(n, dtype="float32"):
        a = np.empty((n, n), dtype)
        return tm.explain(a, a).backend

    def test_only_large_work_goes_to_hardware_unasked(self, pretend):
        pretend(speed=SOFTWARE)
        assert self.picked(4096, "int32") == "cpu"
        with pytest.raises(RuntimeError, match="no NVIDIA GPU"):
            tm.matmul(ONES, ONES, kernel="shared")
        pretend(speed=DISCRETE)
        assert (self.picked(4096, "int32"), self.picked(100, "int32")) == ("webgpu", "cpu")
        assert (self.picked(4096, "float64"), self.picked(4096, "int64")) == ("cpu", "cpu")
        assert tm.explain(*[ONES.astype(np.int32)] * 2, kernel="shared").backend == "webgpu"
        pretend(speed=DISCRETE, buffer_bytes=1 << 20)
        assert self.picked(4096, "int32") == "cpu"

    @pytest.mark.parametrize(
        ("fault", "expression"),
        [
            ("subnormals", "select(bits, 0, (bits & 0x7f800000) == 0)"),
            ("Inf and NaN", "select(bits, 0, (bits & 0x7f800000) == 0x7f800000)"),
            ("last bits", "bits & 0xffffe000"),
        ],
    )
    def test_an_adapter_that_breaks_the_contract_is_passed_over(
        self, device, pretend, monkeypatch, fault, expression
    ):
        pretend(speed=DISCRETE, has_subgroups=False)
        if check.faults(device, ONES.dtype):
            assert self.picked(4096) == "cpu"
            pytest.skip("this adapter has faults of its own")
        assert self.picked(4096) == "webgpu"
        text = source.part_text
        wrong = ("bitcast<f32>(bits)", f"bitcast<f32>({expression})")
        monkeypatch.setattr(source, "part_text", lambda part: text(part).replace(*wrong))
        monkeypatch.setattr(device, "pipeline", device._pipeline)
        monkeypatch.setattr(device, "load", device.load.__wrapped__)
        check.faults.cache_clear()
        pretend(speed=DISCRETE, has_subgroups=False)
        assert (self.picked(4096), self.picked(4096, "int32")) == ("cpu", "webgpu")
        assert fault in check.faults(device, ONES.dtype)
        assert (tm.matmul(ONES, ONES, backend="webgpu") == 3).all()


def test_info_names_the_adapter_and_its_faults(device, pretend, monkeypatch, capsys):
    pretend(speed=DISCRETE)
    monkeypatch.setattr(check, "faults", lambda _, dtype: ("subnormals",) * (dtype == "float32"))
    assert main(["info"]) == 0
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.startswith(f"webgpu  {device.adapter.name}")
    assert line.endswith("float32 only when asked for (wrong on: subnormals)")


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float64", {}),
        ("int8", {}),
        ("bfloat16", {}),
        ("int32", {"mod": 7}),
        ("f4", {"dtype": "f8"}),
    ],
)
def test_a_type_that_it_lacks_raises_when_asked_for(device, dtype, options):
    a = ONES.astype(resolve(dtype))
    for operand in (a, resident(a)):
        with pytest.raises(TypeError, match="multiplies float32 and float16, or 32-bit integers"):
            tm.matmul(operand, operand, backend="webgpu", **options)
    assert_array_equal(tm.transpose(a, backend="webgpu"), a, strict=True)


def test_a_matrix_never_leaves_the_adapter_unasked(device):
    m = resident(ONES)
    with pytest.raises(ValueError, match="on webgpu:0, NumPy on the host"):
        m @ ONES
    with pytest.raises(ValueError, match="never copied through the host"):
        tm.matmul(m, m, backend="cpu")
    with pytest.raises(TypeError, match="on a GPU"):
        np.asarray(m)
    with pytest.raises(BufferError, match="DLPack"):
        np.from_dlpack(m)
    padded = tm.pad(m, row_bytes=64)
    assert (padded.backend, padded.row_bytes, padded[2, 2]) == ("webgpu", 64, 1)
    assert all(word in str(tm.explain(m, m.T)) for word in ("webgpu", "3 x 3 x 3", "product_"))


def test_a_matrix_moves_between_gpu_back_ends(device, device_place):
    there = resident(device_place.put(ONES))
    assert (there.backend, (there @ there)[0, 0]) == ("webgpu", 3)
    assert_array_equal(tm.Matrix(there, backend="cuda").numpy(), ONES)


def test_a_matrix_as_a_buffer(device):
    raw = tm.Matrix(np.arange(16, dtype=np.uint8).reshape(2, 8), backend="webgpu", row_bytes=8)
    assert tm.Matrix.from_buffer(raw.T, (1, 2), "uint16", offset=2).numpy().tolist() == [
        [770, 1284]
    ]
    with pytest.raises(ValueError, match="cannot start at byte 1"):
        tm.Matrix.from_buffer(raw[0, 1:], (1, 1), "float32")


def test_transfers_in_several_parts(device, monkeypatch, rng):
    monkeypatch.setattr("tilemul.backends.webgpu.runtime.TRANSFER_BYTES", 64)
    a = rng.integers(-99, 99, (23, 19), np.int8)
    assert_array_equal(tm.transpose(a, backend="webgpu"), a.T)


def test_a_repeated_call_makes_nothing_new(device, monkeypatch, rng):
    a, b = normal(rng, 9, 3000), normal(rng, 3000, 5)
    left, right = resident(a), resident(b)

    def repeat():
        for _ in range(4):
            result = left @ right
        return result

    repeat()
    with monkeypatch.context() as patch:
        for name in ("create_buffer", "create_bind_group", "create_compute_pipeline"):
            patch.setattr(device.handle, name, None)
        result = repeat()
    assert_product(result.numpy(), a, b)


def test_the_pool_is_bounded(device, monkeypatch):
    monkeypatch.setattr(pool, "MOST_IDLE_BYTES", 100_000)
    device.upload(np.ones(200_000, np.uint8))  # dropped while its write is still pending
    for n in range(10, 200, 9):
        assert (tm.transpose(resident(np.full((n, n), n, np.float32))).numpy() == n).all()
        assert 0 < device.pool.idle_bytes <= 100_000


def test_threads_keep_their_own_factors_and_scratch(device):
    a = resident(np.ones((4, 2000), np.float32))

    def update(alpha):
        c = resident(np.zeros((4, 4), np.float32))
        for _ in range(20):
            tm.gemm(a, a.T, c, alpha=alpha)
        return c.numpy()

    with ThreadPoolExecutor(4) as threads:
        for alpha, c in enumerate(threads.map(update, range(2, 10)), 2):
            assert (c == 40_000 * alpha).all()


def test_a_failed_allocation_frees_the_pool_and_changes_nothing(device, monkeypatch):
    import wgpu

    def refuse(**options):
        raise wgpu.GPUOutOfMemoryError("Not enough memory left")

    m = resident(np.ones((333, 333), np.float32))
    tm.transpose(m, out=m)
    monkeypatch.setattr(device.pool, "idle", {})
    resident(ONES)
    with monkeypatch.context() as patch:
        patch.setattr(device.handle, "create_buffer", refuse)
        with pytest.raises(MemoryError, match=r"allocate 443,648 bytes .* Not enough memory"):
            tm.transpose(m, out=m)
    assert not device.pool.idle
    assert (m.numpy() == 1).all()


def test_a_lost_device_and_a_fork_are_errors(device):
    program = """
import os, numpy as np, tilemul as tm
from tilemul.backends import webgpu
a = np.ones((3, 3), "float32")
m = tm.Matrix(a, backend="webgpu")
m @ m
def report(call):
    try:
        call()
    except RuntimeError as error:
        print(error, flush=True)
if not os.fork():
    report(lambda: m @ m)
    os._exit(0)
os.wait()
webgpu.device().handle.destroy()
for call in (lambda: m @ m, m.numpy, lambda: tm.gemm(m, m, m), lambda: tm.Matrix(m),
             lambda: tm.transpose(a, backend="webgpu"), webgpu.device().wait):
    report(call)
"""
    forked, *lost = run_python(program).splitlines()
    assert "after a fork" in forked
    assert ["device was lost" in line for line in lost] == [True] * 6


def test_wgpu_is_needed_only_when_it_could_serve():
    program = """
import sys, numpy as np, tilemul as tm
large = np.empty((8192, 8192))
tm.matmul(np.ones((9, 9), "float32"), np.ones(9, "float32")), tm.explain(large, large)
assert "wgpu" not in sys.modules
sys.modules["wgpu"] = None
try:
    tm.Matrix([[1.0]], backend="webgpu")
except RuntimeError as error:
    print(error)
"""
    assert "`webgpu` extra" in run_python(program)


def test_the_bench_times_resident_data(device, monkeypatch, tmp_path):
    suite = [
        Case("matmul", (9, 8, 7), batch=3, layout="a transposed", backend="webgpu"),
        Case("matmul", (90, 80, 70), "int32", backend="webgpu"),
        Case("matmul", (200, 200, 200), "float16", backend="webgpu"),
        Case("gemv", (9, 8, 1), layout="padded", backend="webgpu"),
        Case("ger", (9, 1, 7), backend="webgpu"),
        Case("transpose", (9, 7), layout="padded", backend="webgpu"),
        Case("transpose_inplace", (9, 7), backend="webgpu"),
    ]
    assert {case.backend for case in cases.SUITES["webgpu"]} == {"webgpu"}
    monkeypatch.setitem(cases.SUITES, "webgpu", suite)
    path = tmp_path / "rows.json"
    assert main(f"bench webgpu --seconds 0.001 --peers numpy --json {path}".split()) == 0
    rows = json.loads(path.read_text())["rows"]
    assert [row["kernel"].split()[0] for row in rows] == ["webgpu"] * len(suite)
    assert max(row["errors"]["tilemul"] for row in rows) < 0.001
