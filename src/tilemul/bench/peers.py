"""The other libraries' ways to do each operation."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .arrays import Arrays, installed
from .operations import Operation


class Contender(NamedTuple):
    name: str
    call: Callable[[], Any]
    wait: Callable[[Any], Any]  # for the device to finish with a result


def numpy_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if not arrays.on_gpu:
        yield Contender("NumPy", partial(np.matmul, *work.operands), id)


def torch_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    torch = installed("torch")
    if not torch or arrays.name == "cupy":
        return
    torch.backends.cuda.matmul.allow_tf32 = work.case.precision == "tf32"
    operands = [torch.as_tensor(x) for x in work.operands]
    yield Contender("PyTorch", partial(torch.matmul, *operands), lambda _: arrays.wait())


def cupy_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    if arrays.on_gpu and (cupy := installed("cupy")):
        operands = [cupy.from_dlpack(x) for x in work.operands]
        yield Contender("CuPy", partial(cupy.matmul, *operands), lambda _: arrays.wait())


def jax_peers(work: Operation, arrays: Arrays) -> Iterator[Contender]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it would take most memory
    jax = installed("jax") if arrays.on_gpu and work.case.layout == "dense" else None
    if not jax or jax.default_backend() != "gpu":
        return
    jax.config.update("jax_enable_x64", True)
    operands = [jax.dlpack.from_dlpack(x) for x in work.operands]
    precisions = {"JAX": "highest"}
    if work.case.dtype == "float32":
        precisions["JAX X6"] = "BF16_BF16_F32_X6"
    for name, precision in precisions.items():
        function = jax.jit(partial(jax.numpy.matmul, precision=precision))
        yield Contender(name, partial(function, *operands), jax.block_until_ready)


PEERS = {"numpy": numpy_peers, "torch": torch_peers, "cupy": cupy_peers, "jax": jax_peers}
