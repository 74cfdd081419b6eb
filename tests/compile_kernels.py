"""Compiles every kernel for one generation of GPU, and prints facts about each as JSON.

It is a program of its own, since Triton cannot both interpret and compile in one process.
"""

import json
import re
import sys

from problems import GPUS, product, transposition, with_bias

from tilemul.backends.cuda import fma_tiles
from tilemul.backends.cuda.compiler import Variant, compile_variant
from tilemul.backends.cuda.kernels import fma, fma_complex
from tilemul.backends.cuda.launch import Launch, Scratch
from tilemul.backends.cuda.plan import plan
from tilemul.backends.cuda.program import parameters_of
from tilemul.dtypes import real_type, resolve

NAMED = {
    f"{kernel} {name} {dtype}": (problem(dtype), kernel)
    for kernel in ("shared", "shuffle")
    for dtype in ("float32", "int32")
    for name, problem in {
        "product": lambda dtype: product(1001, 100, 1003, dtype),
        "transpose": lambda dtype: transposition(1001, 1003, dtype=dtype),
        "in place": lambda dtype: transposition(1001, 1001, dtype=dtype, in_place=True),
    }.items()
}
OTHERS = {
    "split": (product(4096, 4096, 4096), "split"),
    "split, ragged": (product(301, 9001, 303, batch=(2,), transposed=True, adds=True), "split"),
    "split, tf32": (product(4096, 4096, 4097, precision="tf32"), "split"),
    "split-portable": (product(4096, 4096, 4096), "split-portable"),
    "bool": (product(100, 100, 100, "bool", adds=True), "shared"),
    "int64": (product(100, 100, 100, "int64"), "shared"),
    "limbs": (product(4096, 4096, 4096, "int64"), "planes"),
    "limbs, ragged": (product(301, 9001, 303, "int16", batch=(2,), adds=True), "planes"),
    "limbs, modular": (product(4096, 4096, 4096, "int32", mod=2**61 - 1), "planes"),
    "limbs, bool": (product(4096, 4096, 4096, "bool", transposed=True), "planes"),
    "limbs, portable": (product(4096, 4096, 4096, "int32"), "planes-portable"),
    "bytes": (product(8192, 8192, 8192, "int8", result="int32"), "planes"),
    "halves": (product(4096, 4096, 4096, "bfloat16", transposed=True), "planes"),
    "halves, ragged": (product(4095, 4097, 4099, "float16"), "planes"),
    "limbs, in quarters": (product(4095, 4096, 4099, "int64"), "planes"),
    **{
        f"{kernel} with a bias": (with_bias(product(*sizes, dtype)), kernel)
        for kernel, dtype, sizes in [
            ("split", "float32", (4096, 4096, 4096)),
            ("planes", "float16", (4096, 4096, 4097)),
            ("stream", "float32", (8001, 8001, 2)),
            ("tiny", "float32", (99999, 3, 3)),
            ("outer", "float32", (8001, 2, 8001)),
            ("plain", "int32", (9, 9, 9)),
        ]
    },
    "bool, unaligned": (product(4096, 4, 1001, "bool"), "stream"),
    "complex": (product(2048, 2048, 2048, "complex64", adds=True), "split"),
    "short complex": (product(4096, 4, 4096, "complex64"), "fma"),
    "outer": (product(4096, 1, 4097, "complex64"), "outer"),
    "outer, bool": (product(4096, 4, 1001, "bool", adds=True), "outer"),
    "skewed loads": (product(99999, 4001, 54, "float16"), "mma"),
    "skewed stores": (product(9999, 9, 9999, "bfloat16", adds=True), "mma"),
    "dot products": (product(1, 88, 1, "bfloat16", batch=(10**6,)), "plain"),
    "no terms": (product(9, 0, 9, "bool", adds=True), None),
    "small complex": (product(3, 3, 3, "complex128", batch=(9999,)), "plain"),
    "small modular": (product(4, 10, 9, "int64", batch=(9999,), mod=2**31 - 19), "plain"),
    "tiny": (product(9, 9, 9, batch=(9999,)), "tiny"),
    "tall": (product(99999, 3, 3, "bfloat16", transposed=True), "tiny"),
    "gemv": (product(8001, 8001, 1, "float64"), "stream"),
    "gemv, transposed": (product(8192, 8192, 1, transposed=True), "stream"),
    "ger": (product(8001, 1, 8001, adds=True), "stream"),
    "long sum": (product(8, 10**7, 8, "int32"), "stream"),
    "odd square": (transposition(8001, 8001, in_place=True), "realign"),
    "rectangle": (transposition(3001, 2003, in_place=True), None),
    "wide rectangle": (transposition(2003, 3001, in_place=True), None),
    **{
        f"{dtype} {shape}": (transposition(*shape, dtype=dtype, in_place=in_place), None)
        for dtype in ("int8", "float32", "complex128")
        for shape, in_place in [
            ((8192, 8192), False),
            ((4096, 4096), True),
            ((8001, 8001), False),
            ((3, 10**7), False),
            ((10**6, 3, 3), False),
            ((10**6, 3, 3), True),
        ]
    },
}


def launches(gpu):
    for name, (problem, kernel) in (NAMED | OTHERS).items():
        for step in plan(problem, gpu, kernel).steps:
            if isinstance(step, Launch):
                yield name, step
    tables = [
        (fma, "float32", fma_tiles.FLOAT32),
        (fma, "float64", fma_tiles.FLOAT64),
        (fma, "bfloat16", fma_tiles.HALF),
        (fma, "int8", fma_tiles.BYTE),
        (fma_complex, "complex128", fma_tiles.COMPLEX),
    ]
    for kernel, dtype, tiles in tables:
        for tile in tiles:
            form = fma.Form(tile, real_type(resolve(dtype)))
            (launch,) = kernel.launches(form, product(512, 512, 512, dtype), Scratch())
            yield f"{dtype} {tile[:3]}", launch


NOTED = r"shfl\.sync\.\w+|\.shared|wgmma|mma\.sync|m\d+n8k4|tcgen05|\b(?:atom|red)\."


def main(arch):
    facts = []
    for variant, (name, launch) in {
        Variant.of(x): (name, x) for name, x in launches(GPUS[arch])
    }.items():
        binary, ptx = compile_variant(variant, arch)
        ptx = re.sub(r"//.*", "", ptx)
        facts.append(
            {
                "name": name,
                "kernel": launch.kernel.__name__,
                "shared_bytes": binary.shared_bytes,
                "parameters": binary.parameters,
                "passed": len(parameters_of(launch)),
                "uses": sorted(set(re.findall(NOTED, ptx))),
            }
        )
    print(json.dumps(facts))


if __name__ == "__main__":
    main(int(sys.argv[1]))
