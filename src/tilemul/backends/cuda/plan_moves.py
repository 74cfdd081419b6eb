"""The planner for transposes and copies."""

from dataclasses import replace

from ... import inplace
from ...problem import Copy, InPlace, Operand, Slot
from .gpu import Gpu
from .kernels import (
    transpose_gather,
    transpose_panels,
    transpose_realign,
    transpose_shared,
    transpose_shuffle,
)
from .kernels.costs import memory_seconds
from .kernels.words import SIZES
from .launch import Launch, Routes, Scratch, Steps, offers

KERNELS: dict[str, Routes] = {
    "shared": transpose_shared.routes,
    "realign": transpose_realign.routes,
    "gather": transpose_gather.routes,
    "shuffle": transpose_shuffle.routes,
}
IN_PLACE_KERNELS: dict[str, Routes] = {
    "shared": transpose_shared.swap_routes,
    "shuffle": transpose_shuffle.routes,
}


def plan(p: Copy | InPlace, gpu: Gpu, kernel: str | None, thrift: int = 0) -> Steps:
    if p.c.dtype.itemsize not in SIZES:
        raise TypeError(f"the cuda back end moves elements of {SIZES} bytes, not {p.c.dtype}")
    if isinstance(p, InPlace) and p.m != p.n:
        return _rectangle(p, gpu, kernel)
    if isinstance(p, Copy) and p.aliased:
        return _through_scratch(p, gpu, kernel)
    table = KERNELS if isinstance(p, Copy) else IN_PLACE_KERNELS
    name, route = min(offers(table, p, gpu, kernel), key=lambda offer: offer[1].seconds)
    return Steps(name, route.seconds, 0, route.launches(p, Scratch()))


def _through_scratch(p: Copy, gpu: Gpu, kernel: str | None) -> Steps:
    held = Scratch().take_matrices((*p.batch, p.m, p.n), p.c.dtype)
    there = plan(replace(p, c=held, aliased=False), gpu, kernel)
    back = plan(replace(p, a=held, aliased=False, conj=False).simplified(), gpu, None)
    launches = there.launches + back.launches
    return Steps(there.kernel, there.seconds + back.seconds, p.result_bytes, launches)


def _rectangle(p: InPlace, gpu: Gpu, kernel: str | None) -> Steps:
    """A named kernel does the transposes within the method."""
    size = p.c.dtype.itemsize
    steps, scratch_size = inplace.schedule(p.matrices, p.m, p.n, size)
    scratch = Operand(Slot.SCRATCH, p.c.dtype, (0,), 0, 1)

    def operand(block: inplace.Block) -> Operand:
        batch, row, column = block.strides
        base = (scratch if block.in_scratch else p.c).moved(block.start)
        return replace(base, batch=(batch,), row=row, column=column)

    launches: list[Launch] = []
    for step in steps:
        if isinstance(step, inplace.Move):
            count, m, n = step.shape
            move = Copy((count,), m, n, operand(step.source), operand(step.target)).simplified()
            launches += plan(move, gpu, kernel).launches
        else:
            matrix = p.c.moved(step.panels.start)
            launches.append(transpose_panels.launch(step, step.panels, matrix, scratch))
    return Steps(kernel or "panels", 3 * memory_seconds(p, gpu), scratch_size * size, launches)
