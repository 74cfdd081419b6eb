"""The plan for host arrays, and the cap on the device memory that it may take."""

import os
import re
from dataclasses import dataclass, field

from ...problem import Plan
from ...scale.choice import Choice
from .gpu import Gpu

CAP_VARIABLE = "TILEMUL_DEVICE_MEMORY"

_UNITS = {"": 1, "MB": 10**6, "GB": 10**9, "MiB": 1 << 20, "GiB": 1 << 30}
_LEAST_CAP = 1 << 20


@dataclass(frozen=True, kw_only=True)
class HostPlan(Plan):
    """Its kernel and steps are those of the first tile."""

    choice: Choice = field(compare=False, repr=False)
    gpu: Gpu
    cap: int

    def is_stale(self) -> bool:
        return self.cap != cap_on(self.gpu)

    def __str__(self) -> str:
        cut = self.choice.tiling.cut
        return (
            f"{super().__str__()}\n"
            f"tiles     {cut.steps:,}, up to {cut.part(cut.tile, False)}\n"
            f"memory    {self.choice.device_bytes:,} bytes on the device, of {self.cap:,} allowed\n"
            f"copies    up to {self.choice.moved_bytes:,} bytes"
        )


def cap_on(gpu: Gpu) -> int:
    """The bytes that a call may take. Free memory plays no part, since tiles decide the bits."""
    given = os.environ.get(CAP_VARIABLE)
    if not given:
        return gpu.memory_bytes // 2
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})", given)
    cap = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if cap < _LEAST_CAP:
        raise ValueError(
            f"{CAP_VARIABLE} must be a size from 1MiB up, such as 512MiB or 2GiB, not {given!r}"
        )
    return min(cap, gpu.memory_bytes)
