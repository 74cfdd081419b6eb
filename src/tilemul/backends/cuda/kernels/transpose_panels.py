"""The kernels that move chunks for a rectangle transposed in place, by the method in inplace.py.

A chunk is a piece of one row of the result, so all of them copy along memory.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ....inplace import Deal, Panels, Sort
from ....layout import ceil_div
from ....problem import Operand
from ..launch import Launch, Pointer
from .layouts import power_of_two
from .words import word_type

WORDS = tl.constexpr(128)  # of each chunk, for one program
CHUNKS = tl.constexpr(8)  # for one program that deals


class Cut(NamedTuple):
    """Panels, with lengths in words."""

    number: Any  # compiled in
    chunks: Any
    length: Any
    spare: Any


@triton.jit
def slot_start(cut: Cut, slot: tl.tensor) -> tl.tensor:
    return slot.to(tl.int64) * cut.length + (slot // cut.number).to(tl.int64) * cut.spare


@triton.jit
def locate(cut: Cut) -> tuple[tl.tensor, tl.tensor]:
    """The number of this program's chunks, and its words in each."""
    pieces = tl.cdiv(cut.length, WORDS)
    words = tl.program_id(0) % pieces * WORDS + tl.arange(0, WORDS)[None, :]
    return tl.program_id(0) // pieces, words


@triton.jit
def deal_chunks(
    matrix: tl.tensor, scratch: tl.tensor, cut: Cut, panel: tl.tensor, UNDO: tl.constexpr
) -> None:
    number, words = locate(cut)
    chunks = number * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    slots = panel * cut.chunks + (panel + chunks * cut.number) % cut.chunks
    placed, held = (
        matrix + slot_start(cut, slots) + words,
        scratch + chunks.to(tl.int64) * cut.length + words,
    )
    inside = (chunks < cut.chunks) & (words < cut.length)
    tl.store(held if UNDO else placed, tl.load(placed if UNDO else held, inside), inside)


@triton.jit
def sort_chunks(matrix: tl.tensor, cut: Cut, UNDO: tl.constexpr, PANELS: tl.constexpr) -> None:
    place, words = locate(cut)
    panels = tl.arange(0, PANELS)[:, None]
    slots = panels * cut.chunks + place
    final = matrix + slot_start(cut, slots) + words
    dealt = matrix + slot_start(cut, slots % cut.number * cut.chunks + place) + words
    inside = (panels < cut.number) & (words < cut.length)
    values = tl.load(final if UNDO else dealt, inside)
    tl.debug_barrier()  # every thread has read before any writes
    tl.store(dealt if UNDO else final, values, inside)


def launch(step: Deal | Sort, panels: Panels, matrix: Operand, scratch: Operand) -> Launch:
    size = matrix.dtype.itemsize
    skew = matrix.offset if matrix.aligned else size
    word = math.gcd(8, skew, panels.height * size, panels.spare * size)
    cut = Cut(
        tl.constexpr(panels.number),
        panels.width,
        panels.height * size // word,
        panels.spare * size // word,
    )
    start, held = (Pointer(x.slot, x.offset, word_type(word), False) for x in (matrix, scratch))
    pieces = ceil_div(cut.length, WORDS.value)
    common: dict[str, Any] = {"matrix": start, "cut": cut, "UNDO": step.undo}
    if isinstance(step, Sort):
        rows = power_of_two(panels.number)
        return Launch.of(sort_chunks, cut.chunks * pieces, warps=8, PANELS=rows, **common)
    programs = ceil_div(cut.chunks, CHUNKS.value) * pieces
    return Launch.of(deal_chunks, programs, scratch=held, panel=step.panel, **common)
