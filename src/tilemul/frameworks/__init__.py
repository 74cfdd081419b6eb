"""The array libraries that tilemul knows. One is imported only when its arrays turn up."""

import importlib
from collections.abc import Sequence

import numpy as np

from . import numpy as numpy_framework
from .base import Framework, Signature
from .driver import DRIVER, DriverArray

__all__ = ["DRIVER", "FRAMEWORKS", "Framework", "Signature", "common_home"]

_MODULES = {"torch.Tensor": "torch", "cupy.ndarray": "cupy"}
_NUMPY_TAKES = (np.ndarray, np.generic, list, tuple, int, float, complex)


class _ByType(dict[type, Framework]):
    def __missing__(self, array_type: type) -> Framework:
        self[array_type] = found = _find(array_type)
        return found


def _find(array_type: type) -> Framework:
    names = [f"{base.__module__}.{base.__qualname__}" for base in array_type.__mro__]
    for name in names:
        if name in _MODULES:
            module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
            if module.takes(array_type):
                return module.FRAMEWORK
    if issubclass(array_type, _NUMPY_TAKES) and "numpy.ma.MaskedArray" not in names:
        return numpy_framework.FRAMEWORK
    raise TypeError(f"tilemul takes dense NumPy, PyTorch and CuPy arrays, not {names[0]}")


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
