"""Host arrays in tiles: through the stand-in GPU, through a real one, and in the CPU's blocks."""

import ctypes
import math
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from contract import assert_as_good_as_plain, assert_product, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, PLACES, Laid, skip_without
from problems import GPUS, product, transposition

import tilemul as tm
from tilemul import calls
from tilemul.backends import cuda
from tilemul.backends.cpu import product as cpu_product
from tilemul.backends.cpu import transpose as cpu_transpose
from tilemul.backends.cuda.host_plan import CAP_VARIABLE
from tilemul.problem import Copy, Plan, Product, Slot
from tilemul.scale import progress
from tilemul.scale.blocks import shape_of
from tilemul.scale.choice import choose

GIB = 1 << 30


class NumPyProgram:
    """Does a tile's problem in NumPy. It is quicker than the interpreter, and takes every type."""

    def __init__(self, plan):
        self.plan = plan

    @staticmethod
    def plan_on(target, problem, kernel, thrift=0):
        seconds = problem.moved_bytes / 64e9  # about as long as its copies
        return Plan(problem, "cuda", "numpy", "none", seconds, problem.input_bytes // 2)

    @np.errstate(all="ignore")
    def launch(self, stream, values):
        p = self.plan.problem

        def at(x, *core):
            size = x.stored_bytes(p.batch, *core)
            memory = (ctypes.c_char * size).from_address(values[x.slot])
            strides = [stride * x.dtype.itemsize for stride in (*x.batch, x.row, x.column)]
            return np.ndarray((*p.batch, *core), x.dtype, memory, 0, strides if size else None)

        ctypes.memset(values[Slot.SCRATCH], 0xFF, self.plan.scratch_bytes)
        c = at(p.c, p.m, p.n)
        if isinstance(p, Copy):
            c[...] = at(p.a, p.m, p.n).conj() if p.conj else at(p.a, p.m, p.n)
            return
        dtype = object if p.modulus else p.sum_dtype
        total = at(p.a, p.m, p.k).astype(dtype) @ at(p.b, p.k, p.n).astype(dtype)
        assert not (p.modulus and (p.scales or p.adds))
        if p.scales or p.adds:
            total *= values[Slot.ALPHA]
        if p.adds:
            total += values[Slot.BETA] * c.astype(dtype)
        c[...] = total % p.modulus if p.modulus else total


@pytest.fixture
def small_gpu(monkeypatch):
    """Makes a stand-in with so little memory that a call may take `cap` bytes."""
    skip_without("triton")
    from interpreter import InterpretedDevice

    def make(cap, seed=0, kernels=False):
        device = InterpretedDevice(seed)
        device.gpu = replace(device.gpu, memory_bytes=2 * cap)
        device.pinned_bytes = max(cap // 16, 64)
        if kernels:
            skip_without("interpreter")
        else:
            device.program = NumPyProgram
            # With steps as cheap as these small copies, tilings are like those at full size.
            monkeypatch.setattr("tilemul.scale.choice._STEP_SECONDS", 1e-7)
            monkeypatch.setattr(cuda, "plan_on", NumPyProgram.plan_on)
        monkeypatch.setattr(cuda, "device", lambda ordinal: device)
        calls._prepare.cache_clear()
        made.append((device, cap))
        return device

    made = []
    monkeypatch.delenv(CAP_VARIABLE, raising=False)
    yield make
    calls._prepare.cache_clear()
    for device, cap in made:
        assert device.timeline.is_settled
        assert device.used_bytes == 0
        assert device.peak_bytes <= cap


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.1
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def scattered(rng, values):
    """The same values with their axes in any order, reversed, with gaps, or big-endian."""
    order = rng.permutation(values.ndim) if rng.random() < 0.5 else np.arange(values.ndim)
    steps = rng.choice([1, 1, 1, 2, -1], values.ndim)
    sizes = np.array(values.shape) * abs(steps) + rng.choice([0, 0, 3], values.ndim)
    dtype = values.dtype.newbyteorder(rng.choice(["<", "<", ">"]))
    buffer = np.full(math.prod(sizes) * dtype.itemsize, 0xFF, np.uint8).view(dtype)
    view = buffer.reshape(sizes[order]).transpose(np.argsort(order))
    view = view[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, values.shape))]
    view[...] = values
    return view, buffer


