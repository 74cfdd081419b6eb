"""The planner, which needs no GPU; and what it plans when memory is short."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from contract import assert_product, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from places import Laid
from problems import GPUS, of_case, product, transposition
from test_types import sample

import tilemul as tm
from tilemul import calls
from tilemul.bench import sweep
from tilemul.bench.cases import SUITES, Case

pytest.importorskip("triton")

H200, GEFORCE = GPUS[90], GPUS[89]
SIZES = st.floats(0, 16).map(lambda power: int(2**power))


def plan(problem, gpu=H200, kernel=None):
    from tilemul.backends.cuda.plan import plan

    return plan(problem, gpu, kernel)


def variants(problem):
    from tilemul.backends.cuda.compiler import Variant

    return {Variant.of(step) for step in plan(problem).steps}


@pytest.mark.parametrize("arch", GPUS)
@pytest.mark.parametrize("plain", ["cublas", "fma"])
def test_the_split_is_taken_only_where_it_pays(arch, plain):
    gpu, large = replace(GPUS[arch], has_cublas=plain == "cublas"), product(4096, 4096, 4096)
    assert plan(large, gpu).kernel == ("split" if arch in (80, 90, 100) else plain)
    assert plan(product(4096, 4096, 4096, precision="ieee"), gpu).kernel == plain
    assert plan(product(200, 200, 200), gpu).kernel == "fma"


def test_an_old_gpu_is_refused_by_name():
    with pytest.raises(RuntimeError, match="Tesla T4 is sm_75"):
        replace(GEFORCE, name="Tesla T4", arch=75).check_supported()


def test_a_new_size_rarely_needs_a_new_variant():
    assert variants(product(1000, 1024, 1024)) == variants(product(1024, 1024, 1024))
    assert len(set().union(*(variants(product(m, 2048, 2048)) for m in range(500, 9000, 97)))) <= 8


@pytest.mark.parametrize(
    ("problem", "kernel"),
    [
        (product(3, 3, 3, batch=(10**6,)), "tiny"),
        (product(2 * 10**7, 3, 3), "tiny"),
        (product(32, 32, 32, batch=(2**15,)), "fma"),
        (product(32, 32, 32, "bfloat16", batch=(2**15,)), "mma"),
        (product(8001, 8001, 1), "stream"),
        (product(8, 8 * 10**6, 8), "stream"),
        (product(8001, 1, 8001, adds=True), "outer"),
        (product(8, 8 * 10**6, 8, "bfloat16"), "mma"),
        (product(8001, 8001, 8001, "bfloat16"), "planes"),
        (product(4096, 4096, 4096, "int32"), "planes"),
        (product(4096, 4096, 4096, "complex64"), "split"),
        (product(8001, 8001, 8001, "float64"), "cublas"),
        (product(4096, 4096, 4096, "float16"), "cublas"),
        (product(4, 10, 9, "int64", batch=(10**5,), mod=2**31 - 19), "plain"),
        (product(1, 100, 1, batch=(10**6,)), "plain"),
        (transposition(16384, 16384), "shared"),
        (transposition(8001, 8001, dtype="int8"), "realign"),
        (transposition(3 * 10**7, 3), "gather"),
        (transposition(10**7, 3, 3, in_place=True), "gather"),
        (transposition(10**4, 32, 32, in_place=True), "shared"),
    ],
)
def test_each_kernel_gets_its_kind_of_work(problem, kernel):
    assert plan(problem).kernel == kernel


def test_a_very_short_sum_is_not_split():
    assert plan(product(8000, 5, 14000, "complex64")).kernel != "split"


@settings(max_examples=300)
@given(
    m=SIZES,
    k=SIZES,
    n=SIZES,
    batch=st.sampled_from([(), (7,), (3000,)]),
    arch=st.sampled_from([80, 90]),
)
def test_scratch_keeps_its_limit(m, k, n, batch, arch):
    problem = product(m, k, n, batch=batch)
    assert plan(problem, GPUS[arch]).scratch_bytes <= 1.5 * problem.input_bytes + 2**25


@pytest.mark.parametrize("arch", [80, 90])
def test_the_benchmarks_cases_keep_the_limit_in_every_type_and_layout(arch):
    swept = sweep.cases(arch, 1000, SimpleNamespace(holders=[], on_gpu=True))
    for case in (*swept, *SUITES["integer"], *SUITES["half"], *SUITES["wide"]):
        problem = of_case(case)
        partial_sums = problem.result_bytes * (problem.c.dtype.kind == "c")
        limit = 1.5 * problem.input_bytes + 2**25 + partial_sums
        assert plan(problem, GPUS[arch]).scratch_bytes <= limit, case


@pytest.mark.parametrize(
    "sizes", [(3, 3, 3), (16, 16, 16), (64, 64, 64), (1, 5000, 1), (8, 900, 8)]
)
def test_a_large_batch_needs_no_scratch(sizes):
    assert plan(product(*sizes, batch=(10**6,))).scratch_bytes == 0


@pytest.mark.parametrize(
    ("sizes", "dtype", "layout"),
    [
        ((48, 48, 64), "float16", "b stepped"),
        ((16, 9, 64), "float64", "a offset"),
        ((24, 24, 1), "float16", "a broadcast, b padded"),
    ],
)
def test_copies_of_small_matrices_do_not_grow_with_the_batch(sizes, dtype, layout):
    problem = of_case(Case("matmul", sizes, dtype, 3 * 10**6, layout=layout))
    assert plan(problem).scratch_bytes <= 64 << 20


@pytest.mark.parametrize("arch", GPUS)
def test_the_segments_of_a_sum_count_towards_the_limit(arch):
    for m in range(3000, 9000, 431):
        problem = product(m, 11824, 27, "uint8", transposed=True, mod=2**63 - 1)
        assert plan(problem, GPUS[arch]).scratch_bytes <= 1.5 * problem.input_bytes + 2**25


@pytest.mark.parametrize("n", [1, 2])
def test_billions_of_squares_in_place_fit_a_grid(n):
    (step,) = plan(transposition(3 * 10**9, n, n, dtype="int8", in_place=True)).steps
    assert step.programs < 2**31


def test_an_operand_that_the_batch_shares_is_cut_before_the_batch():
    layout = "a transposed, b broadcast"  # a dense `a` would be stacked into one matrix
    problem = of_case(Case("matmul", (16, 35, 585454), "uint16", 110, layout=layout))
    assert problem.matrices == 110
    assert 3 < len(plan(problem, kernel="planes").steps) <= 12


def test_a_huge_broadcast_is_planned_without_building_its_panels():
    problem = product(48, 138_774, 26_726_498, "int16")
    assert len(plan(replace(problem, b=replace(problem.b, row=0))).steps) <= 4


def test_a_short_sum_packs_in_panels():
    problem = product(20_000_000, 8, 300)
    found = plan(problem, kernel="split")
    assert len(found.steps) > 3
    assert found.scratch_bytes <= 1.5 * problem.input_bytes + 2**25


def test_short_of_memory_a_product_runs_in_panels_with_the_same_bits(monkeypatch, rng):
    from conftest import enter

    from tilemul.backends.cuda import plan_products

    place = enter("interpreter", monkeypatch)
    from interpreter import Interpreted

    monkeypatch.setattr(plan_products, "SPARE_BYTES", 1 << 19)
    a, b = place.put(normal(rng, 2, 300, 64)), place.put(normal(rng, 2, 64, 9))
    expected = tm.matmul(a, b, kernel="split").host
    out = place.put(np.zeros_like(expected))
    monkeypatch.setattr(Interpreted, "largest_allocation", 1000)
    with pytest.raises(MemoryError):
        tm.matmul(a, b, out=out, kernel="split")
    assert not out.host.any()
    monkeypatch.setattr(Interpreted, "largest_allocation", 80_000)
    np.testing.assert_array_equal(tm.matmul(a, b, out=out, kernel="split").host, expected)


@pytest.mark.parametrize(
    ("sizes", "batches", "dtype", "kernel"),
    [
        ((300, 40, 9), ((), (2,)), "float32", "split"),
        ((9, 40, 300), ((2,), ()), "complex64", "fma"),
        ((70, 40, 9), ((2, 1), (2,)), "int16", "planes"),
    ],
)
def test_panels_of_a_broadcast_batch(device_place, monkeypatch, rng, sizes, batches, dtype, kernel):
    from tilemul.backends.cuda import plan_products
    from tilemul.backends.cuda.plan import plan

    (m, k, n), place = sizes, device_place
    a, b = sample(rng, dtype, *batches[0], m, k), sample(rng, dtype, *batches[1], k, n)
    found, steps = [], []
    for spare in (plan_products.SPARE_BYTES, -(10**9)):
        monkeypatch.setattr(plan_products, "SPARE_BYTES", spare)
        left, right = (Laid(place, x, "transposed").array for x in (a, b))
        found.append(place.get(tm.matmul(left, right, kernel=kernel)))
        steps.append(len(tm.explain(left, right, kernel=kernel).steps))
        for cached in (plan, calls._prepare):
            cached.cache_clear()
    assert steps[1] >= 4 * steps[0]
    assert_product(found[0], a, b)
    assert found[1].tobytes() == found[0].tobytes()
