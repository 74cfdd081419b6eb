"""How float32 operands are held for the tensor cores: planes of float16 slices, and notes.

A *line* is a row of a or a column of b. Each is scaled by a power of two, so that its largest value
is under 2^15, and a scaled value x becomes `high + low / 2^11`. A packed line holds its slices side
by side in blocks of 64 terms, filled up with zeros:

    | high 0..63 | low 0..63 | high 64..127 | low 64..127 | ...

From the notes on each line, the guard finds what the slices cannot be trusted with. One or two
terms that outweigh the rest of their line are left out of the planes, for the guard.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....layout import round_up
from ....problem import Product

BLOCK = tl.constexpr(64)
LOW_SCALE = tl.constexpr(2048.0)
LONGEST = tl.constexpr(1 << 22)  # a position shares a word with an exponent
POSITION = tl.constexpr((1 << 23) - 1)

# The notes on a line, each an int32.
SCALE = tl.constexpr(0)  # the power of two that undoes the scaling
PEAK = tl.constexpr(1)  # the largest exponent field, above the position of a term that has it
FIRST = tl.constexpr(2)  # the first term that is not zero
LAST = tl.constexpr(3)  # the last such term; negative if there is none
LOSS = tl.constexpr(4)  # a bound on what tiny terms lost in all, in units of 2^LOSS_UNIT
FLAGGED = tl.constexpr(5)  # 1 if the guard must look at this line
PEAKED = tl.constexpr(6)  # 1 if a few terms are so much of the line that they would cut off others
LEFT_OUT = tl.constexpr(7)  # and the next: the position of a term that is not in the planes, or -1
NOTES = 9
LOSS_UNIT = tl.constexpr(-41)


class Packed(NamedTuple):
    """One operand's lines. Matrices that are broadcast are packed once."""

    planes: Any
    notes: Any
    lines: Any  # of all the matrices
    batch: Any  # the strides of the product's batch, in lines


def width(p: Product, slices: int) -> int:
    """The float16 values in a packed line."""
    return round_up(p.k, BLOCK.value) * slices


@triton.jit
def note(packed: Packed, WHICH: tl.constexpr, lines: tl.tensor) -> tl.tensor:
    return packed.notes + packed.lines.to(tl.int64) * WHICH + lines


@triton.jit
def halves_of_power(exponent: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two factors of 2^exponent, which itself may lie outside float32."""
    half = exponent >> 1
    return (
        ((half + 127) << 23).to(tl.float32, bitcast=True),
        ((exponent - half + 127) << 23).to(tl.float32, bitcast=True),
    )


@triton.jit
def unscaled(total: tl.tensor, row_scale: tl.tensor, column_scale: tl.tensor) -> tl.tensor:
    """Goes in two like steps, so that it overflows or underflows only if the result does."""
    row_first, row_second = halves_of_power(row_scale)
    column_first, column_second = halves_of_power(column_scale)
    return total * (row_first * column_first) * (row_second * column_second)


@triton.jit
def magnitude_bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def exponent_of(x: tl.tensor) -> tl.tensor:
    """2 to this power is at most |x|, and over half of it. Zero and subnormals give -127."""
    return (magnitude_bits(x) >> 23) - 127