def result_in(view, buffer):
    """The view's values, after checking that the rest of its buffer is still poison."""
    values = view.astype(view.dtype.newbyteorder("="))
    view[...] = np.full(view.itemsize, 0xFF, np.uint8).view(view.dtype)[0]
    assert view.dtype == bool or (buffer.view(np.uint8) == 0xFF).all()
    return values


def cut_of(a, b, **options):
    return tm.explain(a, b, backend="cuda", **options).choice.tiling.cut


seeds = st.integers(0, 2**32)
BATCHES = [((), ()), ((3,), (3,)), ((2, 3), ()), ((), (3, 2)), ((2, 1), (3,)), ((2, 3), (2, 3))]
TYPES = ["float32", "float16", "float64", "complex64", "int8", "int64", "uint16", "bool"]


@settings(max_examples=80)
@given(seeds)
def test_any_product_in_any_layout(small_gpu, seed):
    rng = np.random.default_rng(seed)
    small_gpu(int(rng.choice([3000, 8000, 30000])), seed)
    m, k, n = rng.choice([1, 2, 7, 19, 33], 3) * [1, rng.choice([0, 1, 1, 1, 4]), 1]
    left, right = BATCHES[rng.integers(len(BATCHES))]
    dtype = rng.choice(TYPES)
    shapes = (*left, m, k), (*right, k, n), (*np.broadcast_shapes(left, right), m, n)
    a, b, c = (random_values(rng, shape, dtype) for shape in shapes)
    alpha, beta = [(1, 0), (1, 0), (3, 0), (1, 1), (3, 2)][rng.integers(5)]
    out, buffer = scattered(rng, c)
    if not beta:
        buffer.view(np.uint8)[...] = 0xFF
    left, right = scattered(rng, a)[0], scattered(rng, b)[0]
    if k and rng.random() < 0.2:  # all rows are one
        left = np.broadcast_to(left[..., :1, :], a.shape)
        a = np.broadcast_to(a[..., :1, :], a.shape)
    tm.gemm(left, right, out, alpha=alpha, beta=beta, backend="cuda")
    assert_product(result_in(out, buffer), a, b, alpha, beta, c)


@settings(max_examples=40)
@given(seeds)
def test_any_transpose_in_any_layout(small_gpu, seed):
    rng = np.random.default_rng(seed)
    small_gpu(int(rng.choice([2000, 8000])), seed)
    shape = (*rng.integers(1, 4, rng.integers(3)), *rng.choice([1, 3, 20, 45], 2))
    a = random_values(rng, shape, rng.choice(["int8", "float32", "complex128"]))
    out, buffer = scattered(rng, np.zeros_like(a.mT))
    tm.transpose(scattered(rng, a)[0], out=out, conj=True, backend="cuda")
    assert_array_equal(result_in(out, buffer), a.mT.conj(), strict=True)


@pytest.mark.parametrize("modulus", [2, 251, 2**31 - 19, 2**63 - 1])
def test_a_modular_sum_in_parts_is_exact(small_gpu, rng, modulus):
    small_gpu(4000)
    a, b = (random_values(rng, shape, "int64") for shape in ((5, 700), (700, 4)))
    dtype = {2: "bool", 251: "uint8"}.get(modulus, "int64")
    assert cut_of(a, b, mod=modulus, dtype=dtype).cuts_sum
    exact = (a.astype(object) @ b.astype(object) % modulus).astype(dtype)
    result = tm.matmul(a, b, mod=modulus, dtype=dtype, backend="cuda")
    assert_array_equal(result, exact, strict=True)


@pytest.mark.parametrize("slow", ["up", "work", "down"])
def test_any_stream_may_fall_behind(small_gpu, rng, slow):
    device = small_gpu(12_000)
    device.pinned_bytes = 12_000
    device.timeline.slow = getattr(device.link, slow)
    a, b, c = normal(rng, 1500, 8), normal(rng, 8, 8), normal(rng, 1500, 8)
    assert_product(tm.gemm(a, b, c.copy(), backend="cuda"), a, b, 1, 1, c)


