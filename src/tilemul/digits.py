"""How integers split into limbs whose products are exact, and which pairs to multiply."""

from functools import cache
from typing import NamedTuple

from .layout import ceil_div


class Limbs(NamedTuple):
    """A value is the sum of limb i times 2^(i width). Only the last limb has a sign."""

    number: int
    width: int


class Scheme(NamedTuple):
    a: Limbs
    b: Limbs
    pairs: tuple[tuple[int, int, int], ...]  # shift, limb of a, limb of b; the largest shift first


def magnitude_bits(low: int, high: int) -> int:
    """The least n, from 1 up, for which all of low..high lie in [-2^n, 2^n)."""
    return max((~low).bit_length() if low < 0 else 0, max(high, 0).bit_length(), 1)


def signed_bytes(low: int, high: int) -> int:
    """How many digits from -128 to 127, in base 256, it takes to write all of low..high."""
    count, ones = 1, 1
    while low < -128 * ones or high > 127 * ones:
        count, ones = count + 1, ones << 8 | 1
    return count


@cache
def scheme(a_bits: int, b_bits: int, room: int, kept_bits: int | None) -> Scheme:
    """The fewest products in which two limbs' widths add up to `room` bits at most.

    A result that wraps keeps only `kept_bits`, and needs no pair that is shifted past them.
    """
    found = []
    for width in range(1, min(a_bits, room - 1) + 1):
        widths = (a_bits, width), (b_bits, min(b_bits, room - width))
        a, b = (Limbs(ceil_div(n, w), w) for n, w in widths)
        pairs = [
            (i * a.width + j * b.width, i, j) for i in range(a.number) for j in range(b.number)
        ]
        kept = (pair for pair in pairs if kept_bits is None or pair[0] < kept_bits)
        found.append(Scheme(a, b, tuple(sorted(kept, reverse=True))))
    return min(found, key=lambda x: (len(x.pairs), x.a.number + x.b.number))
