"""The routes through cuBLAS, and doing without it."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import routes
from contract import assert_product
from places import LAYOUTS, skip_without
from test_skinny import check
from test_types import sample

import tilemul as tm
from tilemul.backends import cuda

route = routes("cublas")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(("count", "factors"), [(1, (1, 0)), (3, (1, 0)), (2, (-2, 3))])
def test_every_layout(route, rng, layout, dtype, count, factors):
    check(route, rng, (count, 37, 21, 30), dtype, (layout,) * 3, factors)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(2, 1, 9, 7), (2, 7, 9, 1), (1, 1, 9, 1)])
def test_complex_vectors(route, rng, layout, sizes):
    check(route, rng, sizes, "complex64", (layout,) * 3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("factors", [(1, 0), (-2, 3)])
def test_half_types_are_padded(route, rng, layout, factors):
    check(route, rng, (2, 41, 35, 44), "float16", (layout,) * 3, factors)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("sizes", "dtype"), [((2, 9, 1, 7), "complex128"), ((1, 2, 40, 50), "float16")]
)
def test_thin_products(route, rng, layout, sizes, dtype):
    check(route, rng, sizes, dtype, (layout,) * 3)


@pytest.mark.parametrize("layout", ["dense", "transposed", "offset"])
@pytest.mark.parametrize(("k", "factors"), [(40_000, (1, 0)), (70_001, (-2, 3))])
def test_a_long_half_sum_goes_in_segments(route, rng, layout, k, factors):
    check(route, rng, (1, 8, k, 16), "float16", (layout,) * 3, factors)


def test_a_broadcast_operand_with_a_step(route, rng):
    a, b = sample(rng, "float64", 9, 14), sample(rng, "float64", 3, 7, 5)
    left = route.place.view(route.place.put(a.ravel()), (9, 7), (14, 2))
    c = tm.matmul(left, route.place.put(b), **route.options)
    assert_product(route.place.get(c), a[:, ::2], b)


def test_without_it_our_own_kernel_serves(device_place, monkeypatch):
    device = cuda.device(0)
    monkeypatch.setattr(cuda, "device", lambda ordinal: device)
    a = device_place.view(device_place.put(np.empty(2**22)), (2048, 2048), (2048, 1))
    assert tm.explain(a, a).kernel == "cublas"
    monkeypatch.setattr(device, "cublas", None)
    assert tm.explain(a, a).kernel == "fma"
    with pytest.raises(RuntimeError, match="needs cuBLAS"):
        tm.explain(a, a, kernel="cublas")


def test_the_first_call_can_be_captured_in_a_graph():
    skip_without("cuda", "torch")
    program = """
import torch, tilemul as tm
a, graph = torch.zeros(700, 700, device="cuda", dtype=torch.float64), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    c = tm.matmul(a, a, kernel="cublas")
a.fill_(2)
graph.replay()
assert (c == 2800).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
