"""The CUDA driver's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver


def checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        is_full = result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        kind = MemoryError if is_full else RuntimeError
        raise kind(f"the CUDA driver failed with {result[0].name}")
    return result[-1]


@contextmanager
def unseen_by_captures() -> Iterator[None]:
    """For calls that allocate or free, which are errors while any thread captures a graph."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(before)