def test_the_parts_of_a_modular_sum_are_added_in_order(small_gpu, rng, monkeypatch):
    device = small_gpu(6000)
    wait = device.timeline.wait

    def hold_up_the_first_part(stream, after):
        time.sleep(0.2 if stream is device.link.down and after[stream] == 1 else 0)
        wait(stream, after)

    monkeypatch.setattr(device.timeline, "wait", hold_up_the_first_part)
    a, b = (random_values(rng, shape, "int64") for shape in ((4, 100), (100, 4)))
    plan = tm.explain(a, b, mod=1_000_003, backend="cuda")
    tiling = replace(plan.choice.tiling, buffers=(2, 2, 2))  # two downloads can then race
    assert tiling.cut.cuts_sum
    out = np.full((4, 4), -1)
    cuda.run_on_host(replace(plan, choice=plan.choice._replace(tiling=tiling)), (a, b), out, (1, 0))
    assert_array_equal(out, a.astype(object) @ b.astype(object) % 1_000_003)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "int64", "bool"])
def test_the_real_kernels_sum_in_parts(small_gpu, rng, dtype):
    small_gpu(2500 * np.dtype(dtype).itemsize, kernels=True)
    a, b, c = (random_values(rng, shape, dtype) for shape in ((6, 301), (301, 5), (6, 5)))
    assert cut_of(a, b).cuts_sum
    out = c.copy()
    tm.gemm(a, b, out, alpha=3, beta=2, backend="cuda")
    assert_product(out, a, b, 3, 2, c)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_real_kernels_on_tiles_with_edges(small_gpu, rng, layout):
    small_gpu(16000, kernels=True)
    a, b = normal(rng, 71, 9), normal(rng, 9, 53)
    left, right = (Laid(PLACES["numpy"], x, layout).array for x in (a, b))
    out = Laid(PLACES["numpy"], np.full((71, 53), np.nan, np.float32), layout)
    assert cut_of(left, right, out=out.array).steps > 1
    tm.matmul(left, right, out=out.array, backend="cuda")
    assert_product(out.read(), a, b)
    assert_array_equal(tm.transpose(out.array, backend="cuda"), out.read().T)


def test_the_tensor_cores_take_tiles_and_their_scratch(small_gpu, rng):
    small_gpu(90_000, kernels=True)
    a, b = normal(rng, 20, 700), normal(rng, 700, 24)
    plan = tm.explain(a, b, kernel="split")
    assert plan.scratch_bytes and plan.choice.tiling.cut.cuts_sum
    c = tm.matmul(a, b, kernel="split")
    assert_product(c, a, b)
    assert_as_good_as_plain(c, a, b)


def test_half_types_keep_their_partial_sums_in_float32(small_gpu):
    small_gpu(3000)
    a, b = np.ones((2, 4000), np.float16), np.ones((4000, 2), np.float16)
    a[:, :2000], a[:, 2000:], a[:, -1] = 1000, -1000, -999  # in float16, the first half overflows
    assert cut_of(a, b).cuts_sum
    assert (tm.matmul(a, b, backend="cuda") == 1).all()


def test_inf_and_nan_stay_in_their_rows(small_gpu, rng):
    small_gpu(3000)
    a, b = normal(rng, 4, 600), abs(normal(rng, 600, 3))
    a[0, 5], a[1, -1] = np.inf, np.nan
    c = tm.gemm(a, b, np.full((4, 3), np.nan, np.float32), alpha=2, beta=0, backend="cuda")
    assert (c[0] == np.inf).all() and np.isnan(c[1]).all()
    assert_product(c[2:], a[2:], b, 2)


@pytest.mark.parametrize("cap", [6000, 1 << 20])
def test_out_may_be_an_input(small_gpu, rng, cap):
    small_gpu(cap)
    a = normal(rng, 40, 40)
    x = a.copy()
    tm.gemm(x, x, x, beta=2, backend="cuda")
    assert_product(x, a, a, 1, 2, a)
    x = a.copy()
    tm.transpose(x, out=x, backend="cuda")
    assert_array_equal(x, a.T)


def test_in_place_takes_whole_matrices(small_gpu, rng):
    small_gpu(4000, kernels=True)
    a = normal(rng, 5, 16, 16)
    assert_array_equal(tm.transpose_inplace(a.copy(), backend="cuda"), a.mT)
    with pytest.raises(MemoryError, match=r"in place of 40 x 40.* 4,000 bytes"):
        tm.transpose_inplace(normal(rng, 40, 40), backend="cuda")


def test_mapped_files_in_and_out(small_gpu, rng, tmp_path):
    small_gpu(20_000)
    a, b = normal(rng, 90, 70), normal(rng, 70, 80)
    for name, x in (("a", a), ("b", np.asfortranarray(b))):
        np.save(tmp_path / name, x)
    left, right = (np.load(tmp_path / name, mmap_mode="r") for name in ("a.npy", "b.npy"))
    out = np.lib.format.open_memmap(tmp_path / "c.npy", "w+", np.float32, (90, 80))
    assert tm.matmul(left, right, out=out, backend="cuda") is out
    assert_product(np.load(tmp_path / "c.npy"), a, b)


