"""Transposes are exact for every element size, shape and layout, in and out of place."""

import numpy as np
import pytest
from conftest import Route, routes
from hypothesis import given, settings
from hypothesis import strategies as st
from places import LAYOUTS, Laid

import tilemul as tm
from tilemul import inplace

BY_SIZE = ["int8", "float16", "float32", "complex64", "complex128"]

cpu_route = routes()


def any_bits(rng, dtype, *shape):
    dtype = np.dtype(dtype)
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


def check(route, a, source="dense", target="dense", conj=False):
    expected = (a.conj() if conj else a).swapaxes(-1, -2)
    given, out = Laid(route.place, a, source), Laid(route.place, np.zeros_like(expected), target)
    try:
        result = tm.transpose(given.array, out=out.array, conj=conj, **route.options)
    except TypeError:
        assert route.kernel in ("realign", "gather")  # each takes only what it is for
        assert not out.read().any()
        return
    assert result is out.array
    assert_same_bits(out.read(), expected)


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize(
    "shape", [(144, 160), (67, 301), (2, 257, 35), (2100, 3), (3, 2100), (701, 3, 3)]
)
def test_every_element_size(transpose_route, rng, dtype, shape):
    check(transpose_route, any_bits(rng, dtype, *shape), conj=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("shape", [(2, 70, 19), (2, 1100, 4)])
def test_layouts(transpose_route, rng, layout, dtype, shape):
    a = any_bits(rng, dtype, *shape)
    check(transpose_route, a, layout, "padded")
    check(transpose_route, a, "offset", layout)


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 300), st.integers(1, 70)),
    wide=st.booleans(),
    dtype=st.sampled_from(["int8", "float16", "float64"]),
    layouts=st.tuples(*[st.sampled_from(["dense", "offset"])] * 2),
)
def test_any_shape(transpose_route, rng, shape, wide, dtype, layouts):
    a = any_bits(rng, dtype, *shape)
    check(transpose_route, a.swapaxes(-1, -2) if wide else a, *layouts)


@given(
    short=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    long_axis=st.integers(0, 2),
    extra=st.sampled_from([0, 1, 4]),
    dtype=st.sampled_from(BY_SIZE),
)
def test_one_long_axis(device_place, rng, monkeypatch, short, long_axis, extra, dtype):
    monkeypatch.setattr("tilemul.backends.cuda.kernels.transpose_gather.WORTH_A_VARIANT", 0)
    shape = [*short] if long_axis == 0 else [2, short[0]]
    shape.insert(
        long_axis, 40_000 // (shape[0] * shape[1] * np.dtype(dtype).itemsize) // 16 * 16 + extra
    )
    check(Route(device_place, "gather"), any_bits(rng, dtype, *shape))


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 4, 5), (1, 9), (0, 3), (4, 3, 0)])
def test_the_result_is_dense_and_of_the_callers_kind(place, rng, shape):
    a = any_bits(rng, "int16", *shape)
    given = place.put(a)
    result = tm.transpose(given, backend=place.backend)
    assert type(result) is type(given)
    assert place.get(result).flags.c_contiguous
    assert_same_bits(place.get(result), a.swapaxes(-1, -2))


def test_axes_in_any_order_and_broadcast(place, rng):
    flat = any_bits(rng, "float32", 40 * 5 * 33)
    geometry = ((40, 2, 5, 33), (1, 0, 40 * 33, 40))
    result = tm.transpose(place.view(place.put(flat), *geometry), backend=place.backend)
    expected = np.lib.stride_tricks.as_strided(flat, geometry[0], [4 * s for s in geometry[1]])
    assert_same_bits(place.get(result), expected.swapaxes(-1, -2))


