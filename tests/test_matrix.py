"""Matrix, pad and row_bytes."""

import copy
import gc
import pickle

import numpy as np
import pytest
from contract import assert_product, normal
from numpy.testing import assert_array_equal
from places import skip_without

import tilemul as tm
from tilemul.dtypes import resolve

NINE = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
NINE_SQUARED = [[30, 36, 42], [66, 81, 96], [102, 126, 150]]


@pytest.fixture
def make(place):
    return lambda a, **options: tm.Matrix(place.put(a), backend=place.backend, **options)


@pytest.mark.parametrize(
    ("columns", "dtype", "expected"),
    [
        (1, "float32", 4),
        (3, "float32", 16),
        (5, np.int8, 16),
        (8001, "float32", 32128),
        (0, "f8", 0),
    ],
)
def test_row_bytes(columns, dtype, expected):
    assert tm.row_bytes(columns, dtype) == expected


def test_pad_gives_a_view_of_the_callers_kind(place):
    a = place.put(np.stack([NINE, -NINE]))
    padded = tm.pad(a, row_bytes=32)
    assert type(padded) is type(a)
    assert tm.explain(padded, padded, backend=place.backend).problem.a.row == (
        8 if place.on_device else 3
    )
    assert_array_equal(place.get(padded), place.get(a))
    assert tm.pad(NINE).strides == (16, 4)


def test_the_description(make, place):
    m = make(np.zeros((5, 2, 3), np.float32))
    assert (m.matrices, m.rows, m.columns, m.dtype) == (5, 2, 3, np.float32)
    assert (m.row_bytes, m.matrix_bytes, m.offset, m.backend) == (16, 32, 0, place.backend)
    assert (m[1:, 1:, 2:].offset, m.T.shape, m.T.strides) == (56, (5, 3, 2), (32, 4, 16))


def test_operations_stay_on_the_back_end(make, place, rng):
    a, b = normal(rng, 2, 5, 7), normal(rng, 6, 7)
    c = make(a) @ make(b).T
    assert (type(c), c.backend) == (tm.Matrix, place.backend)
    before = c.numpy()
    assert_product(before, a, b.T)
    assert tm.gemm(make(a), make(b).T, c, beta=2) is c
    assert_product(c.numpy(), a, b.T, 1, 2, before)
    assert_array_equal(tm.transpose(make(a)).numpy(), a.swapaxes(1, 2))
    assert_array_equal(tm.transpose_inplace(make(a, row_bytes=28)).numpy(), a.swapaxes(1, 2))
    assert_array_equal(tm.transpose_inplace(make(b, row_bytes=28).T).numpy(), b)
    assert_array_equal(tm.Matrix(c, backend="cpu").numpy(), c.numpy())


def test_a_matrix_serves_as_a_vector(make, rng):
    a, x, y = normal(rng, 5, 7), normal(rng, 7), normal(rng, 5)
    for shape in ((-1, 1), (1, -1)):
        vectors = make(x.reshape(shape)), make(y.reshape(shape))
        assert_product(tm.ger(*vectors[::-1], make(a)).numpy(), y[:, None], x[None], 1, 1, a)
        assert tm.gemv(make(a), *vectors) is vectors[1]
        assert_product(vectors[1].numpy().ravel(), a, x, 1, 1, y)


def test_a_host_matrix_mixes_with_numpy():
    m = tm.Matrix(NINE)
    assert (NINE @ m).numpy().tolist() == np.asarray(m @ NINE).tolist() == NINE_SQUARED
    assert (m @ NINE[:, 0]).tolist() == [30, 66, 102]


def test_from_buffer_shares_padded_memory(place):
    flat = np.full(12, np.nan, np.float32)
    flat[1:].reshape(-1)[[0, 1, 2, 4, 5, 6, 8, 9, 10]] = NINE.ravel()
    buffer = place.put(flat)
    m = tm.Matrix.from_buffer(buffer, (3, 3), "float32", row_bytes=16, offset=4)
    assert (m @ m).numpy().tolist() == NINE_SQUARED
    m[2, 2] = -1
    assert place.get(buffer)[11] == -1


def test_from_bytes():
    raw = bytearray(np.arange(12, dtype=np.int16).tobytes())
    m = tm.Matrix.from_buffer(raw, (2, 2, 2), np.int16, row_bytes=6, matrix_bytes=12, offset=2)
    assert m.numpy().tolist() == [[[1, 2], [4, 5]], [[7, 8], [10, 11]]]
    m[0, 0, 0] = 9
    assert raw[2] == 9
    with pytest.raises(ValueError, match="read-only"):
        tm.Matrix.from_buffer(bytes(raw), (2, 2), "int16")[0, 0] = 1


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((3, 3), {"row_bytes": 16}, "needs 44 bytes, and the buffer has 36"),
        ((3, 3), {"offset": 4}, "needs 40 bytes"),
        ((3, 3), {"row_bytes": 8}, "row_bytes=8 is too few.* needs 12"),
        ((2, 3), {"row_bytes": 14}, "multiple of float32's 4 bytes"),
        ((2, 3), {"offset": -4}, "from 0 up"),
        ((2, 2, 2), {"matrix_bytes": 12}, "matrix_bytes=12 is too few.* needs 16"),
        ((9,), {}, "rows, columns"),
    ],
)
def test_a_description_that_does_not_fit(place, shape, options, cause):
    with pytest.raises(ValueError, match=cause):
        tm.Matrix.from_buffer(place.put(NINE), shape, "float32", **options)


