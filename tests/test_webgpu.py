"""The WebGPU shaders: their types, their shapes, and work that is cut to fit an adapter."""

import numpy as np
import pytest
from conftest import Route, enter, fixture_over
from contract import assert_product, normal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid
from test_skinny import check, keeps_the_contract
from test_transpose import any_bits, assert_same_bits
from test_transpose import check as check_transpose
from test_types import sample

import tilemul as tm
from tilemul import inplace
from tilemul.backends.webgpu import products
from tilemul.backends.webgpu.adapter import DISCRETE

route = fixture_over([("webgpu", kernel) for kernel in ("shared", "shuffle", "dot")])
mover = fixture_over([("webgpu", kernel) for kernel in ("shared", "shuffle", "gather")])
shuffle = fixture_over([("webgpu", "shuffle")])
auto = fixture_over([("webgpu", None)])


def steps_of(route, a, b, **options):
    return tm.explain(route.place.put(a), route.place.put(b), **route.options, **options).steps


@pytest.mark.parametrize("dtype", ["float16", "int32", "uint32"])
@pytest.mark.parametrize("layout", ["padded", "offset"])
def test_types_with_factors(route, rng, dtype, layout):
    check(route, rng, (2, 35, 41, 19), dtype, (layout,) * 3, (3, -2))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [("float16", "float32", "float32"), ("f2", "f2", "f4"), ("f4", "f4", "f2")],
)
def test_mixed_float_types(auto, rng, left, right, result):
    a, b = sample(rng, left, 5, 37), sample(rng, right, 37, 6)
    c = auto.matmul(a, b, dtype=result)
    assert c.dtype == result
    assert_product(c, a, b)


def test_float16_sums_in_float32_across_segments(route):
    a = np.ones((2, 14336), np.float16)
    a[:, 7168:], a[:, 0] = -1, 2
    assert (route.matmul(a, np.ones((14336, 2), np.float16)) == 1).all()


def test_every_float16_is_read_and_rounded_as_numpy_does(auto, rng):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:, None]
    assert_array_equal(auto.matmul(halves, np.ones((1, 1), np.float32)), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65520, np.inf, -np.inf])])
    near = [np.nextafter(ties, np.float32(to)) for to in (-np.inf, np.inf)]
    anything = any_bits(rng, "float32", 20_000)
    values = np.concatenate([finite, ties, *near, anything])[:, None]
    with np.errstate(all="ignore"):
        expected = values.astype(np.float16)
    assert_array_equal(auto.matmul(values, np.ones((1, 1), np.float32), dtype="f2"), expected)


def test_worked_int32_example(route):
    a = np.arange(1, 17, dtype=np.int32).reshape(4, 4)
    assert route.matmul(a, a)[::3].tolist() == [[90, 100, 110, 120], [426, 484, 542, 600]]


@pytest.mark.parametrize(
    ("layout", "sizes", "facts"),
    [
        ("padded", (1, 129, 33, 255), {}),
        ("transposed", (2, 132, 20, 124), {}),
        ("reversed", (1, 127, 49, 130), {"loop_turns": 2}),
    ],
)
def test_the_large_tile(pretend, monkeypatch, rng, layout, sizes, facts):
    monkeypatch.setattr(products, "_TILE_SHARES", {128: 1.0})
    pretend(**facts)
    tiled = Route(enter("webgpu", monkeypatch), "shared")
    check(tiled, rng, sizes, layouts=(layout, layout, "offset"))


@given(sizes=st.tuples(st.integers(1, 40), st.integers(1, 40), *[st.integers(1, 16)] * 2))
def test_any_tiny_shape(shuffle, pretend, monkeypatch, rng, sizes):
    monkeypatch.setattr(products, "_DOT_SHARE", 1e-9)
    pretend()
    batch, m, k, n = sizes
    a, b = normal(rng, batch, m, k), normal(rng, batch, k, n)
    if m > 1:  # else the batch may be stacked into the result's columns
        assert steps_of(shuffle, a, b)[0].shader.parts[-1] == "product_tiny"
    check(shuffle, rng, sizes, layouts=("offset",) * 3, factors=(-2, 3))


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_tiny_types(shuffle, rng, dtype):
    check(shuffle, rng, (21, 9, 15, 13), dtype, ("transposed", "reversed", "offset"))


@pytest.mark.parametrize("sizes", [(100, 4, 4), (100, 7, 8), (100, 13, 16), (7, 700, 40)])
def test_shuffles_keep_the_contract(shuffle, rng, sizes):
    keeps_the_contract(shuffle, rng, *sizes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(1, 300, 1101, 1), (2, 1, 300, 530), (1, 37, 1, 530)])
def test_gemv_and_ger_shapes(shuffle, rng, sizes, layout):
    check(shuffle, rng, sizes, layouts=(layout,) * 3, factors=(-2, 3))


@pytest.mark.parametrize("k", [5, 16, 130, 300, 600, 1100, 5000, 70_000])
def test_teams_of_every_size_give_the_same_bits_without_subgroups(shuffle, pretend, rng, k):
    pretend(speed=DISCRETE)
    a, x = normal(rng, 9, k), normal(rng, k, 1)
    with_subgroups = shuffle.matmul(a, x)
    assert_product(with_subgroups, a, x)
    pretend(speed=DISCRETE, has_subgroups=False)
    assert_same_bits(Route(shuffle.place, None).matmul(a, x), with_subgroups)


def test_more_batch_axes_than_a_shader_walks(route, rng):
    a, b = normal(rng, 2, 1, 3, 1, 2, 1, 3, 5), normal(rng, 2, 1, 2, 1, 3, 5, 2)
    assert len(steps_of(route, a, b)) > 1
    assert_product(route.matmul(a, b), a, b)


