"""What Gluon kernels share: saying which thread owns which element, and passing between lanes."""

import math
from collections.abc import Sequence
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

LANES = 32


def power_of_two(count: int) -> int:
    """The least one that is no less than `count`."""
    return 1 << max(count - 1, 0).bit_length()


def blocked(shape: Sequence[int], own: Sequence[int], order: Sequence[int], warps: int = 4) -> Any:
    """Each thread owns blocks of shape `own`. Lanes, then warps, fill the axes in `order`."""
    room = [max(size // block, 1) for size, block in zip(shape, own, strict=True)]
    spreads = []
    for count in (LANES, warps):
        spread = [1] * len(shape)
        for axis in order:
            spread[axis] = min(room[axis], count // math.prod(spread))
            room[axis] //= spread[axis]
        spread[order[-1]] *= count // math.prod(spread)  # the rest hold copies
        spreads.append(spread)
    return gl.BlockedLayout(list(own), *spreads, list(order))


@gluon.constexpr_function
def _rank(layout: Any) -> int:
    return layout.rank


@gluon.constexpr_function
def _along(layout: Any, axis: int) -> Any:
    for other in reversed(range(layout.rank)):
        if other != axis:
            layout = gl.SliceLayout(other, layout)
    return layout


@gluon.jit
def indices(COUNT: gl.constexpr, AXIS: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """0 to COUNT - 1 along one axis, shaped to broadcast along the others."""
    result = gl.arange(0, COUNT, _along(LAYOUT, AXIS))
    for other in gl.static_range(_rank(LAYOUT)):
        if other != AXIS:
            result = gl.expand_dims(result, other)
    return result


@gluon.constexpr_function
def without(layout: Any, axis: int) -> Any:
    """The layout for what was summed along an axis. In the old one, Triton would store it again
    for each of the thread's places along that axis."""
    own = [1 if other == axis else size for other, size in enumerate(layout.size_per_thread)]
    return gl.BlockedLayout(own, layout.threads_per_warp, layout.warps_per_cta, layout.order)


@gluon.jit
def shuffle(x: gl.tensor, lane: gl.tensor, PTX: gl.constexpr) -> gl.tensor:
    """32-bit values from another lane of the warp."""
    bits = x.to(gl.int32, bitcast=True)
    bits = gl.inline_asm_elementwise(PTX, "=r,r,r", [bits, lane], gl.int32, False, 1)
    return bits.to(x.dtype, bitcast=True)


FROM_LANE = gl.constexpr("shfl.sync.idx.b32 $0, $1, $2, 31, 0xffffffff;")
FROM_XOR = gl.constexpr("shfl.sync.bfly.b32 $0, $1, $2, 31, 0xffffffff;")

# Triton renamed this after 3.6.
wait_for_warps = getattr(gl, "barrier", None) or gl.thread_barrier
