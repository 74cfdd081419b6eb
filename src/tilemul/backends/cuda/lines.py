"""An operand as lines of terms, and its copy in aligned rows of scratch."""

from dataclasses import replace
from typing import NamedTuple

from ...layout import Shape, round_up, stored_shape
from ...problem import Operand, Product
from . import plan_moves
from .gpu import Gpu
from .launch import Scratch, Steps


class Lines(NamedTuple):
    """An operand with its segments put together again, and what is broadcast counted once."""

    x: Operand
    batch: Shape
    rows: int
    terms: int


def lines_of(p: Product) -> Lines:
    """Those of a. For b's, transpose the product."""
    x = replace(p.a, batch=(*p.a.batch[:-1], 0)) if p.whole_k else p.a
    return Lines(x, stored_shape(p.batch, x.batch), p.m, p.whole_k or p.k)


def aligned_copy(lines: Lines, along_k: bool, gpu: Gpu, scratch: Scratch) -> tuple[Operand, Steps]:
    """A row of memory is a line, or else one term of all lines."""
    x, batch, rows, terms = lines
    if along_k:
        room = plan_moves.aligned_room_for(x, batch, rows, terms, scratch)
    elif rows >= 2048:  # whole tiles
        room = plan_moves.room_for(x, batch, terms, round_up(rows, 256), scratch).T
    else:
        room = plan_moves.aligned_room_for(x, batch, terms, rows, scratch).T
    return room, plan_moves.copy(batch, rows, terms, x, room, gpu)
