"""What is measured. A suite is a list of rows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    operation: str
    sizes: tuple[int, ...]  # m, k, n for a product
    dtype: str = "float32"
    batch: int | None = None
    data: str = "normal"  # see Arrays.make
    layout: str = "dense"  # see Arrays.lay_out
    kernel: str | None = None
    precision: str = "auto"

    def __str__(self) -> str:
        batch = f"{self.batch:,} of " if self.batch else ""
        words = [self.operation, batch + " x ".join(map(str, self.sizes)), self.dtype]
        words += [
            getattr(self, option)
            for option in ("data", "layout", "kernel", "precision")
            if getattr(self, option) != getattr(Case, option)
        ]
        return ", ".join(words)


def square(n: int, **options: str) -> Case:
    return Case("matmul", (n, n, n), batch=None, **options)


SUITES: dict[str, list[Case]] = {
    "demo": [square(2048)],
    "float32": [square(n) for n in (1024, 2048, 4096, 8001, 8192, 16384)],
    "small": [square(n) for n in (3, 16, 64, 100, 128, 256, 384, 512)],
    "inputs": [
        square(n, **option)
        for n in (2048, 4096, 8192)
        for option in (
            {},
            {"layout": "a transposed"},
            {"layout": "b transposed"},
            {"layout": "padded"},
            {"data": "softmax"},
            {"data": "triangular"},
            {"data": "scaled rows"},
        )
    ],
    "accuracy": [square(n, data=data) for n in (512, 1024, 4096) for data in ("normal", "uniform")],
}
