"""The array libraries that tilemul knows. One is imported only when its arrays turn up."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import numpy as numpy_framework
from .base import Framework, Signature
from .driver import DRIVER, DriverArray

__all__ = [
    "DIRECT",
    "DRIVER",
    "FRAMEWORKS",
    "Framework",
    "Signature",
    "common_home",
    "is_lazy",
    "is_watched",
]

# The types met so far whose frameworks allocate their own results.
DIRECT: set[type] = set()

_MODULES = {"torch.Tensor": "torch", "cupy.ndarray": "cupy"}
_NUMPY_TAKES = (np.ndarray, np.generic, list, tuple, int, float, complex)


class _ByType(dict[type, Framework]):
    def __missing__(self, array_type: type) -> Framework:
        self[array_type] = found = _find(array_type)
        return found


def _find(array_type: type) -> Framework:
    names = [f"{base.__module__}.{base.__qualname__}" for base in array_type.__mro__]
    if known := next((_MODULES[name] for name in names if name in _MODULES), None):
        if (module := _module(known)).takes(array_type):
            DIRECT.add(array_type)
            return module.FRAMEWORK
    elif issubclass(array_type, _NUMPY_TAKES):
        if "numpy.ma.MaskedArray" not in names:
            DIRECT.add(array_type)
            return numpy_framework.FRAMEWORK
    elif hasattr(array_type, "__dlpack__"):
        from_jax = any(name.startswith(("jax.", "jaxlib.")) for name in names)
        return _module("jax" if from_jax else "borrowed").FRAMEWORK
    elif is_lazy(array_type):
        raise TypeError("only matmul and transpose take Dask arrays: compute this one first")
    raise TypeError(f"tilemul takes dense NumPy, PyTorch, CuPy and DLPack arrays, not {names[0]}")


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def is_lazy(array_type: type) -> bool:
    """Whether it is Dask's array."""
    return hasattr(array_type, "__dask_keys__") and hasattr(array_type, "map_blocks")


def is_watched(a: Any, b: Any) -> bool:
    """Whether PyTorch must see a call on these: for a gradient, or to trace or transform it."""
    if not (hasattr(a, "__torch_dispatch__") or hasattr(b, "__torch_dispatch__")):
        return False
    torch = sys.modules["torch"]
    return (
        torch.compiler.is_dynamo_compiling()  # first, since Dynamo cannot follow the rest
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or (
            (getattr(a, "requires_grad", False) or getattr(b, "requires_grad", False))
            and torch.is_grad_enabled()
        )
    )


FRAMEWORKS = _ByType({DriverArray: DRIVER})


def common_home(signatures: Sequence[Signature]) -> tuple[Framework, int | None]:
    """The framework and device of a call's arrays. On the host, NumPy's mix with any other's."""
    homes = [(signature[0], signature[0].device(signature)) for signature in signatures]
    places = ["the host" if device is None else f"{x.backend}:{device}" for x, device in homes]
    listed = ", ".join(f"{x.name} on {place}" for (x, _), place in zip(homes, places, strict=True))
    if len(set(places)) > 1:
        raise ValueError(f"the arrays are on different devices: {listed}")
    owners = {framework for framework, _ in homes} - {numpy_framework.FRAMEWORK}
    if len(owners) > 1:
        raise TypeError(
            f"the arrays belong to different frameworks, each with its stream: {listed}"
        )
    return (owners.pop() if owners else numpy_framework.FRAMEWORK), homes[0][1]
