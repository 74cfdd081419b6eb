"""The WebGPU planner, which needs no adapter."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import product, transposition

from tilemul import inplace
from tilemul.backends.webgpu import panels
from tilemul.backends.webgpu.adapter import DISCRETE, Adapter
from tilemul.backends.webgpu.plan import plan
from tilemul.problem import Slot

LEAST = Adapter("least", DISCRETE, has_subgroups=False)
LARGE = Adapter("large", DISCRETE, True, 1 << 40, 1 << 30, 48 << 10)
SIZES = st.floats(0, 14).map(lambda power: int(2**power))


def shaders(problem, adapter=LARGE):
    return {step.shader for step in plan(problem, adapter).steps}


@pytest.mark.parametrize(
    ("problem", "kernel", "shader", "without_subgroups"),
    [
        (product(4096, 4096, 4096), "shared", "product_tiled", "shared"),
        (product(8001, 8001, 1), "shuffle", "product_dot", "dot"),
        (product(1, 8001, 8001), "shuffle", "product_dot", "dot"),
        (product(8001, 1, 8001, adds=True), "shuffle", "product_tiny", "dot"),
        (product(8, 8, 8, batch=(10**5,)), "shuffle", "product_tiny", "dot"),
        (product(10**6, 16, 16), "shuffle", "product_tiny", "shared"),
        (transposition(8001, 8001), "shared", "transpose_tiled", "shared"),
        (transposition(8192, 8192, dtype="float16"), "shared", "transpose_words", "shared"),
        (transposition(10**5, 8, 8), "shuffle", "transpose_shuffle", "gather"),
        (transposition(3, 10**6), "gather", "gather", "gather"),
        (transposition(10**6, 3, 3, in_place=True), "gather", "gather", "gather"),
    ],
)
def test_each_shape_gets_its_shader(problem, kernel, shader, without_subgroups):
    found = plan(problem, LARGE)
    assert (found.kernel, found.steps[0].shader.parts[-1]) == (kernel, shader)
    assert plan(problem, LEAST).kernel == without_subgroups
    assert not any("subgroups" in x.parts for x in shaders(problem, LEAST))


@pytest.mark.parametrize("problem", [product(8, 8, 8), transposition(8, 8)])
def test_shuffles_that_were_asked_for_need_subgroups(problem):
    with pytest.raises(TypeError, match=r"'shuffle' cannot do .* has no subgroups"):
        plan(problem, LEAST, "shuffle")


def test_a_large_product_takes_large_tiles_wide_loads_and_no_scratch():
    found = plan(product(4096, 4096, 4096), LARGE)
    (step,) = found.steps
    assert {("SPANS", 2), ("A_WIDE", True), ("B_WIDE", True)} <= set(step.shader.constants)
    assert found.scratch_bytes == plan(product(16384, 16384, 16384), LEAST).scratch_bytes == 0


def test_few_tiles_share_out_their_sum_unless_rows_must_be_invariant():
    problem = product(128, 100_000, 128)
    assert plan(problem, LARGE).steps[0].grid[2] > 32
    invariant = plan(replace(problem, batch_invariant=True), LARGE)
    assert [step.grid[2] for step in invariant.steps] == [1]


def test_a_new_size_rarely_needs_a_new_shader():
    assert shaders(product(1000, 1024, 1024)) == shaders(product(1024, 1024, 1024))
    assert len(set().union(*(shaders(product(m, 2048, 2048)) for m in range(500, 9000, 97)))) <= 3


def assert_within_limits(found, adapter, array_bytes):
    for step in found.steps:
        assert 0 < min(step.grid) <= max(step.grid) <= adapter.grid_side
        written, *read = step.windows
        assert written.slot not in [window.slot for window in read]
        for slot, start, size in step.windows:
            room = found.scratch_bytes if slot == Slot.SCRATCH else array_bytes[slot]
            assert start >= 0 and start % 256 == 0
            assert 0 < size <= adapter.binding_bytes and start + size < room + 16


@settings(max_examples=100)
@given(
    sizes=st.tuples(SIZES, SIZES, SIZES),
    batch=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from(["float32", "float16", "int32"]),
    flags=st.tuples(st.booleans(), st.booleans()),
    adapter=st.sampled_from([LEAST, LARGE, replace(LEAST, grid_side=100, loop_turns=100)]),
)
def test_products_keep_to_the_limits(sizes, batch, dtype, flags, adapter):
    (m, k, n), (transposed, adds) = sizes, flags
    found = plan(product(m, k, n, dtype, batch, transposed, adds=adds), adapter)
    size = math.prod(batch) * np.dtype(dtype).itemsize
    array_bytes = {Slot.A: m * k * size, Slot.B: k * n * size, Slot.OUT: m * n * size}
    assert_within_limits(found, adapter, array_bytes)
    assert found.scratch_bytes <= max(32 << 20, 4 * math.prod(batch) * m * n)


def test_tiny_squares_in_place_keep_to_the_limits():
    found = plan(transposition(10**7, 3, 3, in_place=True), LEAST)
    assert_within_limits(found, LEAST, {Slot.OUT: 36 * 10**7})
    assert 0 < found.scratch_bytes <= inplace.SMALL_BYTES


@given(m=SIZES, n=SIZES, dtype=st.sampled_from(["i1", "f4", "c16"]), in_place=st.booleans())
def test_transposes_keep_to_the_limits(m, n, dtype, in_place):
    found = plan(transposition(m, n, dtype=dtype, in_place=in_place), LEAST)
    size = m * n * np.dtype(dtype).itemsize
    assert_within_limits(found, LEAST, {Slot.A: size, Slot.OUT: size})
    assert found.scratch_bytes <= (max(inplace.SMALL_BYTES, size / 20) if in_place else 0)


@pytest.mark.parametrize(
    "problem",
    [
        product(12347, 174_000, 1),
        product(225, 4, 1, batch=(65536,)),
        product(1, 3 * 10**9, 1),
        transposition(1_048_561, 4),
        transposition(70_000, 70_000, dtype="int8"),
    ],
)
def test_work_beyond_32_bits_and_one_grid_is_split(problem):
    found = plan(problem, LARGE)
    sizes = dict.fromkeys((Slot.A, Slot.B), problem.input_bytes) | {Slot.OUT: problem.result_bytes}
    assert_within_limits(found, LARGE, sizes)
    read = [window.size for step in found.steps for window in step.windows[1:]]
    assert sum(read) >= problem.input_bytes


def test_a_broadcast_sum_beyond_32_bits_is_split():
    problem = product(1, 1 << 32, 1)
    a, b = (replace(x, row=0, column=0) for x in (problem.a, problem.b))
    steps = plan(replace(problem, a=a, b=b), LARGE).steps
    assert [step.shader.parts[-1] for step in steps] == ["product_dot"] * 4 + ["combine"]


@settings(max_examples=60)
@given(m=st.integers(2, 150), n=st.integers(2, 150), size=st.sampled_from([1, 4, 16]))
def test_panels_as_moves_transpose_a_rectangle(monkeypatch, m, n, size):
    monkeypatch.setattr(inplace, "SMALL_BYTES", 16 * size)
    steps, scratch_size = inplace.schedule(1, m, n, size)
    data, scratch = np.arange(m * n), np.full(scratch_size, -1)

    def view(block, shape):
        memory, strides = scratch if block.in_scratch else data, [8 * s for s in block.strides]
        return np.ndarray(shape, memory.dtype, memory, 8 * block.start, strides)

    for shape, source, target in panels.as_moves(steps):
        assert source.in_scratch != target.in_scratch
        view(target, shape)[...] = view(source, shape)
    np.testing.assert_array_equal(data.reshape(n, m), np.arange(m * n).reshape(m, n).T)
