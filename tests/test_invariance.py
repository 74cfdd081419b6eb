"""With batch_invariant, a row's bits do not depend on the other rows."""

import numpy as np
import pytest
from contract import assert_product
from numpy.testing import assert_array_equal
from test_types import sample

import tilemul as tm


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_a_row_alone_and_among_others(device_place, rng, dtype):
    def product(a, b):
        return device_place.get(tm.matmul(*map(device_place.put, (a, b)), batch_invariant=True))

    k = 150 if device_place.interpreted else 5000
    a, b = (
        sample(rng, dtype, 70 if device_place.interpreted else 3000, k),
        sample(rng, dtype, k, 21),
    )
    whole = product(a, b)
    assert_product(whole[:70], a[:70], b)
    for rows in (3, slice(3, 4), slice(5, 22)):
        assert_array_equal(product(a[rows], b), whole[rows])
    assert_array_equal(product(a[:4, None], np.stack([b] * 4))[:, 0], whole[:4])


def test_what_cannot_promise_it_raises(device_place):
    a = np.ones((3, 3), np.float32)
    with pytest.raises(ValueError, match="cannot promise batch_invariant"):
        tm.matmul(a, a, batch_invariant=True, backend="cpu")
    with pytest.raises(TypeError, match=r"'split' cannot do .* batch-invariant"):
        tm.matmul(*map(device_place.put, (a, a)), batch_invariant=True, kernel="split")


def test_integers_always_are(rng):
    a = sample(rng, "int32", 9, 9)
    assert_array_equal(tm.matmul(a, a, batch_invariant=True, backend="cpu"), a @ a)
