"""The packing pass for integers: any layout in, aligned planes of int8 limbs out.

A value is the sum of limb i times 256^i, and every limb has a sign. A packed line holds one limb of
all its terms after another, each filled up with zeros to a whole block:

    | limb 0 of terms 0..k | limb 1 of terms 0..k | ...

A program takes a few lines, and every few blocks of them. It notes how many limbs they need, so
that the pipeline can skip those that are zero throughout a tile.
"""

import math

import numpy as np
import triton
import triton.language as tl

from .... import digits
from ....layout import DType, Shape, ceil_div, round_up
from ....problem import Operand, Product
from ..launch import Launch, Multiple, Pointer, Scratch
from .modular import AS_IT_IS, Modulus, modulus_of, residue
from .tiles import View, addresses, is_wide, matrix_start, read_tile, view

BLOCK = tl.constexpr(128)
LINES = tl.constexpr(32)
MOST_SHARES = tl.constexpr(8)  # programs, and so notes, for the same lines


@triton.jit
def pack_limbs(
    x: View,
    batch: tl.tuple,
    planes: tl.tensor,
    notes: tl.tensor,
    depth: tl.tensor,
    pitch: tl.tensor,
    shares: tl.tensor,
    modulus: Modulus,
    LIMBS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    WORD: tl.constexpr = tl.int64 if LIMBS > 4 else tl.int32
    # Added to a value, it carries as signed limbs do, and leaves each 128 too large.
    BIAS: tl.constexpr = -0x7F7F7F7F7F7F7F80 if LIMBS > 4 else -0x7F7F7F80
    program, groups = tl.program_id(0), tl.cdiv(x.rows, LINES)
    index, first = program // shares // groups, program // shares % groups * LINES
    down, across = tl.arange(0, LINES)[:, None], tl.arange(0, BLOCK)[None, :]
    source = addresses(addresses(matrix_start(x, batch, index), x, first, 0), x, down, across)
    target = planes + (index.to(tl.int64) * x.rows + first + down) * pitch + across
    seen = tl.zeros((LINES, BLOCK), WORD)
    for block in tl.range(program % shares, depth // BLOCK, shares, num_stages=STAGES):
        inside = (down < x.rows - first) & (across < x.columns - block * BLOCK)
        value = read_tile(source + tl.cast(block * BLOCK, tl.int64) * x.column, inside, x)
        if modulus is not None:
            value = residue(value, modulus, AS_IT_IS)
        limbs = (value.to(WORD) + BIAS) ^ BIAS
        seen |= limbs
        for limb in tl.static_range(LIMBS):
            at = target + limb * depth + block * BLOCK
            tl.store(at, (limbs >> 8 * limb).to(tl.int8), down < x.rows - first)
    needed = tl.full(seen.shape, 1, tl.int32)
    for limb in tl.static_range(1, LIMBS):
        needed = tl.where((seen >> 8 * limb) & 0xFF != 0, limb + 1, needed)
    tl.store(notes + program, tl.max(needed))


def kept(p: Product) -> int:
    """The limbs of a sum that can reach the result."""
    return 16 if p.modulus else p.sum_dtype.itemsize


def count(p: Product, dtype: DType) -> int:
    """The most limbs that an operand of this type can need."""
    if dtype.kind == "b":
        return 1
    found = min(digits.signed_bytes(np.iinfo(dtype).min, np.iinfo(dtype).max), kept(p))
    return min(found, digits.signed_bytes(0, p.modulus // 2)) if p.modulus else found


def pitch(limbs: int, terms: int) -> int:
    """Lines that lie a power of two apart are slower to write and to read."""
    size = limbs * round_up(terms, BLOCK.value)
    return size + BLOCK.value * (size % 4096 == 0)


def launch(
    p: Product, x: Operand, batch: Shape, rows: int, terms: int, scratch: Scratch
) -> tuple[Launch, Pointer, Pointer, int]:
    """The launch, its planes, its notes, and how many notes each group of lines has."""
    limbs, depth = count(p, x.dtype), round_up(terms, BLOCK.value)
    shares = min(depth // BLOCK.value, MOST_SHARES.value)
    programs = math.prod(batch) * ceil_div(rows, LINES.value) * shares
    planes = scratch.take(math.prod(batch) * rows * pitch(limbs, terms), np.dtype(np.int8))
    notes = scratch.take(programs, np.dtype(np.int32))
    packing = Launch.of(
        pack_limbs,
        programs,
        warps=8,
        x=view(x, rows, terms),
        batch=batch,
        planes=planes,
        notes=notes,
        depth=Multiple(depth, BLOCK.value),
        pitch=Multiple(pitch(limbs, terms), BLOCK.value),
        shares=shares,
        # A byte is its own limb, and its residue may need two.
        modulus=modulus_of(p) if x.dtype.name not in ("bool", "int8") else tl.constexpr(None),
        LIMBS=limbs,
        # Triton would stage unaligned loads across shared memory's banks.
        STAGES=3 if is_wide(view(x, rows, terms)) else 1,
    )
    return packing, planes, notes, shares
