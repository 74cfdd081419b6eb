"""What the kernels that only move data share. They see an element as one or two integers."""

import numpy as np
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import DType
from ....problem import Operand

SIZES = (1, 2, 4, 8, 16)
BAND = gl.constexpr(4)  # rows of tiles that run together; with nothing to share, few are best
LINE = 128  # bytes in a line of the caches
SECTOR = 32  # bytes; memory is written in these, and one that is part written costs a read


def word_type(size: int) -> DType:
    return np.dtype(f"u{min(size, 8)}")


def parts(dtype: DType) -> int:
    return 2 if dtype.itemsize == 16 else 1


def in_words(x: Operand) -> Operand:
    """The same memory as unsigned integers. A 16-byte element is the first of a pair."""
    return x.viewed_as(word_type(x.dtype.itemsize))


@gluon.jit
def conjugated(words: gl.tensor, is_last_part: gl.tensor) -> gl.tensor:
    """The imaginary part's sign is the top bit of a complex number's last 8 bytes."""
    return words ^ (is_last_part.to(gl.uint64) << 63)


@gluon.jit
def skew_of(where: gl.tensor, elements: gl.tensor) -> gl.tensor:
    """How many elements `where` lies past a multiple of that many, which is a power of two."""
    SIZE: gl.constexpr = (where.dtype.element_ty.primitive_bitwidth + 7) // 8  # a bool has 1 bit
    return (where.to(gl.int64).to(gl.int32) & (SIZE * elements - 1)) // SIZE
