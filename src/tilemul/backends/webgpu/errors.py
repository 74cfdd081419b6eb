"""wgpu's errors as the built-in kinds."""

from collections.abc import Iterator
from contextlib import contextmanager

import wgpu


@contextmanager
def reported(action: str) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, wgpu.GPUPipelineError) as error:
        cause = " ".join(str(error).split())
        if "device is lost" in cause:
            raise RuntimeError(
                f"could not {action}: the WebGPU device was lost, with every Matrix on it. "
                "Start the process again"
            ) from None
        # Some of wgpu's failures to allocate come as validation errors.
        is_full = isinstance(error, MemoryError) or "not enough memory" in cause.lower()
        kind = MemoryError if is_full else RuntimeError
        raise kind(f"could not {action} on the WebGPU adapter: {cause}") from None
