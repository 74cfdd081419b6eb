"""The planner for transposes and copies."""

from dataclasses import replace

from ... import inplace
from ...layout import Shape, row_bytes, stored_shape
from ...problem import Copy, InPlace, Operand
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
from .launch import Routes, Scratch, Step, Steps, offers

KERNELS: dict[str, Routes] = {
    "shared": transpose_shared.routes,
    "realign": transpose_realign.routes,
    "gather": transpose_gather.routes,
    "shuffle": transpose_shuffle.routes,
}
IN_PLACE_KERNELS: dict[str, Routes] = {
    "shared": transpose_shared.swap_routes,
    "realign": transpose_shared.rotated_swap_routes,
    "gather": transpose_gather.routes,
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


def room_for(x: Operand, batch: Shape, rows: int, columns: int, scratch: Scratch) -> Operand:
    """Dense matrices in scratch, broadcast as `x` is."""
    room = scratch.take_matrices((*stored_shape(batch, x.batch), rows, columns), x.dtype)
    return replace(room, batch=tuple(own and s for own, s in zip(x.batch, room.batch, strict=True)))


def aligned_room_for(
    x: Operand, batch: Shape, rows: int, columns: int, scratch: Scratch
) -> Operand:
    pitch = row_bytes(max(columns, 2), x.dtype.itemsize) // x.dtype.itemsize
    return room_for(x, batch, rows, pitch, scratch)


def copy(batch: Shape, rows: int, columns: int, a: Operand, c: Operand, gpu: Gpu) -> Steps:
    """What is broadcast is copied once."""
    return plan(Copy(stored_shape(batch, c.batch), rows, columns, a, c).simplified(), gpu, None)


def _through_scratch(p: Copy, gpu: Gpu, kernel: str | None) -> Steps:
    first, second = p.through_scratch()
    there, back = plan(first, gpu, kernel), plan(second, gpu, None)
    launches = [*there.launches, *back.launches]
    return Steps(there.kernel, there.seconds + back.seconds, p.result_bytes, launches)


def _rectangle(p: InPlace, gpu: Gpu, kernel: str | None) -> Steps:
    """A named kernel does the transposes within the method."""
    size = p.c.dtype.itemsize
    steps, scratch_size = inplace.schedule(p.matrices, p.m, p.n, size)
    launches: list[Step] = []
    for step in steps:
        if isinstance(step, inplace.Move):
            launches += plan(step.as_copy(p.c), gpu, kernel).launches
        else:
            matrix, scratch = p.c.moved(step.panels.start), inplace.scratch_for(p.c)
            launches.append(transpose_panels.launch(step, step.panels, matrix, scratch))
    return Steps(kernel or "panels", 3 * memory_seconds(p, gpu), scratch_size * size, launches)
