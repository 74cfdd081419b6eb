"""Exact integer products of blocks: through floating-point BLAS, or in NumPy's own loops."""

from collections.abc import Iterator

import numpy as np

from ... import digits
from ...layout import DType
from ...scale.blocks import lies_across
from ...scale.results import add_modular

_FLOAT32_BITS, _FLOAT64_BITS = 24, 53
_LONG_RUN = 32  # elements from which einsum's vector loops beat matmul's scalar one
_SHORT_RUN = 12  # and under which they lose to it, even where that steps across memory
_CALL_TERMS = 50_000  # that a loop sums while the NumPy calls for a pair of limbs are only starting
_ONE_LIMB_EACH = digits.Scheme(digits.Limbs(1, 1), digits.Limbs(1, 1), ((0, 0, 0),))


def gains_from_blas(
    m: int, k: int, n: int, dtype: DType, scheme: digits.Scheme = _ONE_LIMB_EACH
) -> bool:
    """Whether a product has enough arithmetic to pay for converting its limbs and their sums."""
    converted = scheme.a.number * m * k + scheme.b.number * k * n + len(scheme.pairs) * m * n
    terms_for_each = 6 if _has_vector_loop(k, n, dtype) else 2
    return m * k * n > terms_for_each * converted + len(scheme.pairs) * _CALL_TERMS


def _has_vector_loop(k: int, n: int, dtype: DType) -> bool:
    return max(k, n) >= _LONG_RUN and dtype.kind != "b"


def by_loops(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """einsum runs along whichever axis lies along memory, so a long one is put there."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if not _has_vector_loop(k, n, a.dtype) or max(a.size * n, b.size * m) < 4096:
        return np.matmul(a, b)
    if k < _LONG_RUN or (n >= _LONG_RUN and lies_across(b.mT)):
        b = np.ascontiguousarray(b)
    elif min(m, n) > 1:
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b.mT).mT
    elif m * n < _SHORT_RUN and (lies_across(a) or lies_across(b.mT)):
        return np.matmul(a, b)
    return np.einsum("...ik,...kj->...ij", a, b)


def wrapping(a: np.ndarray, b: np.ndarray, scheme: digits.Scheme) -> np.ndarray:
    """a @ b as int64, right in the lowest bits that `scheme` keeps."""
    total = None
    for shift, partial in _partial_products(a, b, scheme):
        if shift:
            partial <<= shift
        total = partial if total is None else np.add(total, partial, out=total)
    assert total is not None
    return total


def modular(a: np.ndarray, b: np.ndarray, modulus: int) -> np.ndarray:
    """a @ b as uint64 in [0, modulus), by Horner's rule over the shifts."""
    a, b = _reduced(a, modulus), _reduced(b, modulus)
    total, at = None, 0
    for shift, partial in _partial_products(a, b, scheme_for(a, b, None)):
        partial = (partial % modulus).view(np.uint64)
        if total is not None:
            partial = add_modular(_shifted(total, at - shift, modulus), partial, modulus)
        total, at = partial, shift
    assert total is not None
    return total


def _shifted(x: np.ndarray, bits: int, modulus: int) -> np.ndarray:
    """x 2^bits mod modulus. A float gives the nearest quotient, so the rest fits in an int64."""
    for done in range(0, bits, 32):
        step = min(bits - done, 32)
        quotient = np.rint(x * (2.0**step / modulus)).astype(np.uint64)
        rest = (x << np.uint64(step)) - quotient * np.uint64(modulus)
        x = np.minimum(rest, rest + np.uint64(modulus))  # a negative one has wrapped
    return x


def _reduced(x: np.ndarray, modulus: int) -> np.ndarray:
    if _bits(x) <= modulus.bit_length():
        return x
    return x % x.dtype.type(modulus)


def _bits(x: np.ndarray) -> int:
    return digits.magnitude_bits(int(x.min()), int(x.max()))


def scheme_for(a: np.ndarray, b: np.ndarray, kept_bits: int | None) -> digits.Scheme:
    return digits.scheme(_bits(a), _bits(b), _FLOAT64_BITS - _carry_bits(a), kept_bits)


def _carry_bits(a: np.ndarray) -> int:
    """How many bits a sum along its rows can add."""
    return (a.shape[-1] - 1).bit_length()


def _partial_products(
    a: np.ndarray, b: np.ndarray, scheme: digits.Scheme
) -> Iterator[tuple[int, np.ndarray]]:
    """Each pair of limbs' shift and exact product."""
    fits_float32 = scheme.a.width + scheme.b.width + _carry_bits(a) <= _FLOAT32_BITS
    dtype = np.float32 if fits_float32 else np.float64
    a_limbs, b_limbs = _limbs(a, scheme.a, dtype), _limbs(b, scheme.b, dtype)
    for shift, i, j in scheme.pairs:
        yield shift, np.matmul(a_limbs[i], b_limbs[j]).astype(np.int64)


def _limbs(x: np.ndarray, limbs: digits.Limbs, dtype: type) -> list[np.ndarray]:
    found = []
    for _ in range(limbs.number - 1):
        found.append((x & x.dtype.type((1 << limbs.width) - 1)).astype(dtype))
        x = x >> limbs.width
    return [*found, x.astype(dtype)]
