"""Long-running programs: many threads, many calls, and memory that runs out."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from conftest import enter
from numpy.testing import assert_array_equal

import tilemul as tm


@pytest.fixture(params=["numpy", "torch-cpu", "numpy-cuda", "torch-cuda", "cupy", "webgpu"])
def real_place(request, monkeypatch):
    """The interpreter is neither safe in threads nor quick enough."""
    return enter(request.param, monkeypatch)


def own_stream(place):
    if place.name == "torch-cuda":
        import torch

        return torch.cuda.stream(torch.cuda.Stream())
    if place.name == "cupy":
        import cupy

        return cupy.cuda.Stream(non_blocking=True)
    return nullcontext()


def test_eight_threads_on_their_own_streams(real_place):
    place, options = real_place, {"backend": real_place.backend}
    n = 1100 if place.backend == "cuda" else 70

    def work(thread):
        """Threads share shapes, and so plans, but not values."""
        rng = np.random.default_rng(thread)
        with own_stream(place):
            for turn in range(6):
                a, c = rng.integers(-9, 9, (2, n + turn % 2, n + turn % 2)).astype(np.float64)
                dtype = "int32" if turn % 3 else "float32"
                left, out = place.put(a.astype(dtype)), place.put(c.astype(dtype))
                tm.gemm(left, tm.transpose(left, **options), out, alpha=thread + 2, **options)
                assert_array_equal(place.get(out), (thread + 2) * a @ a.T + c)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def used_device_bytes(place):
    if place.backend != "cuda":
        return 0
    from cuda.bindings import driver

    from tilemul.backends import cuda

    with cuda.device(0).current():
        driver.cuCtxSynchronize()
        _, free, total = driver.cuMemGetInfo()
    return total - free


@pytest.mark.alone
@pytest.mark.parametrize("name", ["numpy", "torch-cuda", "cupy"])
def test_100_000_calls_over_changing_shapes_leak_nothing(name, monkeypatch):
    place = enter(name, monkeypatch)
    least = 65 if place.on_device else 1  # smaller sizes would each be compiled
    a = place.put(np.ones((least + 64, least + 64), np.float32))

    def used_after(seed, calls):
        for m, k, n in np.random.default_rng(seed).integers(least, least + 64, (calls // 4, 3)):
            for _ in range(2):
                c = tm.transpose(tm.matmul(a[:m, :k], a[:k, :n]))
        assert (place.get(c) == k).all()
        gc.collect()
        return sys.getallocatedblocks(), used_device_bytes(place)

    blocks, device_bytes = used_after(0, 20_000)  # the caches are full
    blocks_after, device_bytes_after = used_after(1, 100_000)
    assert blocks_after - blocks < 5000  # one for each new shape would be 25,000
    assert device_bytes_after - device_bytes < 16 << 20


def test_it_works_on_after_memory_ran_out(real_place):
    place, options = real_place, {"backend": real_place.backend}
    a = np.arange(90_000, dtype=np.float32).reshape(300, 300) % 5
    column = place.put(np.ones((2**22, 1), np.float32))
    row = place.put(np.ones((1, 2**22), np.float32))
    for _ in range(3):
        with pytest.raises(MemoryError):
            tm.matmul(column, row, **options)
        assert_array_equal(place.get(tm.matmul(place.put(a), place.put(a), **options)), a @ a)
