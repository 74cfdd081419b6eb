"""The CUDA driver: devices, memory and launches."""

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver

from ...problem import Plan
from .compiler import Binary, Variant, binaries
from .gpu import Gpu
from .launch import Factor, Launch, Multiple, Pointer, TileMap, leaves

_Attribute = driver.CUdevice_attribute
_TRITON_SCRATCH_POINTERS = [0, 0]  # Triton ends every kernel's parameters with these


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        kind = (
            MemoryError if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        )
        raise kind(f"the CUDA driver failed with {result[0].name}")
    return result[-1]


def device(ordinal: int) -> "Device":
    found = _device(ordinal)
    if found.process != os.getpid():
        raise RuntimeError("CUDA cannot be used after a fork: start processes with 'spawn'")
    return found


@cache
def _device(ordinal: int) -> "Device":
    try:
        _checked(driver.cuInit(0))
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise RuntimeError(f"no NVIDIA GPU and driver were found ({reason})") from None
    return Device(ordinal)


def _identify(handle: Any) -> Gpu:
    def attribute(name: str) -> int:
        key = getattr(_Attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(driver.cuDeviceGetAttribute(key, handle))

    transfers_per_second = 2e3 * attribute("MEMORY_CLOCK_RATE")
    return Gpu(
        name=_checked(driver.cuDeviceGetName(128, handle)).partition(b"\0")[0].decode(),
        arch=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        processors=attribute("MULTIPROCESSOR_COUNT"),
        memory_bytes=_checked(driver.cuDeviceTotalMem(handle)),
        bytes_per_second=transfers_per_second * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8,
    )


class Device:
    """One GPU, through the primary context that PyTorch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        handle = _checked(driver.cuDeviceGet(ordinal))
        self.gpu = _identify(handle)
        self.gpu.check_supported()
        self.ordinal = ordinal
        self.process = os.getpid()
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(handle))
        self._functions: dict[Variant, tuple[Any, Binary]] = {}

    @staticmethod
    def count() -> int:
        return _checked(driver.cuDeviceGetCount())

    @contextmanager
    def current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def allocate(self, size: int) -> "Memory":
        """Memory of our own, for use on the default stream."""
        with self.current():
            try:
                address = _checked(driver.cuMemAllocFromPoolAsync(max(size, 1), self._pool, 0))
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
        pool = _checked(driver.cuMemPoolCreate(where))
        kept = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(
            driver.cuMemPoolSetAttribute(pool, kept, driver.cuuint64_t(self.gpu.memory_bytes // 32))
        )
        return pool

    def upload(self, address: int, array: np.ndarray) -> None:
        with self.current():
            _checked(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download(self, array: np.ndarray, address: int) -> None:
        with self.current():
            _checked(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def clear(self, address: int, size: int) -> None:
        with self.current():
            _checked(driver.cuMemsetD8Async(address, 0, size, 0))

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what is on the stream `first` now."""
        with self.current():
            event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                _checked(driver.cuEventRecord(event, first))
                _checked(driver.cuStreamWaitEvent(then, event, 0))
            finally:
                driver.cuEventDestroy(event)

    def load(self, plan: Plan) -> "Program":
        variants = [Variant.of(launch) for launch in plan.steps]
        if missing := list(set(variants) - self._functions.keys()):
            for variant, binary in zip(missing, binaries(missing, self.gpu.arch), strict=True):
                self._functions[variant] = self._function(binary), binary
        pairs = zip(plan.steps, variants, strict=True)
        return Program(self, [_Bound(step, *self._functions[variant]) for step, variant in pairs])

    def _function(self, binary: Binary) -> Any:
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self.current():
            module = _checked(driver.cuModuleLoadData(binary.cubin))
            function = _checked(driver.cuModuleGetFunction(module, binary.name.encode()))
            _checked(driver.cuFuncSetAttribute(function, limit, binary.shared_bytes))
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


class Program:
    """A plan, ready to launch."""

    def __init__(self, owner: Device, launches: Sequence["_Bound"]) -> None:
        self._owner = owner
        self._context = int(owner.context)
        self._launches = launches
        self._lock = threading.Lock()  # the launches' parameter blocks are reused
        self._stream: int | None = None
        self._values: tuple[Any, ...] | None = None

    def launch(self, stream: int, values: tuple[Any, ...]) -> None:
        """Enqueues the plan, with one value for each Slot."""
        if int(driver.cuCtxGetCurrent()[1] or 0) != self._context:
            with self._owner.current():
                return self.launch(stream, values)
        with self._lock:
            if stream != self._stream:
                self._stream = None  # in case this is interrupted
                for launch in self._launches:
                    launch.config.hStream = driver.CUstream(stream)
                self._stream = stream
            if values != self._values:  # in a loop, allocators tend to repeat their addresses
                self._values = None
                for launch in self._launches:
                    launch.fill(values)
                self._values = values
            for launch in self._launches:
                result = driver.cuLaunchKernelEx(
                    launch.config, launch.function, launch.parameters, 0
                )
                if result[0]:
                    _checked(result)


class _Bound:
    """One launch with its parameters laid out, so that a run writes only those that change."""

    def __init__(self, launch: Launch, function: Any, binary: Binary) -> None:
        parameters = parameters_of(launch)
        if len(parameters) != binary.parameters:
            raise RuntimeError(
                f"Triton compiled {binary.name} with {binary.parameters} parameters "
                f"where tilemul passes {len(parameters)}"
            )
        # Each parameter has a cell of 8 bytes, of which a 4-byte one uses the first half. Those
        # that change come first, so that one `pack_into` writes them all.
        changing = [i for i, p in enumerate(parameters) if isinstance(p, Pointer | Factor)]
        fixed = [i for i, p in enumerate(parameters) if isinstance(p, int)]
        self._cells = (ctypes.c_int64 * len(parameters))(
            *[0] * len(changing), *(parameters[i] for i in fixed)
        )
        self._table = (ctypes.c_void_p * len(parameters))()
        for cell, index in enumerate(changing + fixed):
            self._table[index] = ctypes.addressof(self._cells) + 8 * cell
        varying = [parameters[index] for index in changing]
        self._sources = [(int(p.slot), getattr(p, "offset", 0)) for p in varying]
        self._pack = struct.Struct("<" + "".join(map(_cell_format, varying))).pack_into
        self._maps = [
            (i, _MapEncoder(p)) for i, p in enumerate(parameters) if isinstance(p, TileMap)
        ]
        self.function, self.config = function, driver.CUlaunchConfig()
        self.config.gridDimX, self.config.gridDimY, self.config.gridDimZ = launch.programs, 1, 1
        self.config.blockDimX, self.config.blockDimY, self.config.blockDimZ = binary.threads, 1, 1
        self.config.sharedMemBytes = binary.shared_bytes
        self.parameters = ctypes.addressof(self._table)

    def fill(self, values: Sequence[Any]) -> None:
        self._pack(self._cells, 0, *[values[slot] + offset for slot, offset in self._sources])
        for index, encoder in self._maps:
            self._table[index] = encoder(values)


def parameters_of(launch: Launch) -> list[Any]:
    """What the machine code takes, in order."""
    found: list[Any] = []
    for _, leaf in leaves(launch.arguments):
        if isinstance(leaf, Multiple):
            found.append(leaf.value)
        elif isinstance(leaf, TileMap):  # Triton follows a descriptor with its shape and strides
            found += (leaf, *leaf.shape, leaf.shape[1], 1)
        elif isinstance(leaf, int | Pointer | Factor):
            found.append(leaf)
    return found + _TRITON_SCRATCH_POINTERS


def _cell_format(parameter: Pointer | Factor) -> str:
    if isinstance(parameter, Pointer):
        return "Q"
    return {"float32": "f4x", "float64": "d", "uint64": "Q"}.get(parameter.dtype.name, "q")


class _MapEncoder:
    """Encodes a TileMap, again only if its address has changed. Allocators mostly repeat it."""

    def __init__(self, tile_map: TileMap) -> None:
        self._map = tile_map
        self._slot, self._offset = int(tile_map.start.slot), tile_map.start.offset
        self._address = self._pointer = 0

    def __call__(self, values: Sequence[Any]) -> int:
        address = values[self._slot] + self._offset
        if address != self._address:
            self._encoded = self._encode(address)
            self._address, self._pointer = address, self._encoded.getPtr()
        return self._pointer

    def _encode(self, address: int) -> Any:
        itemsize = self._map.start.dtype.itemsize
        return _checked(
            driver.cuTensorMapEncodeTiled(
                getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
                2,
                address,
                [driver.cuuint64_t(size) for size in reversed(self._map.shape)],
                [driver.cuuint64_t(self._map.shape[1] * itemsize)],
                [driver.cuuint32_t(size) for size in reversed(self._map.tile)],
                [driver.cuuint32_t(1)] * 2,
                driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
                driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )
