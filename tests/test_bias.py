"""A bias that the CUDA kernels add as they store, as `accelerate()` asks of them."""

import numpy as np
import pytest
from conftest import fixture_over
from contract import assert_product, normal
from places import Laid
from test_types import sample

from tilemul import calls
from tilemul.backends.cuda.plan import plan
from tilemul.rules import PLAIN_MATMUL

PLACES = ("interpreter", "torch-cuda")
CASES = [
    ("fma", "float64", (37, 20, 70)),
    ("mma", "float16", (37, 20, 70)),
    ("plain", "int32", (5, 0, 7)),
    ("plain", "float32", (5, 9, 7)),
    ("planes", "float16", (70, 80, 135)),
    ("planes", "int16", (70, 80, 135)),
    ("planes-portable", "float16", (70, 80, 135)),
    ("shared", "bool", (70, 2, 66)),
    ("shuffle", "float32", (33, 20, 35)),
    ("split", "float32", (70, 80, 135)),
    ("split", "float32", (3, 2000, 5)),
    ("split-portable", "float32", (70, 80, 135)),
    ("stream", "float32", (300, 70, 3)),
    ("stream", "float32", (3, 70, 300)),
    ("stream", "float32", (1030, 2, 37)),
    ("tiny", "float32", (60, 3, 5)),
    ("tiny", "float32", (61, 9, 64)),
]
split_route = fixture_over([(place, "split") for place in PLACES])


def with_bias(place, kernel, a, b, bias, layout="dense"):
    out = Laid(place, np.zeros((len(a), len(bias)), a.dtype), layout)
    stepped = place.view(place.put(np.repeat(bias, 2)), bias.shape, (2,))
    inputs = (place.put(a), place.put(b), stepped)
    calls.run(PLAIN_MATMUL._replace(kernel=kernel), inputs, out.array)
    return out.read()


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(("kernel", "dtype", "sizes"), CASES, ids=str)
def test_every_kernel_adds_it(device_place, rng, kernel, dtype, sizes, layout):
    m, k, n = sizes
    a, b, bias = (sample(rng, dtype, *shape) for shape in ((m, k), (k, n), (n,)))
    assert_product(with_bias(device_place, kernel, a, b, bias, layout), a, b, 1, 1, bias)


@pytest.mark.parametrize("doubted_rows", [1, 70])
def test_what_the_guard_sums_again_keeps_it(split_route, rng, doubted_rows):
    a, b, bias = normal(rng, 70, 90), normal(rng, 90, 9), normal(rng, 9)
    a[:doubted_rows, :5], b[:5] = 1e30, 0
    assert_product(with_bias(split_route.place, "split", a, b, bias), a, b, 1, 1, bias)


@pytest.mark.parametrize("sizes", [(600, 70, 9), (9, 70, 600)])
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_each_panel_adds_its_own_part(split_route, rng, monkeypatch, sizes, layout):
    monkeypatch.setattr("tilemul.backends.cuda.plan_products.SPARE_BYTES", -(10**9))
    for cached in (plan, calls._prepare):
        cached.cache_clear()
    (m, k, n), place = sizes, split_route.place
    a, b, bias = normal(rng, m, k), normal(rng, k, n), normal(rng, n)
    assert_product(with_bias(place, "split", a, b, bias, layout), a, b, 1, 1, bias)