def test_big_endian_bytes_keep_their_values():
    raw = bytearray(NINE.astype(">f4").tobytes() + b"x")
    m = tm.Matrix.from_buffer(raw, (3, 3), ">f4")
    assert (m @ m).numpy().tolist() == NINE_SQUARED
    m[0, 0] = 2
    assert raw[:4] == b"\x40\0\0\0"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_whole_and_its_own(make, duplicate):
    m = make(NINE)
    other = duplicate(m)
    other[0, 0] = 0
    assert (other.backend, (other @ other)[0, 0], m[0, 0]) == (m.backend, 29, 1)


def test_a_buffer_with_gaps_is_refused():
    with pytest.raises(ValueError, match="no gaps"):
        tm.Matrix.from_buffer(np.zeros(20)[::2], (2, 2), "float64")
    with pytest.raises(TypeError, match="bytes-like"):
        tm.Matrix.from_buffer([1, 2, 3, 4], (2, 2), "int64")


def test_reads_and_writes(make):
    expected = np.arange(40, dtype=np.int32).reshape(2, 4, 5)
    m = make(expected)
    assert m[1, -1, 2] == 37
    assert_array_equal(m[1, 1:3, ::2].numpy(), expected[1, 1:3, ::2])
    assert_array_equal(m[..., 2].numpy(), expected[..., 2:3])
    for index, values in [
        ((0, 0, 0), 99),
        ((0, 1), [5, 4, 3, 2, 1]),
        ((1, slice(None), 4), [7, 8, 9, 10]),
        ((slice(None), slice(2, 4), slice(0, 2)), np.int8([[1, 2], [3, 4]])),
    ]:
        m[index] = expected[index] = values
    m[0, :, 1:], expected[0, :, 1:] = m[0, :, :4], expected[0, :, :4]
    assert_array_equal(m.numpy(), expected)


def test_bounds_and_types_are_checked(make):
    m = make(NINE.astype(np.int8))
    for index in [(3, 0), (0, -4), (0, slice(0, 4)), (0, 0, 0)]:
        with pytest.raises(IndexError, match=r"\(3, 3\)"):
            m[index]
        with pytest.raises(IndexError):
            m[index] = 0
    for values, error in [(0.5, TypeError), (300, ValueError), ([1, 2], ValueError)]:
        with pytest.raises(error):
            m[0] = values
    assert_array_equal(m.numpy(), NINE)


def test_the_printed_form_sets_the_padding_off(make, place):
    assert str(make(NINE[:2], row_bytes=16)).splitlines() == [
        f"Matrix(2 x 3, float32, row_bytes=16, {place.backend})",
        "1.0 2.0 3.0 | 0.0",
        "4.0 5.0 6.0 | 0.0",
    ]


def test_printing_stays_inside_the_buffer_and_short():
    m = tm.Matrix.from_buffer(np.arange(5, dtype=np.int8), (2, 2), "int8", row_bytes=3)
    assert str(m).splitlines()[1:] == ["0 1 | 2", "3 4 |"]
    assert len(str(tm.Matrix(np.ones((500, 501), np.int8))).splitlines()) == 10


def test_dlpack_on_the_host():
    m = tm.Matrix(NINE)
    shared, copied = np.from_dlpack(m.T), np.from_dlpack(m, copy=True)
    m[0, 1] = -2
    del m
    gc.collect()
    assert (shared[1, 0], shared.strides, copied[0, 1]) == (-2, (4, 16), 2)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dlpack_to_pytorch(backend, dtype):
    skip_without("torch", *{backend} - {"cpu"})
    import torch

    m = tm.Matrix(NINE.astype(resolve(dtype)), backend=backend)
    tensor = torch.from_dlpack(m @ m)
    del m
    gc.collect()
    assert (tensor.device.type, tensor.dtype) == (backend, getattr(torch, dtype))
    assert tensor.tolist() == NINE_SQUARED


def test_dlpack_orders_the_consumers_stream(torch_gpu):
    m = tm.Matrix(np.ones((6000, 6000), np.float32), backend="cuda")
    side = torch_gpu.cuda.Stream()
    with torch_gpu.cuda.stream(side):
        assert (torch_gpu.from_dlpack(tm.matmul(m, m, precision="ieee")) == 6000).all()
