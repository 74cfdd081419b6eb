"""Short plans of several launches, which go as one CUDA graph once they have been repeated."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from places import PLACES
from test_endurance import used_device_bytes

import tilemul as tm
from tilemul import calls

REPEATS = 40


@pytest.fixture
def graphs(torch_gpu, monkeypatch):
    """The streams for which graphs have been built."""
    from tilemul.backends.cuda import program

    built, build = [], program.Graph
    monkeypatch.setattr(program, "Graph", lambda *given: built.append(given[2]) or build(*given))
    calls._prepare.cache_clear()
    return built


def whole_numbers(torch, *shape):
    return torch.randint(-9, 9, shape, device="cuda").float()


@pytest.mark.parametrize(("kernel", "m", "k"), [("stream", 8, 30_000), ("split", 300, 300)])
def test_each_run_has_its_own_arrays_and_factors(torch_gpu, graphs, kernel, m, k):
    a, b, c = (whole_numbers(torch_gpu, REPEATS, *x) for x in ((m, k), (k, m), (m, m)))
    alphas = torch_gpu.arange(2, 2 + REPEATS, device="cuda")[:, None, None]
    expected = alphas * (a.double() @ b.double()) + c
    tm.gemm(a[0], b[0], c[0].clone(), alpha=2, kernel=kernel)
    torch_gpu.cuda._sleep(1_000_000_000)  # so that all are enqueued before any has run
    for i in range(REPEATS):
        tm.gemm(a[i], b[i], c[i], alpha=2 + i, kernel=kernel)
    assert not torch_gpu.cuda.current_stream().query(), "a call waited for the device"
    assert len(graphs) == 1
    assert torch_gpu.equal(c.double(), expected)


def test_a_repeated_call_can_still_be_captured(torch_gpu, graphs):
    a, stream = torch_gpu.zeros(8, 30_000, device="cuda"), torch_gpu.cuda.Stream()
    tm.matmul(a, a.T)
    for value in (2, 3):  # the first capture builds the graph, and the second finds it
        captured = torch_gpu.cuda.CUDAGraph()
        with torch_gpu.cuda.graph(captured, stream=stream):
            results = [tm.matmul(a, a.T) for _ in range(REPEATS)]
        a.fill_(value)
        captured.replay()
        assert all((c == 30_000 * value**2).all() for c in results)
    assert graphs == [stream.cuda_stream]


def test_one_stream_does_not_wait_for_another(torch_gpu, graphs):
    a = torch_gpu.ones(8, 30_000, device="cuda")
    slow, quick = torch_gpu.cuda.Stream(), torch_gpu.cuda.Stream()
    for cycles in (0, 2_000_000_000):  # the first round loads kernels and takes memory
        torch_gpu.cuda.synchronize()
        for stream in (slow, quick):
            with torch_gpu.cuda.stream(stream):
                torch_gpu.cuda._sleep(cycles * (stream is slow))
                results = [tm.matmul(a, a.T) for _ in range(REPEATS)]
                is_right = (results[-1] == 30_000).all()
        quick.synchronize()
    assert not slow.query()
    assert is_right
    assert len(graphs) == 4


def test_threads_may_wait_for_the_device_while_graphs_are_built(torch_gpu, graphs):
    def work(thread):
        with torch_gpu.cuda.stream(torch_gpu.cuda.Stream()):
            for k in range(20_000 + 1024 * thread, 21_000 + 1024 * thread, 64):
                a = whole_numbers(torch_gpu, 8, k)
                results = [tm.matmul(a, a.T) for _ in range(REPEATS)]
                torch_gpu.cuda.synchronize()
                assert torch_gpu.equal(results[-1].double(), a.double() @ a.T.double())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(graphs) == 8 * 16


@pytest.mark.alone
def test_graphs_are_freed(torch_gpu, graphs):
    a, streams = torch_gpu.ones(8, 30_000, device="cuda"), [torch_gpu.cuda.Stream() for _ in "ab"]

    def used_after(count):
        for turn in range(count):
            with torch_gpu.cuda.stream(streams[turn % 2]):
                for _ in range(20):
                    tm.matmul(a, a.T)
        assert len(graphs) == count
        graphs.clear()
        gc.collect()
        return sys.getallocatedblocks(), used_device_bytes(PLACES["torch-cuda"])

    (blocks, device_bytes), (blocks_after, device_bytes_after) = used_after(100), used_after(3000)
    assert blocks_after - blocks < 1000
    assert device_bytes_after - device_bytes < 4 << 20
