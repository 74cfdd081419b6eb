"""Puts our kernels into PyTorch's dispatcher, and takes them out again.

They stand where PyTorch's CUDA kernels do: below autograd, autocast and every tracer, and in all
threads, autograd's own among them. Other operations, and other devices, never meet them.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import overrides

# A ROCm build gives its tensors the key "CUDA" too, and has no CUDA version.
DISPATCH_KEY = "CUDA" if torch.version.cuda else None

_lock = threading.Lock()
_holders: set[object] = set()  # the open `accelerate` blocks, and `enable` if it was called
_library: Any = None


def enable() -> None:
    """Runs PyTorch's CUDA products on tilemul where that is faster, until `disable`."""
    _hold(enable)


def disable() -> None:
    """Gives PyTorch its own kernels back, even inside an `accelerate` block."""
    _release(*_holders)


@contextmanager
def accelerate() -> Iterator[None]:
    """`enable`, for a block or as a decorator. It holds for the whole process, and blocks nest."""
    block = object()
    _hold(block)
    try:
        yield
    finally:
        _release(block)


def _hold(holder: object) -> None:
    global _library
    with _lock:
        if _library is None and DISPATCH_KEY is not None:
            _library = _registered(DISPATCH_KEY)
        _holders.add(holder)


def _release(*holders: object) -> None:
    global _library
    with _lock:
        _holders.difference_update(holders)
        if _library is not None and not _holders:
            _library._destroy()  # the dispatcher returns to the kernels that it had before
            _library = None


def _registered(key: str) -> Any:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in overrides.OPERATORS:
            library.impl(name, overrides.kernel(name, key), key, allow_override=True)
    return library
