"""Writes each complex number of b as a real 2 x 2 block, so that one real product does the work.

    [x  y]  @  [ u  v]  =  [xu - yv   xv + yu]
               [-v  u]

The pairs on the left and on the right are complex numbers as they lie in memory.
"""

import triton
import triton.language as tl

from ....layout import Shape
from ....problem import Copy, Operand
from ..launch import Launch
from .combine import locate
from .complexes import real_parts
from .tiles import View, count_tiles, view


@triton.jit
def embed(
    b: View, blocks: View, batch: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    first, where, inside, _, _ = locate(b, blocks, batch, ROWS, COLUMNS)
    real, imaginary = tl.load(first, inside), tl.load(first + 1, inside)
    upper, inside = where[:, :, None] + tl.arange(0, 2), inside[:, :, None]
    tl.store(upper, tl.join(real, imaginary), inside)
    tl.store(upper + blocks.row // 2, tl.join(-imaginary, real), inside)


def launch(batch: Shape, k: int, n: int, b: Operand, blocks: Operand) -> Launch:
    """A row of `blocks` has room for 2n complex numbers, which are two rows of the real matrix."""
    columns = 4 if n <= 4 else 32 if n <= 64 else 128
    return Launch.of(
        embed,
        count_tiles(Copy(batch, k, n, b, blocks), 512 // columns, columns),
        b=view(real_parts(b), k, n),
        blocks=view(real_parts(blocks), k, n),
        batch=batch,
        ROWS=512 // columns,
        COLUMNS=columns,
    )
