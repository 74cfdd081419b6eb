"""Launches a plan's kernels through the CUDA driver."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from cuda.bindings import driver

from .compiler import Binary
from .errors import checked
from .graph import Graph
from .launch import Factor, Launch, Multiple, Pointer, TileMap, leaves

if TYPE_CHECKING:
    from .runtime import Device

_TRITON_SCRATCH_POINTERS = [0, 0]  # Triton ends every kernel's parameters with these
_EACH_THREADS_STREAM = 2  # one name for many streams
_SHORT_SECONDS = 100e-6  # a longer plan hides the time that its launches take on the host
_RUNS_BEFORE_A_GRAPH = 16  # by then, launches have cost about as much as building one


class BoundStep(Protocol):
    def aim(self, stream: int) -> None: ...

    def fill(self, values: Sequence[Any]) -> None: ...

    @property
    def enqueue(self) -> Callable[[], tuple[Any, ...]]: ...


class Program:
    """A plan, ready to launch."""

    def __init__(self, owner: "Device", launches: Sequence[BoundStep], seconds: float) -> None:
        self._owner = owner
        self._context = int(owner.context)
        self._launches = launches
        self._lock = threading.Lock()  # the launches' parameter blocks are reused
        self._stream: int | None = None
        self._values: tuple[Any, ...] | None = None
        self._kernels = [x.as_node for x in launches if isinstance(x, Bound)]
        self._suits_a_graph = 1 < len(self._kernels) == len(launches) and seconds < _SHORT_SECONDS
        self._graph: Graph | None = None
        self._runs = 0  # on this stream

    def launch(self, stream: int, values: tuple[Any, ...]) -> None:
        """Enqueues the plan, with one value for each Slot."""
        if int(driver.cuCtxGetCurrent()[1] or 0) != self._context:
            with self._owner.current():
                return self.launch(stream, values)
        with self._lock:
            if stream != self._stream:
                self._stream = None  # in case this is interrupted
                self._graph, self._runs = None, 0
                for launch in self._launches:
                    launch.aim(stream)
                self._stream = stream
            if values != self._values:  # in a loop, allocators tend to repeat their addresses
                self._values = None
                for launch in self._launches:
                    launch.fill(values)
                if self._graph:
                    self._graph.refresh()
                self._values = values
            graph = self._graph or (self._suits_a_graph and self._graph_if_due(stream))
            for step in (graph,) if graph and graph.can_run() else self._launches:
                result = step.enqueue()
                if result[0]:
                    checked(result)

    def _graph_if_due(self, stream: int) -> Graph | None:
        self._runs += 1
        if self._runs == _RUNS_BEFORE_A_GRAPH and stream != _EACH_THREADS_STREAM:
            with suppress(MemoryError):  # the launches need none
                self._graph = Graph(self._owner, self._kernels, stream)
        return self._graph


class Bound:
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
        self._sources = [
            (int(p.slot), getattr(p, "part", "real"), getattr(p, "offset", 0)) for p in varying
        ]
        self._pack = struct.Struct("<" + "".join(map(_cell_format, varying))).pack_into
        self._maps = [
            (i, _MapEncoder(p)) for i, p in enumerate(parameters) if isinstance(p, TileMap)
        ]
        self._config, self.as_node = driver.CUlaunchConfig(), driver.CUDA_KERNEL_NODE_PARAMS()
        for config in (self._config, self.as_node):
            config.gridDimX, config.gridDimY, config.gridDimZ = launch.programs, 1, 1
            config.blockDimX, config.blockDimY, config.blockDimZ = binary.threads, 1, 1
            config.sharedMemBytes = binary.shared_bytes
        table = ctypes.addressof(self._table)
        self.as_node.func, self.as_node.kernelParams = function, table
        self.enqueue = partial(driver.cuLaunchKernelEx, self._config, function, table, 0)

    def aim(self, stream: int) -> None:
        self._config.hStream = driver.CUstream(stream)

    def fill(self, values: Sequence[Any]) -> None:
        numbers = [getattr(values[slot], part) + offset for slot, part, offset in self._sources]
        self._pack(self._cells, 0, *numbers)
        for index, encoder in self._maps:
            self._table[index] = encoder(values)


def parameters_of(launch: Launch) -> list[Any]:
    """What the machine code takes, in order."""
    found: list[Any] = []
    for _, leaf in leaves(launch.arguments):
        if isinstance(leaf, Multiple):
            found.append(leaf.value)
        elif isinstance(leaf, TileMap):  # Triton follows a descriptor with its shape and strides
            found += (leaf, *leaf.shape, leaf.pitch, 1)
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
        return checked(
            driver.cuTensorMapEncodeTiled(
                getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
                2,
                address,
                [driver.cuuint64_t(size) for size in reversed(self._map.shape)],
                [driver.cuuint64_t(self._map.pitch * itemsize)],
                [driver.cuuint32_t(size) for size in reversed(self._map.box)],
                [driver.cuuint32_t(1)] * 2,
                driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
                driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )
