"""Subnormal numbers on an adapter that takes them for zero, as GPUs do and lavapipe does not."""

import numpy as np
import pytest
from conftest import fixture_over
from contract import assert_product, normal
from numpy.testing import assert_array_equal

from tilemul.backends.webgpu import source

any_route = fixture_over([("webgpu", kernel) for kernel in ("shared", "shuffle", "dot")])
FLUSHING = """
fn flushed(x: f32) -> f32 { return select(x, 0, is_subnormal(bitcast<u32>(x))); }
fn flushing_fma(x: f32, y: f32, sum: f32) -> f32 {
    return flushed(fma(flushed(x), flushed(y), flushed(sum)));
}
"""


@pytest.fixture(params=[{}, {"loop_turns": 4}], ids=["whole", "resumed"])
def route(request, any_route, pretend, monkeypatch):
    def part_text(part, text=source.part_text):
        found = text(part)
        return found.replace("fma(", "flushing_fma(") + FLUSHING if part == "subnormals" else found

    monkeypatch.setattr(source, "part_text", part_text)
    pretend(flushes=True, **request.param)
    return any_route


def subnormals(rng, *shape):
    return (rng.integers(-(2**24), 2**24, shape) * 2.0**-149).astype(np.float32)


@pytest.mark.parametrize("sizes", [(5, 7, 9), (70, 90, 66), (2, 900, 3)])
def test_they_are_selected_exactly(route, rng, sizes):
    m, k, n = sizes
    a, chosen = subnormals(rng, m, k), rng.integers(k, size=n)
    b = np.eye(k, dtype=np.float32)[:, chosen]
    assert_array_equal(route.matmul(a, b), a[:, chosen])
    assert_array_equal(route.matmul(b.T.copy(), a.T.copy()), a.T[chosen])


@pytest.mark.parametrize("scale", [3, 2**60, 2**124])
def test_their_products_count(route, rng, scale):
    a, b = subnormals(rng, 2, 9, 14), normal(rng, 14, 11) * np.float32(scale)
    a[0, :4, 3] = 2.0**-100
    assert_product(route.matmul(a, b), a, b)


def test_one_times_inf_is_inf_and_nan_stays(route):
    a = np.array([[1e-42, 1], [np.nan, 1], [1e-42, -1e30]], np.float32)
    b = np.array([[np.inf, 2], [1, 1]], np.float32)
    expected = np.array([[np.inf, 1], [np.nan, np.nan], [np.inf, -1e30]], np.float32)
    assert_array_equal(route.matmul(a, b), expected)
