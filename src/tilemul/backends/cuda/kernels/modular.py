"""Arithmetic modulo any number under 2^63, with no division.

A residue is kept between -modulus/2 and modulus/2. So a small negative value stays small, and a sum
of limb products can be added to a residue without overflow.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....problem import Product
from ..launch import Int64

_SHIFTS = (0, 8, 32)
AS_IT_IS, BY_A_BYTE, BY_A_WORD = map(tl.constexpr, range(len(_SHIFTS)))


class Modulus(NamedTuple):
    value: Any
    factors: Any  # for each shift, 2^shift modulo the value
    quotients: Any  # and that factor times 2^64, over the value


def modulus_of(p: Product) -> Modulus | tl.constexpr:
    if p.modulus is None:
        return tl.constexpr(None)
    factors = [pow(2, shift, p.modulus) for shift in _SHIFTS]
    quotients = [(factor << 64) // p.modulus for factor in factors]
    return Modulus(Int64(p.modulus), tuple(map(Int64, factors)), tuple(map(Int64, quotients)))


@triton.jit
def residue(x: tl.tensor, modulus: Modulus, SHIFT: tl.constexpr) -> tl.tensor:
    """Of any integer, shifted left. By Shoup's method, the quotient falls short by 1 at most."""
    size, value = magnitude(x), modulus.value.to(tl.uint64)
    quotient = tl.umulhi(size, modulus.quotients[SHIFT].to(tl.uint64))
    rest = size * modulus.factors[SHIFT].to(tl.uint64) - quotient * value
    rest = tl.minimum(rest, rest - value).to(tl.int64)  # under the modulus, the second wraps
    rest = tl.where(rest > modulus.value >> 1, rest - modulus.value, rest)
    return tl.where(x < 0, -rest, rest)


@triton.jit
def magnitude(x: tl.tensor) -> tl.tensor:
    wide = x.to(tl.int64)
    return tl.where(x < 0, -wide, wide).to(tl.uint64)


@triton.jit
def product_of_sizes(x: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The low and high 64 bits of |x y|."""
    x, y = magnitude(x), magnitude(y)
    return x * y, tl.umulhi(x, y)


@triton.jit
def reduced(x: tl.tensor, modulus: Modulus) -> tl.tensor:
    """From 0 to the modulus, as results are. With no modulus, x itself."""
    if modulus is not None:
        x = residue(x, modulus, AS_IT_IS)
        x = tl.where(x < 0, x + modulus.value, x)
    return x
