"""CUDA streams of our own, and the events by which the host waits for them."""

import weakref
from typing import TYPE_CHECKING

import numpy as np
from cuda.bindings import driver

from .errors import checked

if TYPE_CHECKING:
    from .runtime import Device

# A thread that waits sleeps, and leaves its core to those that copy.
_EVENT_FLAGS = (
    driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC | driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
)


class Stream:
    """It lasts as long as the process. Its copies take dense, pinned arrays and do not wait."""

    def __init__(self, owner: "Device") -> None:
        self._owner = owner
        with owner.current():
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            self.handle = int(checked(driver.cuStreamCreate(flags)))

    def upload(self, address: int, array: np.ndarray) -> None:
        with self._owner.current():
            checked(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.handle))

    def download(self, array: np.ndarray, address: int) -> None:
        with self._owner.current():
            checked(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.handle))

    def follow(self, mark: "Mark") -> None:
        """Later work waits for the mark, on the device."""
        with self._owner.current():
            checked(driver.cuStreamWaitEvent(self.handle, mark.event, 0))

    def mark(self) -> "Mark":
        return Mark(self._owner, self.handle)


class Mark:
    """The end of what is on a stream now."""

    def __init__(self, owner: "Device", stream: int) -> None:
        self._owner = owner
        with owner.current():
            self.event = checked(driver.cuEventCreate(_EVENT_FLAGS))
            weakref.finalize(self, driver.cuEventDestroy, self.event).atexit = False
            checked(driver.cuEventRecord(self.event, stream))

    def wait(self) -> None:
        with self._owner.current():
            checked(driver.cuEventSynchronize(self.event))
