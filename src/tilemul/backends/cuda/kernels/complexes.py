"""What the kernels for complex numbers share. They see each as a real part, with the imaginary one
after it."""

from dataclasses import replace

import triton
import triton.language as tl

from ....dtypes import real_type
from ....problem import Operand, Product
from .tiles import Factors


def real_parts(x: Operand) -> Operand:
    return x.viewed_as(real_type(x.dtype))


def in_real_parts(p: Product) -> Product:
    a, b, c = map(real_parts, (p.a, p.b, p.c))
    return replace(p, a=a, b=b, c=c, sum_dtype=real_type(p.sum_dtype))


@triton.jit
def times(real: tl.tensor, imaginary: tl.tensor, factor: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """A factor of 1 changes nothing. Multiplied out, it would put NaN beside an Inf."""
    is_one = (factor[0] == 1) & (factor[1] == 0)
    return (
        tl.where(is_one, real, real * factor[0] - imaginary * factor[1]),
        tl.where(is_one, imaginary, real * factor[1] + imaginary * factor[0]),
    )


@triton.jit
def with_factors(
    where: tl.tensor, real: tl.tensor, imaginary: tl.tensor, mask: tl.tensor, factors: Factors
) -> tuple[tl.tensor, tl.tensor]:
    """`alpha total + beta c`."""
    if factors.alpha is not None:
        real, imaginary = times(real, imaginary, factors.alpha)
    if factors.beta is not None:
        before = tl.load(where, mask).to(real.dtype), tl.load(where + 1, mask).to(real.dtype)
        added = times(before[0], before[1], factors.beta)
        real, imaginary = real + added[0], imaginary + added[1]
    return real, imaginary


@triton.jit
def write_complex(
    where: tl.tensor, real: tl.tensor, imaginary: tl.tensor, mask: tl.tensor, factors: Factors
) -> None:
    real, imaginary = with_factors(where, real, imaginary, mask, factors)
    tl.store(where, real.to(where.dtype.element_ty), mask)
    tl.store(where + 1, imaginary.to(where.dtype.element_ty), mask)