def test_a_sum_longer_than_the_real_loop_limit(auto):
    k = 16 * 66_000
    a, b = np.ones((1, k), np.float32), np.ones((k, 1), np.float32)
    a[0, -1] = 7
    assert auto.matmul(a, b, batch_invariant=True) == k + 6


def test_a_matrix_larger_than_a_real_binding(auto, rng):
    rows = 1 + (128 << 20) // (4 * 4096)
    buffer = tm.Matrix(np.zeros((rows, 4096), np.float32), backend="webgpu")
    a, b = normal(rng, 5, rows), normal(rng, rows, 3)
    buffer[:, 4093:] = b
    assert_product((tm.Matrix(a, backend="webgpu") @ buffer[:, 4093:]).numpy(), a, b)


LIMITS = [
    {"binding_bytes": 4096},
    {"grid_side": 2},
    {"loop_turns": 1},
    {"dispatch_flops": 50_000},
    {"binding_bytes": 1 << 16, "loop_turns": 2, "speed": DISCRETE},
]


@pytest.mark.parametrize("facts", LIMITS, ids=lambda facts: "-".join(facts))
@pytest.mark.parametrize(("dtype", "factors"), [("float32", (1, 0)), ("float16", (2, -1))])
def test_products_are_cut_to_fit(route, pretend, rng, facts, dtype, factors):
    pretend(**facts)
    sizes = (1, 3, 20_000, 2) if "speed" in facts else (3, 70, 90, 45)
    batch, m, k, n = sizes
    a, b = np.ones((batch, m, k), dtype), np.ones((batch, k, n), dtype)
    assert len(steps_of(route, a, b)) > 1
    check(route, rng, sizes, dtype, ("offset", "reversed", "stepped"), factors)


@given(
    sizes=st.tuples(st.integers(1, 3), *[st.integers(1, 50)] * 3),
    layouts=st.tuples(*[st.sampled_from(["offset", "stepped", "reversed"])] * 3),
    binding=st.sampled_from([1024, 4096]),
)
def test_any_product_in_small_bindings(route, pretend, rng, sizes, layouts, binding):
    pretend(binding_bytes=binding, grid_side=3)
    check(route, rng, sizes, "int32", layouts)


def test_rows_are_invariant_in_any_batch_layout_and_cut(auto, pretend, rng):
    place, a, b = auto.place, normal(rng, 150, 1100), normal(rng, 1100, 9)
    whole = auto.matmul(a, b, batch_invariant=True)
    assert_product(whole, a, b)
    for facts in ({"speed": DISCRETE}, {"binding_bytes": 1 << 14}):
        pretend(**facts)
        for rows in (a[:1], a[:7], a[:12].reshape(3, 4, -1)):
            found = auto.matmul(rows, b, batch_invariant=True).reshape(-1, 9)
            assert_same_bits(found, whole[: len(found)])
        left, out = Laid(place, a[:40], "transposed"), Laid(place, whole[:40] * 0, "transposed")
        tm.matmul(left.array, place.put(b), out=out.array, batch_invariant=True)
        assert_same_bits(out.read(), whole[:40])
    with pytest.raises(ValueError, match="'dot' cannot promise batch_invariant"):
        Route(place, "dot").matmul(a, b, batch_invariant=True)


@pytest.mark.parametrize("facts", [{"binding_bytes": 2048}, {"grid_side": 2}], ids=str)
@pytest.mark.parametrize("layout", ["padded", "reversed"])
def test_transposes_are_cut_to_fit(mover, pretend, monkeypatch, rng, facts, layout):
    pretend(**facts)
    for dtype in ("float32", "float16", "int8")[: 1 if mover.kernel == "shuffle" else 3]:
        check_transpose(mover, any_bits(rng, dtype, 2, 131, 70), layout, layout)
    if mover.kernel != "gather":
        monkeypatch.setattr(inplace, "SMALL_BYTES", 20_000)
        for a in (any_bits(rng, "float32", 2, 131, 131), any_bits(rng, "float32", 50, 9, 9)):
            square = Laid(mover.place, a, layout)
            tm.transpose_inplace(square.array, **mover.options)
            assert_same_bits(square.read(), a.swapaxes(-1, -2))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_tiny_squares_in_place_go_in_groups(auto, pretend, monkeypatch, rng, layout, dtype):
    pretend()
    monkeypatch.setattr(inplace, "SMALL_BYTES", 100_000)
    monkeypatch.setattr("tilemul.backends.webgpu.moves.DISPATCH_SECONDS", 0)
    a = any_bits(rng, dtype, 3, 5001, 3, 3)
    square = Laid(auto.place, a, layout)
    tm.transpose_inplace(square.array, backend="webgpu")
    assert_same_bits(square.read(), a.swapaxes(-1, -2))


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 140), st.integers(1, 140)),
    dtype=st.sampled_from(["int8", "float16"]),
    facts=st.sampled_from([{}, {"workgroup_bytes": 16 << 10}]),
)
def test_narrow_transposes_in_whole_words(auto, pretend, rng, shape, dtype, facts):
    pretend(**facts)
    check_transpose(Route(auto.place, "shared"), any_bits(rng, dtype, *shape), "padded", "padded")


def test_blocks_of_one_matrix_update_each_other(auto, rng):
    values = normal(rng, 50, 50)
    m = tm.Matrix(values, backend="webgpu")
    tm.gemm(m[20:, :20], m[:20, 20:], m[20:, 20:], alpha=-1)
    after = m.numpy()
    assert_product(after[20:, 20:], values[20:, :20], values[:20, 20:], -1, 1, values[20:, 20:])
    after[20:, 20:] = values[20:, 20:]
    assert_array_equal(after, values)
