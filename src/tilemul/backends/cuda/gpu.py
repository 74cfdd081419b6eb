"""What the planner knows about a GPU."""

from dataclasses import dataclass

OLDEST = 80  # the first generation with asynchronous copies and bfloat16

# Multiply-adds per multiprocessor and cycle: float32, and float16 summed in float32 on the
# tensor cores. Other generations are taken to be like GeForce cards.
_RATES = {80: (64, 1024), 90: (128, 2048), 100: (128, 4096), 103: (128, 4096)}
_GEFORCE_RATES = (128, 256)
CYCLE_SECONDS = 1 / 1.7e9


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: int  # 90 for sm_90
    processors: int
    memory_bytes: int
    bytes_per_second: float
    has_cublas: bool = True  # until a plan wants it and it is looked for

    @property
    def fma_rate(self) -> float:
        """float32 multiply-adds per second on one multiprocessor."""
        return _RATES.get(self.arch, _GEFORCE_RATES)[0] / CYCLE_SECONDS

    @property
    def tensor_rate(self) -> float:
        """float16 multiply-adds per second on one multiprocessor."""
        return _RATES.get(self.arch, _GEFORCE_RATES)[1] / CYCLE_SECONDS

    @property
    def float64_slowdown(self) -> int:
        return 2 if self.arch in (80, 90, 100) else 64

    def check_supported(self) -> None:
        if self.arch < OLDEST:
            raise RuntimeError(
                f"the {self.name} is sm_{self.arch}; tilemul needs sm_{OLDEST} or later"
            )

    def __str__(self) -> str:
        return f"{self.name}, sm_{self.arch}, {self.memory_bytes / 2**30:.0f} GiB"
