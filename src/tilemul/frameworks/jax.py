"""JAX arrays, which come and go through DLPack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from ..layout import DType
from .base import Signature
from .borrowed import Borrowed


class Jax(Borrowed):
    name = "JAX"

    def describe(self, array: Any) -> tuple[Any, int, Signature]:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                f"a JAX tracer ({type(array).__name__}) has no memory yet, and tilemul has no "
                "rules for JAX's transformations: call it outside jit, grad and vmap"
            )
        return super().describe(array)

    def check_writable(self, array: Any) -> None:
        raise TypeError("JAX arrays are immutable: use the array that a call without out= returns")

    def importer(self, like: Any, dtype: DType) -> Callable[[Any], Any]:
        if (narrowed := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
            raise TypeError(
                f"JAX would cut this {dtype} result down to {narrowed}: "
                "set jax_enable_x64, or give a narrower dtype="
            )
        return partial(jax.dlpack.from_dlpack, device=like.device)


FRAMEWORK = Jax()
