"""What is measured. A suite is a list of rows."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Case:
    operation: str
    sizes: tuple[int, ...]  # m, k, n for a product; rows and columns for a transpose
    dtype: str = "float32"
    batch: int | None = None
    data: str = "normal"  # see Arrays.make
    layout: str = "dense"  # of all operands, or as in "a stepped, b padded": see Arrays.lay_out
    result: str | None = None  # matmul's dtype=
    mod: int | None = None
    holder: str | None = None  # tilemul is given "CuPy" arrays or a "Matrix", in the same layout
    kernel: str | None = None
    backend: str | None = None  # unless the command names one

    def __str__(self) -> str:
        batch = f"{self.batch:,} of " if self.batch else ""
        words = [self.operation, batch + " x ".join(map(str, self.sizes))]
        words += [f"{self.dtype} to {self.result}" if self.result else self.dtype]
        words += [f"mod {self.mod}"] * bool(self.mod)
        words += [
            getattr(self, option)
            for option in ("data", "layout", "holder", "kernel")
            if getattr(self, option) != getattr(Case, option)
        ]
        return ", ".join(words)

    def layout_of(self, operand: str) -> str:
        parts = (part.rpartition(" ") for part in self.layout.split(", "))
        return next((layout for only, _, layout in parts if only in ("", operand)), "dense")


def square(n: int, **options: Any) -> Case:
    return Case("matmul", (n, n, n), **options)


_LAYOUTS = [{"layout": x} for x in ("a transposed", "b transposed", "padded")]
_DATA = [{"data": x} for x in ("softmax", "peaked softmax", "triangular", "scaled rows")]
_BY_SIZE = ("int8", "float16", "float32", "float64", "complex128")
_SKINNY = [
    (20_000_000, 3, 3),
    (4_000_000, 16, 16),
    (8, 8_000_000, 8),
    (32, 2_000_000, 32),
    (8192, 8192, 8),
]

SUITES: dict[str, list[Case]] = {
    "demo": [square(2048)],
    "float32": [square(n) for n in (1024, 2048, 4096, 8001, 8192, 16384)],
    "small": [square(n) for n in (3, 16, 100, 256, 384, 512)],
    "inputs": [square(n, **x) for n in (2048, 4096, 8192) for x in ({}, *_LAYOUTS, *_DATA)],
    "accuracy": [square(n, data=x) for n in (512, 1024, 4096) for x in ("normal", "uniform")],
    "kernels": [
        *(square(4096, kernel=x) for x in ("shuffle", "shared", "fma", "split-portable", "split")),
        *(Case("transpose", (4096, 4096), kernel=x) for x in ("shuffle", "shared")),
    ],
    "padding": [
        Case(operation, sizes, dtype, layout=layout)
        for operation, sizes, dtype in (
            ("matmul", (8001, 8001, 8001), "float32"),
            ("gemv", (8001, 8001, 1), "float32"),
            ("ger", (8001, 1, 8001), "float32"),
            ("transpose", (8001, 8001), "float32"),
        )
        for layout in ("dense", "padded")
    ],
    "transpose": [
        *(Case("transpose", (n, n), dtype) for n in (16384, 8001) for dtype in _BY_SIZE),
        *(
            Case("transpose", sizes, dtype, batch)
            for dtype in ("float32", "int8")
            for sizes, batch in (
                ((30_000_000, 3), None),
                ((3, 30_000_000), None),
                ((8, 8), 2_000_000),
                ((3, 3), 8_000_000),
            )
        ),
    ],
    "host": [
        *(Case("transpose", (n, n), x) for n in (8192, 8001) for x in ("int8", "float32")),
        *(square(1024, dtype=x, data=y) for x in ("int32", "int64") for y in ("15 bits", "normal")),
        square(1024, dtype="float16"),
    ],
    "inplace": [
        Case("transpose_inplace", sizes)
        for sizes in ((16384, 16384), (8001, 8001), (12000, 8000), (8001, 12007), (30_000_000, 3))
    ]
    + [Case("transpose_inplace", (3, 3), batch=10_000_000)],
    "webgpu": [
        replace(case, backend="webgpu")
        for case in (
            square(4096),
            *(square(4001, layout=x) for x in ("dense", "padded")),
            square(1024),
            *(square(512, dtype=x) for x in ("float16", "int32")),
            square(8, batch=2**18),
            *(Case("gemv", (8192, 8192, 1), layout=x) for x in ("dense", "a transposed")),
            Case("gemv", (8001, 8001, 1), layout="padded"),
            Case("ger", (8192, 1, 8192)),
            *(Case("transpose", (n, n), x) for x in ("float32", "float16") for n in (8192, 8001)),
            Case("transpose", (8192, 8192), kernel="shuffle"),
        )
    ],
    "integer": [
        *(
            square(n, **x)
            for n in (4096, 8192)
            for x in ({"dtype": "int32"}, {"dtype": "int32", "data": "7 bits"}, {"dtype": "int64"})
        ),
        *(square(8192, dtype="int8", result="int32", layout=x) for x in ("dense", "b transposed")),
        square(4096, dtype="bool"),
        *(square(4096, dtype="int64", mod=x) for x in (65521, 2**61 - 1)),
    ],
    "half": [
        Case("matmul", sizes, dtype)
        for dtype in ("bfloat16", "float16")
        for sizes in ((8001,) * 3, (4096, 768, 50257), (4095, 4097, 4099), (4096,) * 3, (8192,) * 3)
    ],
    "wide": [
        *(square(n, dtype=x) for x in ("complex64", "float64") for n in (4096, 8001, 8192)),
        square(4096, dtype="complex128"),
    ],
    "programs": [
        *(Case("gpt2 step", sizes) for sizes in ((16, 512), (1, 16))),
        Case("from host", (16384,) * 3),
        Case("capped", (32768,) * 3),
    ],
    "batched": [square(d, batch=2**25 // d**2) for d in (2, 3, 4, 5, 8, 9, 16, 32, 64)],
    "skinny": [
        *(
            Case("matmul", x, dtype)
            for dtype in ("float32", "bfloat16", "float64")
            for x in _SKINNY
        ),
        *(
            Case(operation, sizes, layout=layout)
            for n in (8001, 16384)
            for operation, sizes, layouts in (
                ("gemv", (n, n, 1), ("dense", "padded", "a transposed")),
                ("ger", (n, 1, n), ("dense", "padded")),
            )
            for layout in layouts
        ),
    ],
}