def test_the_bits_depend_on_neither_timing_nor_free_memory(small_gpu, rng):
    a, b = normal(rng, 30, 400), normal(rng, 400, 30)
    results = set()
    for seed in range(4):
        device = small_gpu(12_000, seed)
        device.used_bytes = 3000 * seed  # another program's
        results.add(tm.matmul(a, b, backend="cuda").tobytes())
        device.used_bytes = device.peak_bytes = 0
    assert len(results) == 1


def test_batch_invariant_never_cuts_the_sum(small_gpu, rng):
    small_gpu(12_000)
    a, b = normal(rng, 30, 400), normal(rng, 400, 30)
    assert cut_of(a, b).cuts_sum
    assert not cut_of(a, b, batch_invariant=True).cuts_sum
    with pytest.raises(MemoryError, match="no tiles"):
        tm.matmul(normal(rng, 4000), normal(rng, 4000), batch_invariant=True, backend="cuda")


def test_each_element_goes_up_once_where_memory_allows(small_gpu, rng):
    device = small_gpu(40_000)
    a, b = normal(rng, 2048, 32), normal(rng, 32, 32)
    assert_product(tm.matmul(a, b, backend="cuda"), a, b)
    assert device.timeline.bytes == {"upload": a.nbytes + b.nbytes, "download": a.nbytes}
    assert tm.explain(a, b, backend="cuda").choice.moved_bytes == 2 * a.nbytes + b.nbytes


def test_copies_and_launches_go_on_while_a_kernel_runs(small_gpu, rng, monkeypatch):
    device = small_gpu(40_000)
    device.pinned_bytes = 40_000  # a tile is then one copy
    a, b = normal(rng, 2048, 32), normal(rng, 32, 32)
    assert tm.explain(a, b, backend="cuda").choice.tiling.buffers == (2, 1, 2)
    link, wait, seen = device.link, device.timeline.wait, []

    def is_far_ahead():  # b and four tiles of a, their kernels, and two results
        return link.up.enqueued >= 5 and link.work.enqueued >= 4 and link.down.enqueued >= 2

    def hold_up_the_first_kernel(stream, after):
        for _ in range(3000 if after[link.work] and not seen else 0):
            if is_far_ahead():
                break
            time.sleep(0.01)
        seen.extend([is_far_ahead()] * bool(after[link.work]))
        wait(stream, after)

    monkeypatch.setattr(device.timeline, "wait", hold_up_the_first_kernel)
    tm.matmul(a, b, backend="cuda")
    assert seen[0]


def test_a_broadcast_operand_goes_up_once(small_gpu, rng):
    device = small_gpu(40_000)
    a, b = normal(rng, 20, 1, 16, 16), normal(rng, 6, 16, 16)
    assert_product(tm.matmul(a, b, backend="cuda"), a, b)
    assert device.timeline.bytes["upload"] == a.nbytes + b.nbytes


def test_without_free_memory_nothing_changes(small_gpu, rng):
    device = small_gpu(8000)
    a, out = normal(rng, 50, 50), np.ones((50, 50), np.float32)
    device.used_bytes = 15_000
    with pytest.raises(MemoryError, match=CAP_VARIABLE):
        tm.matmul(a, a, out=out, backend="cuda")
    assert (out == 1).all()
    device.used_bytes = 0
    assert_product(tm.matmul(a, a, out=out, backend="cuda"), a, a)


@pytest.mark.parametrize("part", ["launch", "upload", "download"])
def test_a_failure_on_the_way_is_raised_and_the_next_call_works(small_gpu, rng, monkeypatch, part):
    from interpreted_streams import Timeline

    small_gpu(8000)
    a, enqueue, turns = normal(rng, 50, 50), Timeline.enqueue, iter(range(10**6))

    def fail_once(self, stream, work):
        if work.kind == part and next(turns) == 5:
            raise RuntimeError("the driver failed")
        enqueue(self, stream, work)

    monkeypatch.setattr(Timeline, "enqueue", fail_once)
    with pytest.raises(RuntimeError, match="the driver failed"):
        tm.matmul(a, a, backend="cuda")
    assert_product(tm.matmul(a, a, backend="cuda"), a, a)