def test_out_may_overlap(place, rng):
    flat = any_bits(rng, "complex64", 70 * 90 + 5)
    buffer = place.put(flat)
    a, out = place.view(buffer, (70, 90), (90, 1)), place.view(buffer, (90, 70), (70, 1), 5)
    tm.transpose(a, out=out, conj=True, backend=place.backend)
    assert_same_bits(place.get(buffer)[5:].reshape(90, 70), flat[:-5].reshape(70, 90).T.conj())


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_worked_example(named_route, dtype):
    place, a = named_route.place, np.arange(64, dtype=dtype).reshape(8, 8)
    expected = [list(range(row, 64, 8)) for row in range(8)]
    assert place.get(tm.transpose(place.put(a), **named_route.options)).tolist() == expected
    assert place.get(tm.transpose_inplace(place.put(a), **named_route.options)).tolist() == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_named_kernels_at_ragged_edges(named_route, rng, layout):
    check(named_route, any_bits(rng, "int32", 2, 31, 65), layout, layout)
    a = any_bits(rng, "float32", 2, 97, 97)
    square = Laid(named_route.place, a, layout)
    assert tm.transpose_inplace(square.array, **named_route.options) is square.array
    assert_same_bits(square.read(), a.swapaxes(-1, -2))


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("n", [1, 128, 200, 530])
def test_squares_in_place(place, rng, dtype, n):
    if place.interpreted and n > 200:
        pytest.skip("too slow in the interpreter")
    a = any_bits(rng, dtype, 2, n, n)
    square = Laid(place, a, "padded")
    tm.transpose_inplace(square.array, backend=place.backend)
    assert_same_bits(square.read(), a.swapaxes(-1, -2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("n", [3, 131])
def test_unaligned_squares_in_place(device_place, rng, dtype, n):
    a = any_bits(rng, dtype, 2, n, n)
    square = Laid(device_place, a, "offset")
    tm.transpose_inplace(square.array, kernel="realign")
    assert_same_bits(square.read(), a.swapaxes(-1, -2))


@settings(max_examples=100)
@given(
    n=st.integers(1, 16),
    dtype=st.sampled_from(BY_SIZE),
    layout=st.sampled_from(LAYOUTS[:-1]),
    is_large=st.booleans(),
)
def test_many_tiny_squares_in_place(device_place, rng, monkeypatch, n, dtype, layout, is_large):
    least = "tilemul.backends.cuda.kernels.transpose_gather.WORTH_A_VARIANT"
    monkeypatch.setattr(least, 0 if is_large else 1 << 20)
    a = any_bits(rng, dtype, 40_000 // (n * n * np.dtype(dtype).itemsize) + 1, n, n)
    square = Laid(device_place, a, layout)
    tm.transpose_inplace(square.array, kernel="gather")
    assert_same_bits(square.read(), a.swapaxes(-1, -2))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((211, 42), "float32"),
        ((42, 211), "float32"),
        ((2, 3, 2003), "int8"),
        ((1500, 6), "float16"),
        ((89, 46), "complex128"),
        ((45, 5, 7), "float64"),
        ((5, 1), "int8"),
    ],
)
def test_rectangles_in_place(place, rng, monkeypatch, shape, dtype):
    monkeypatch.setattr(inplace, "SMALL_BYTES", 1000)  # so that these go in panels
    a = any_bits(rng, dtype, *shape)
    buffer = place.put(np.concatenate([a.ravel(), np.ones(9, dtype)]))
    strides = [stride // a.itemsize for stride in a.copy().strides]
    result = tm.transpose_inplace(place.view(buffer, shape, strides), backend=place.backend)
    assert_same_bits(place.get(result), a.swapaxes(-1, -2))
    assert place.get(buffer).tobytes() == a.swapaxes(-1, -2).tobytes() + np.ones(9, dtype).tobytes()


@given(
    m=st.integers(2, 10**7),
    n=st.integers(2, 10**5) | st.sampled_from([30030, 510510]),
    matrices=st.sampled_from([1, 3, 30]),
    size=st.sampled_from([1, 4, 16]),
)
def test_scratch_in_place_is_small(m, n, matrices, size):
    _, scratch = inplace.schedule(matrices, m, n, size)
    assert scratch < 0.05 * matrices * m * n or scratch * size <= inplace.SMALL_BYTES


def test_a_column_major_rectangle_needs_no_move(place, rng):
    a = any_bits(rng, "float32", 5, 7)
    result = tm.transpose_inplace(Laid(place, a, "transposed").array, backend=place.backend)
    assert_same_bits(place.get(result), a.T)


@pytest.mark.parametrize("shape", [(2100, 1501), (3, 1_000_001), (70_000, 5, 7)])
def test_large_on_the_cpu(rng, shape):
    a = any_bits(rng, "float64", *shape)
    expected = a.swapaxes(-1, -2).copy()
    assert_same_bits(tm.transpose(a), expected)
    assert_same_bits(tm.transpose_inplace(a), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(300, 401), (200, 256), (700, 512), (3, 40_000), (300_000, 1)])
def test_the_cpu_whole_staged_and_by_columns(cpu_route, rng, layout, shape):
    check(cpu_route, any_bits(rng, "float32", *shape), layout, "padded")


@pytest.mark.parametrize("dtype", [">i4", "M8[s]", "V3", "f4,f4,f4", "bool"])
def test_the_cpu_moves_any_plain_type(dtype):
    a = np.arange(6 * np.dtype(dtype).itemsize, dtype=np.uint8).view(dtype).reshape(2, 3)
    np.testing.assert_array_equal(tm.transpose(a), a.T)
    np.testing.assert_array_equal(tm.transpose_inplace(a.copy()), a.T)


def test_refusals_change_nothing(place):
    a = Laid(place, np.arange(6, dtype=np.float32).reshape(2, 3), "padded")
    options = {"backend": place.backend}
    with pytest.raises(ValueError, match="must be dense"):
        tm.transpose_inplace(a.array, **options)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but its array has \(2, 3\)"):
        tm.transpose(a.array, out=a.array, **options)
    with pytest.raises(TypeError, match="float64 into an array of float32"):
        tm.transpose(place.put(np.ones((3, 2))), out=a.array, **options)
    with pytest.raises(ValueError, match="two dimensions"):
        tm.transpose(place.put(np.ones(3)), **options)
    assert a.read().tolist() == [[0, 1, 2], [3, 4, 5]]
