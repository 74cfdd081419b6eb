"""Hopper's programs in pairs, at sizes where the planner would not pick them."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import Route
from contract import assert_product
from numpy.testing import assert_array_equal
from places import Laid, skip_without
from problems import GPUS, product
from test_cpu_integers import extreme
from test_types import sample

import tilemul as tm
from tilemul import calls
from tilemul.backends import cuda


def teams(plan):
    return [x.arguments[0].team.value for x in plan.steps if "hopper" in str(x)]


@pytest.fixture
def in_pairs(device_place, monkeypatch):
    """Eight multiprocessors, with the tallest and widest tiles."""
    from tilemul.backends.cuda import plan_planes
    from tilemul.backends.cuda.kernels import pairs, planes_hopper, split
    from tilemul.backends.cuda.plan import plan
    from tilemul.backends.cuda.plan_products import KERNELS

    device, schemes = cuda.device(0), planes_hopper.schemes
    if device.gpu.arch != 90:
        pytest.skip("needs Hopper")
    monkeypatch.setattr(device, "gpu", replace(device.gpu, processors=8))
    monkeypatch.setattr(cuda, "device", lambda ordinal: device)
    monkeypatch.setattr(pairs, "LEAST_TERMS", 0)
    monkeypatch.setattr(pairs, "LEAST_TURNS", 0)
    monkeypatch.setattr(planes_hopper, "schemes", lambda *given: [next(schemes(*given))])
    monkeypatch.setattr(plan_planes, "segment_counts", lambda *args, **kwargs: [1])
    monkeypatch.setitem(KERNELS, "split", lambda *given: [next(split.routes(*given))])
    yield device_place
    plan.cache_clear()
    calls._prepare.cache_clear()


@pytest.mark.parametrize("layout", ["padded", "transposed", "offset"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_an_odd_number_of_ragged_tiles(in_pairs, rng, dtype, layout):
    kernel, n = ("split", 131) if dtype == "float32" else ("planes", 136)
    a, b, c = (sample(rng, dtype, 3, *shape) for shape in ((301, 600), (600, n), (301, n)))
    left, right = (Laid(in_pairs, x, layout).array for x in (a, b))
    out = Laid(in_pairs, c, "padded")
    assert teams(tm.explain(left, right, out=out.array, kernel=kernel))[0] == 2
    tm.matmul(left, right, out=out.array, kernel=kernel)
    assert_product(out.read(), a, b)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_both_take_the_limbs_that_either_needs_and_quarters_take_the_rest(in_pairs, rng, dtype):
    a, b = extreme(rng, dtype, 6, (1100, 140)), extreme(rng, dtype, 6, (140, 200))
    a[5, 139], a[400, 0], a[1099, 70], b[3, 199] = 2**20, -(2**31), 129, 2**30
    assert teams(tm.explain(*map(in_pairs.put, (a, b)), kernel="planes"))[-2:] == [2, 1]
    assert_array_equal(Route(in_pairs, "planes").matmul(a, b), a @ b)


def test_one_of_a_pair_may_have_peaked_rows(in_pairs, rng):
    a, b = sample(rng, "float32", 512, 300), sample(rng, "float32", 300, 100)
    a[130:140] = np.exp(8 * a[130:140])
    assert_product(Route(in_pairs, "split").matmul(a, b), a, b)


@pytest.mark.parametrize(
    ("sizes", "team"),
    [
        ((8192,) * 3, 2),
        ((8001,) * 3, 2),
        ((1024,) * 3, 1),
        ((8192, 768, 8192), 1),
        ((384, 4096, 10**5), 1),
    ],
)
def test_only_long_work_that_fills_both_is_paired(sizes, team):
    skip_without("triton")
    from tilemul.backends.cuda.plan import plan

    assert teams(plan(product(*sizes), GPUS[90])) == [team]


def test_ptx_that_cannot_be_joined_is_refused():
    skip_without("triton")
    from tilemul.backends.cuda.kernels.pairs import joined

    with pytest.raises(RuntimeError, match="lacks"):
        joined(".reqntid 384 // for both // for one")
