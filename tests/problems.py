"""Problems and GPUs as values, for tests that need neither arrays nor hardware."""

from dataclasses import replace

from tilemul.backends.cuda.gpu import Gpu
from tilemul.dtypes import resolve
from tilemul.layout import Layout
from tilemul.problem import Operand, Slot
from tilemul.rules import PLAIN_MATMUL, Move

GPUS = {
    80: Gpu("A100", 80, 108, 80 << 30, 2.0e12),
    89: Gpu("RTX 4090", 89, 128, 24 << 30, 1.0e12),
    90: Gpu("H200", 90, 132, 141 << 30, 4.8e12),
    100: Gpu("B200", 100, 148, 180 << 30, 7.7e12),
    120: Gpu("RTX 5090", 120, 170, 32 << 30, 1.8e12),
}


def product(m, k, n, dtype="float32", batch=(), transposed=False, result=None, **options):
    a, b = (Layout.dense((*batch, *shape), resolve(dtype)) for shape in ((m, k), (k, n)))
    if transposed:
        a, b = (Layout.dense(x.T.shape, x.dtype).T for x in (a, b))
    request = PLAIN_MATMUL._replace(dtype=result, **options)
    return request.pose([a, b], None).problem


def with_bias(p):
    return replace(p, bias=Operand(Slot.BIAS, p.c.dtype, (), 0, 1))


def transposition(*shape, dtype="float32", in_place=False):
    a = Layout.dense(shape, resolve(dtype))
    return (
        Move("transpose", conj=True).pose([] if in_place else [a], a if in_place else None).problem
    )


def of_case(case):
    """The problem that one of the benchmark's products or transposes poses."""

    def layout(name, rows, columns):
        how, dtype = case.layout_of(name), resolve(case.dtype)
        batch = (case.batch,) if case.batch and how != "broadcast" else ()
        if how == "transposed":
            return Layout.dense((*batch, columns, rows), dtype).T
        width = {"padded": (columns // 32 + 1) * 32, "stepped": 2 * columns}.get(how, columns)
        strides = (*[rows * width] * len(batch), width, 1 + (how == "stepped"))
        aligned = how != "offset" or dtype.itemsize == 16
        return Layout((*batch, rows, columns), strides, dtype, aligned)

    if case.operation == "transpose":
        return Move("transpose").pose([layout("a", *case.sizes)], None).problem
    m, k, n = case.sizes
    request = PLAIN_MATMUL._replace(dtype=case.result, mod=case.mod)
    return request.pose([layout("a", m, k), layout("b", k, n)], None).problem
