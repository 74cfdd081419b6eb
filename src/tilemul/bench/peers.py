"""The other libraries' ways to do each operation."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import api
from .arrays import Arrays, installed
from .cases import Case
from .operations import Operation
from .timing import Contender


def _array_function(xp: Any, case: Case) -> Callable[..., Any]:
    """As NumPy and CuPy do it."""

    def ger(x: Any, y: Any, a: Any) -> Any:
        a += xp.outer(x, y)
        return a

    def transpose(a: Any) -> Any:
        return a.swapaxes(-1, -2).copy(order="C")

    product = partial(xp.matmul, dtype=case.result) if case.result else xp.matmul
    return {"matmul": product, "gemv": product, "ger": ger}.get(case.operation, transpose)


def numpy_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if not arrays.on_gpu:
        yield Contender("NumPy", partial(_array_function(np, work.case), *work.operands), id)


def torch_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if not (torch := installed("torch")) or arrays.name == "cupy":
        return
    torch.backends.cuda.matmul.allow_tf32 = False
    case, operands = work.case, [_as_tensor(torch, x) for x in work.operands]
    if (case.dtype, case.result) == ("int8", "int32"):  # in its best layout, whatever the case's
        a, b = operands[0].contiguous(), operands[1].mT.contiguous().mT
        yield Contender("_int_mm", partial(torch._int_mm, a, b), arrays.wait)
    if case.result:
        return

    def padded(a: Any, b: Any) -> Any:
        _, k, n = case.sizes
        pad = torch.nn.functional.pad
        return (pad(a, (0, -k % 8)) @ pad(b, (0, -n % 8, 0, -k % 8)))[..., :n].contiguous()

    functions = {"matmul": torch.matmul, "gemv": torch.mv, "ger": lambda x, y, a: a.addr_(x, y)}
    function = functions.get(case.operation, _tensor_transpose(torch))
    yield Contender("PyTorch", partial(function, *operands), arrays.wait)
    is_large_half = case.dtype.endswith("float16") and not work.is_bound_by_memory
    if arrays.on_gpu and is_large_half and any(size % 8 for size in case.sizes[1:]):
        yield Contender("padded by hand", partial(padded, *operands), arrays.wait)


def _tensor_transpose(torch: Any) -> Callable[[Any], Any]:
    """`contiguous()` would copy nothing where the transpose is dense already."""
    return lambda a: a.mT.clone(memory_format=torch.contiguous_format)


def _as_tensor(torch: Any, x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype.name == "bfloat16":
        return torch.as_tensor(x.view(np.int16)).view(torch.bfloat16)
    return torch.as_tensor(x)


def compiled_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    """torch.compile, for work that is bound by memory. Products are a multiply and then a sum."""
    is_plain = work.case.result is None
    if arrays.name != "torch" or not (is_plain and work.is_bound_by_memory) or work.bytes < 1 << 24:
        return
    functions: dict[str, Callable[..., Any]] = {
        "matmul": lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2),
        "gemv": lambda a, x: (a * x).sum(-1),
        "ger": lambda x, y, a: a.add_(x[:, None] * y),
    }
    function = functions.get(work.case.operation, _tensor_transpose(arrays.xp))
    arrays.xp.compiler.reset()  # after a few shapes it would stop compiling
    compiled = arrays.xp.compile(function, dynamic=False)
    yield Contender("compiled", partial(compiled, *work.operands), arrays.wait)


def cupy_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if not arrays.on_gpu or not (cupy := installed("cupy")):
        return
    operands = [cupy.from_dlpack(x) for x in work.operands]
    a, operation = operands[0], work.case.operation
    yield Contender("CuPy", partial(_array_function(cupy, work.case), *operands), arrays.wait)
    if operation == "transpose" and a.ndim == 2 and a.dtype.char in "fdFD" and a.flags.c_contiguous:
        out, geam = cupy.empty(a.shape, a.dtype, order="F"), installed("cupy.cublas").geam
        yield Contender("geam", lambda: geam("T", "N", 1, a.T, 0, out, out=out).T, arrays.wait)


def jax_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it would take most memory
    jax = installed("jax") if arrays.on_gpu and work.case.layout == "dense" else None
    if not jax or jax.default_backend() != "gpu":
        return
    jax.config.update("jax_enable_x64", True)
    operands = [jax.dlpack.from_dlpack(arrays.copy(x)) for x in work.operands]
    product = partial(
        jax.numpy.matmul, precision="highest", preferred_element_type=work.case.result
    )
    functions = {"matmul": product, "gemv": product, "ger": lambda x, y, a: a + x[:, None] * y}
    chosen = {"JAX": functions.get(work.case.operation, jax.numpy.matrix_transpose)}
    if work.case.dtype == "float32" and not work.is_bound_by_memory:
        chosen["JAX X6"] = partial(jax.numpy.matmul, precision="BF16_BF16_F32_X6")
    for name, function in chosen.items():
        yield Contender(name, partial(jax.jit(function), *operands), jax.block_until_ready)


def own_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if work.case.operation == "transpose_inplace":
        yield Contender("out of place", partial(api.transpose, *work.operands), arrays.wait)


PEERS = {
    "numpy": numpy_peers,
    "torch": torch_peers,
    "compiled": compiled_peers,
    "cupy": cupy_peers,
    "jax": jax_peers,
    "own": own_peers,
}
