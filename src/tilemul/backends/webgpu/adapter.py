"""What the planner knows of an adapter."""

from dataclasses import dataclass
from typing import NamedTuple


class Speed(NamedTuple):
    """Cautious guesses for a class of adapter, since WebGPU tells nothing about speed."""

    flops: float
    bytes_per_second: float
    busy_groups: int  # workgroups that leave no part of it idle


DISCRETE = Speed(4e12, 3e11, 256)
APPLE = Speed(1.2e12, 6e10, 64)
INTEGRATED = Speed(2e11, 2e10, 32)
SOFTWARE = Speed(1e9, 1e9, 4)


@dataclass(frozen=True)
class Adapter:
    """The default limits are the least that WebGPU allows."""

    name: str
    speed: Speed
    has_subgroups: bool
    buffer_bytes: int = 256 << 20
    binding_bytes: int = 128 << 20
    workgroup_bytes: int = 16 << 10
    grid_side: int = 65535  # workgroups along one dimension of a dispatch
    loop_turns: int = 1 << 15  # lavapipe silently ends a shader's loops after 65,535 in all
    dispatch_flops: int = 1 << 38  # a system resets a GPU that is busy for seconds on end
    flushes: bool = True  # it may take subnormal numbers for zero

    @property
    def is_software(self) -> bool:
        return self.speed == SOFTWARE
