"""The CUDA driver: devices and their memory."""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

from ...problem import Plan
from .compiler import Binary, Variant, binaries
from .errors import checked
from .gpu import Gpu
from .launch import Gemm, Launch, Step
from .link import Link
from .program import Bound, BoundStep, Program
from .streams import Stream

if TYPE_CHECKING:
    from .cublas import Cublas

_Attribute = driver.CUdevice_attribute


def device(ordinal: int) -> "Device":
    found = _device(ordinal)
    if found.process != os.getpid():
        raise RuntimeError("CUDA cannot be used after a fork: start processes with 'spawn'")
    return found


@cache
def _device(ordinal: int) -> "Device":
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise RuntimeError(f"no NVIDIA GPU and driver were found ({reason})") from None
    return Device(ordinal)


def _identify(handle: Any) -> Gpu:
    def attribute(name: str) -> int:
        key = getattr(_Attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(driver.cuDeviceGetAttribute(key, handle))

    transfers_per_second = 2e3 * attribute("MEMORY_CLOCK_RATE")
    return Gpu(
        name=checked(driver.cuDeviceGetName(128, handle)).partition(b"\0")[0].decode(),
        arch=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        processors=attribute("MULTIPROCESSOR_COUNT"),
        memory_bytes=checked(driver.cuDeviceTotalMem(handle)),
        bytes_per_second=transfers_per_second * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8,
    )


class Device:
    """One GPU, through the primary context that PyTorch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        handle = checked(driver.cuDeviceGet(ordinal))
        self.gpu = _identify(handle)
        self.gpu.check_supported()
        self.ordinal = ordinal
        self.process = os.getpid()
        self.context = checked(driver.cuDevicePrimaryCtxRetain(handle))
        self._functions: dict[Variant, tuple[Any, Binary]] = {}

    @staticmethod
    def count() -> int:
        return checked(driver.cuDeviceGetCount())

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def allocate(self, size: int) -> "Memory":
        """Memory of our own, for use on the default stream."""
        with self.current():
            try:
                address = checked(driver.cuMemAllocFromPoolAsync(max(size, 1), self._pool, 0))
            except MemoryError:
                raise MemoryError(f"no room for {size:,} more bytes on the {self.gpu}") from None
        return Memory(self, int(address))

    @cached_property
    def _pool(self) -> Any:
        """It keeps a little of what is freed, since fresh memory costs more than most calls."""
        where = driver.CUmemPoolProps()
        where.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        where.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        where.location.id = self.ordinal
        pool = checked(driver.cuMemPoolCreate(where))
        kept = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(
            driver.cuMemPoolSetAttribute(pool, kept, driver.cuuint64_t(self.gpu.memory_bytes // 32))
        )
        return pool

    def pin(self, size: int) -> np.ndarray:
        """Bytes on the host that the GPU can copy by itself. They last as long as the process."""
        with self.current():
            try:
                address = checked(driver.cuMemHostAlloc(size, 0))
            except MemoryError:
                raise MemoryError(f"no room on the host to pin {size:,} bytes") from None
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def stream(self) -> Stream:
        return Stream(self)

    @cached_property
    def link(self) -> Link:
        return Link(self)

    @cached_property
    def cublas(self) -> "Cublas | None":
        from .cublas import load

        with self.current():
            return load()

    def upload(self, address: int, array: np.ndarray) -> None:
        with self.current():
            checked(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download(self, array: np.ndarray, address: int) -> None:
        with self.current():
            checked(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def clear(self, address: int, size: int) -> None:
        with self.current():
            checked(driver.cuMemsetD8Async(address, 0, size, 0))

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what is on the stream `first` now."""
        with self.current():
            event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                checked(driver.cuEventRecord(event, first))
                checked(driver.cuStreamWaitEvent(then, event, 0))
            finally:
                driver.cuEventDestroy(event)

    def load(self, plan: Plan) -> Program:
        variants = [Variant.of(x) if isinstance(x, Launch) else None for x in plan.steps]
        if missing := list({x for x in variants if x} - self._functions.keys()):
            for variant, binary in zip(missing, binaries(missing, self.gpu.arch), strict=True):
                self._functions[variant] = self._function(binary), binary
        return Program(self, list(map(self._bound, plan.steps, variants)), plan.seconds)

    def _bound(self, step: Step, variant: Variant | None) -> BoundStep:
        if isinstance(step, Gemm):
            assert self.cublas
            return self.cublas.bound(step)
        assert variant
        return Bound(step, *self._functions[variant])

    def _function(self, binary: Binary) -> Any:
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self.current():
            module = checked(driver.cuModuleLoadData(binary.cubin))
            function = checked(driver.cuModuleGetFunction(module, binary.name.encode()))
            checked(driver.cuFuncSetAttribute(function, limit, binary.shared_bytes))
        return function


class Memory:
    """Device memory that is freed with its last reference."""

    def __init__(self, owner: Device, address: int) -> None:
        self.address = address
        self._lent: list[bool] = []
        weakref.finalize(self, self._free, owner, address, self._lent).atexit = False

    def lend(self) -> None:
        """Another library may now use it, on streams that we cannot see."""
        self._lent[:] = [True]

    @staticmethod
    def _free(owner: Device, address: int, lent: list[bool]) -> None:
        if owner.process == os.getpid():
            with owner.current():
                if lent:
                    driver.cuCtxSynchronize()
                driver.cuMemFreeAsync(address, 0)