@pytest.mark.parametrize("seed", range(4))
def test_an_interrupt_stops_every_thread_and_kernel(small_gpu, rng, seed):
    device = small_gpu(60_000, seed)
    device.pinned_bytes = 60_000
    device.timeline.slow = device.link.work
    a = normal(rng, 8, 20_000)

    def interrupt(share):
        if share > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.reported_to(interrupt):
        tm.matmul(a, a.T, backend="cuda")
    assert not [x for x in threading.enumerate() if x.name.startswith("tilemul") and not x.daemon]


def test_calls_from_several_threads_share_the_cap(small_gpu, rng):
    small_gpu(8000)
    arrays = normal(rng, 4, 40, 40)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: tm.matmul(a, a, backend="cuda"), arrays))
    assert_product(np.array(results), arrays, arrays)


def test_the_cap_comes_from_the_environment(small_gpu, rng, monkeypatch):
    device = small_gpu(1 << 24)
    a = normal(rng, 400, 400)
    tm.matmul(a, a, backend="cuda")
    assert device.peak_bytes > 1 << 20
    device.peak_bytes = 0
    monkeypatch.setenv(CAP_VARIABLE, "1MiB")
    assert "of 1,048,576 allowed" in str(tm.explain(a, a, backend="cuda"))
    assert_product(tm.matmul(a, a, backend="cuda"), a, a)
    assert device.peak_bytes <= 1 << 20
    for wrong in ("lots", "-2GiB", "2G", "1000"):
        monkeypatch.setenv(CAP_VARIABLE, wrong)
        with pytest.raises(ValueError, match=f"{CAP_VARIABLE} must be a size.*{wrong}"):
            tm.matmul(a, a, backend="cuda")


def on_an_h200(problem, cap):
    skip_without("triton")
    from tilemul.backends.cuda.plan import plan

    return choose(problem, lambda tile: plan(tile, GPUS[90]), cap)


@pytest.mark.parametrize(
    ("problem", "cap", "most_moved"),
    [
        (product(16384, 16384, 16384), 70 * GIB, 1),
        (product(32768, 32768, 32768), 3 * GIB, 4 / 3),
        (product(32768, 32768, 32768), 2 * GIB, 2),
        (product(8001, 50257, 4099, "bfloat16", transposed=True, adds=True), GIB // 4, 2),
        (product(10**9, 3, 3), GIB, 1),
        (product(8, 10**9, 8), GIB, 1),
        (product(3, 3, 3, batch=(10**8,)), GIB, 1),
        (transposition(50000, 70001), GIB, 1),
    ],
    ids=str,
)
def test_full_sizes_keep_under_the_cap_with_few_uploads(problem, cap, most_moved):
    choice = on_an_h200(problem, cap)
    cut, moved = choice.tiling.cut, 0
    assert choice.device_bytes <= cap
    assert cut.steps > 1, "nothing would overlap"
    kinds = set()
    for step in choice.tiling.schedule():
        shape = shape_of(step.box)
        kinds.add((shape, step.continues))
        for place in step.places:
            size = math.prod(shape[axis] for axis in place.array.axes) * place.array.dtype.itemsize
            assert place.offset + size <= choice.tiling.buffer_bytes
            moved += size * (place.upload + (step.download and place is step.places[-1]))
    assert kinds == choice.plans.keys()
    assert moved <= choice.moved_bytes <= most_moved * problem.moved_bytes + 1024


def test_a_small_product_is_one_tile():
    problem = product(300, 200, 100)
    (plan,) = on_an_h200(problem, 70 * GIB).plans.values()
    assert isinstance(plan.problem, Product) and plan.problem == problem


@pytest.fixture
def small_cpu_blocks(monkeypatch):
    monkeypatch.setattr(cpu_product, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(cpu_product, "_WHOLE_ELEMENTS", 0)
    blocks = {"_SIDE": 16, "_DEPTH": 32, "_AS_THEY_LIE": (16, 32), "_COPIED": (16, 32)}
    for name, size in blocks.items():
        monkeypatch.setattr(cpu_product, name, size)
    monkeypatch.setattr(cpu_transpose, "_SLAB_BYTES", 4096)
    monkeypatch.setattr(cpu_transpose, "_CACHED_BYTES", 0)


@given(seeds)
def test_the_cpu_in_blocks(small_cpu_blocks, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 17, 40, 70], 3) * [1, rng.choice([0, 1, 1, 1]), 1]
    dtype = rng.choice(TYPES)
    a, b, c = (random_values(rng, shape, dtype) for shape in ((2, m, k), (k, n), (2, m, n)))
    alpha, beta = [(1, 0), (3, 0), (3, 2)][rng.integers(3)]
    out, buffer = scattered(rng, c)
    if not beta:
        buffer.view(np.uint8)[...] = 0xFF
    shares = []
    with progress.reported_to(shares.append):
        tm.gemm(
            scattered(rng, a)[0], scattered(rng, b)[0], out, alpha=alpha, beta=beta, backend="cpu"
        )
    assert shares == sorted(shares) and shares[-1] == 1
    assert_product(result_in(out, buffer), a, b, alpha, beta, c)
    assert_array_equal(tm.transpose(scattered(rng, c)[0], backend="cpu"), c.mT)


def test_the_cpu_in_blocks_onto_an_input(small_cpu_blocks, rng):
    a = normal(rng, 70, 70)
    x = a.copy()
    assert_product(tm.matmul(x, x, out=x, backend="cpu"), a, a)
    x = a.copy()
    assert_array_equal(tm.transpose(x, out=x, backend="cpu"), a.T)


def assert_rows_right(c, a, b):
    rows = slice(None, None, len(a) // 7)
    for columns in (slice(None, 300), slice(-300, None), slice(None, None, 61)):
        assert_product(c[rows, columns], a[rows], b[:, columns])


class TestOnAGpu:
    @pytest.fixture(autouse=True)
    def gpu(self):
        skip_without("cuda")
        calls._prepare.cache_clear()

    @staticmethod
    def peak_of(call):
        """The most that the driver's pool lent out during the call."""
        from cuda.bindings import driver

        from tilemul.backends.cuda.errors import checked

        device = cuda.device(0)
        key = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH
        with device.current():
            checked(driver.cuCtxSynchronize())
            checked(driver.cuMemPoolSetAttribute(device._pool, key, driver.cuuint64_t(0)))
            call()
            return int(checked(driver.cuMemPoolGetAttribute(device._pool, key)))

    @pytest.mark.parametrize("mebibytes", [48, 300, 4096])
    def test_under_a_cap_with_the_same_bits_each_time(self, rng, monkeypatch, mebibytes):
        monkeypatch.setenv(CAP_VARIABLE, f"{mebibytes}MiB")
        a, b = normal(rng, 8001, 9000), normal(rng, 7003, 9000).T
        c = np.full((8001, 7003), np.nan, np.float32)
        assert 0 < self.peak_of(lambda: tm.matmul(a, b, out=c, backend="cuda")) <= mebibytes << 20
        assert_rows_right(c, a, b)
        for _ in range(3):
            assert_array_equal(tm.matmul(a, b, backend="cuda"), c)

    @pytest.mark.parametrize("options", [{}, {"mod": 2**31 - 19}])
    def test_every_element_of_a_long_exact_sum(self, rng, monkeypatch, options):
        monkeypatch.setenv(CAP_VARIABLE, "4MiB")
        a, b = (random_values(rng, shape, "int32") for shape in ((600, 20_001), (20_001, 500)))
        assert cut_of(a, b, **options).cuts_sum
        expected = tm.matmul(a, b, backend="cpu", **options)
        assert_array_equal(tm.matmul(a, b, backend="cuda", **options), expected)

    def test_a_transpose(self, rng, monkeypatch):
        monkeypatch.setenv(CAP_VARIABLE, "32MiB")
        a = normal(rng, 9001, 7000)
        assert_array_equal(tm.transpose(a, backend="cuda"), a.T)

    def test_mapped_files_take_little_host_memory(self, rng, monkeypatch, tmp_path):
        monkeypatch.setenv(CAP_VARIABLE, "64MiB")
        a, c = (np.lib.format.open_memmap(tmp_path / x, "w+", ">f4", (6000, 6000)) for x in "ac")
        a[...] = normal(rng, 6000, 6000)
        tm.matmul(a, a, out=c, backend="cuda")  # compiles
        tracemalloc.start()
        try:
            tm.matmul(a, a, out=c, backend="cuda")
            assert tracemalloc.get_traced_memory()[1] < a.nbytes / 8
        finally:
            tracemalloc.stop()
        assert_rows_right(np.asarray(c, np.float32), *[np.asarray(a, np.float32)] * 2)
