"""The one path from a caller's arrays to a back end: describe, pose, plan, run.

All that follows from shapes, strides and types is worked out once and kept in a Call. A repeated
call costs a lookup, an allocation and its launches.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from . import backends, dtypes, frameworks
from .backends import cuda, webgpu
from .frameworks import FRAMEWORKS, Framework, Signature
from .frameworks.base import out_of_memory
from .frameworks.webgpu import BUFFER_SPACING
from .layout import Layout, overlaps_itself
from .problem import Plan, Product, Slot
from .rules import Request

Factors = tuple[Any, Any]  # alpha and beta
NO_FACTORS = (1, 0)

# A system that overcommits grants any allocation, and kills the process that fills it. Windows
# never does. Twice the memory leaves room for swap.
MOST_HOST_BYTES = math.inf
if hasattr(os, "sysconf"):
    MOST_HOST_BYTES = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def run(request: Request, inputs: tuple[Any, ...], out: Any, factors: Factors = NO_FACTORS) -> Any:
    call, arrays, addresses = _look_up(request, inputs, out)
    if out is None:
        return call.into_new(arrays, addresses)
    if factors is not NO_FACTORS:
        assert isinstance(call.problem, Product)
        dtype = call.problem.sum_dtype
        factors = (
            dtypes.as_factor("alpha", factors[0], dtype),
            dtypes.as_factor("beta", factors[1], dtype),
        )
    framework = FRAMEWORKS[type(out)]
    framework.check_writable(out)
    call.into(arrays, addresses, factors)
    framework.finish_write(out, arrays[-1])
    return out


def inspect(array: Any) -> tuple[Framework, int | None, Layout]:
    """The framework, device and layout of one array."""
    signature = FRAMEWORKS[type(array)].describe(array)[2]
    framework = signature[0]
    return framework, framework.device(signature), framework.layout(signature)


def run_pair(request: Request, a: Any, b: Any) -> Any:
    """`run` for two inputs and no `out`, without its loops: they are a tenth of a small call."""
    a, a_address, a_signature = FRAMEWORKS[type(a)].describe(a)
    b, b_address, b_signature = FRAMEWORKS[type(b)].describe(b)
    call = _prepare(request, False, a_signature, b_signature)
    return call.into_new((a, b), (a_address, b_address))


def run_one(request: Request, a: Any) -> Any:
    """The same for one input."""
    a, address, signature = FRAMEWORKS[type(a)].describe(a)
    return _prepare(request, False, signature).into_new((a,), (address,))


def explain(request: Request, inputs: tuple[Any, ...], out: Any) -> Plan:
    call, _, addresses = _look_up(request, inputs, out)
    return call.plan(addresses)


def _look_up(
    request: Request, inputs: tuple[Any, ...], out: Any
) -> tuple["Call", list[Any], list[int]]:
    arrays, addresses, signatures = [], [], []
    for given in inputs if out is None else (*inputs, out):
        array, address, signature = FRAMEWORKS[type(given)].describe(given)
        arrays.append(array)
        addresses.append(address)
        signatures.append(signature)
    return _prepare(request, out is not None, *signatures), arrays, addresses


@lru_cache(maxsize=2048)
def _prepare(request: Request, has_out: bool, *signatures: Signature) -> "Call":
    framework, device = frameworks.common_home(signatures)
    layouts = [signature[0].layout(signature) for signature in signatures]
    out = layouts.pop() if has_out else None
    if out is not None and overlaps_itself(out):
        raise ValueError(
            f"the array to write, of shape {out.shape} with strides {out.strides}, "
            "has elements that share memory"
        )
    backends.check_name(request.backend)
    if device is None:
        return HostCall(request, framework, layouts, out)
    if request.backend not in (None, framework.backend):
        raise ValueError(
            f"backend={request.backend!r} cannot work on arrays on {framework.backend}:{device}, "
            "and device arrays are never copied through the host"
        )
    kind = AdapterCall if framework.backend == "webgpu" else DeviceCall
    return kind(request, framework, layouts, out, device)


if hasattr(os, "register_at_fork"):  # a child cannot use its parent's GPU
    os.register_at_fork(after_in_child=_prepare.cache_clear)


class Call(ABC):
    """A checked request. Arrays and addresses come as the inputs, then `out` if there is one."""

    def __init__(
        self,
        request: Request,
        framework: Framework,
        inputs: Sequence[Layout],
        out: Layout | None,
        device: int | None,
    ) -> None:
        self.request = request
        self.framework = framework
        self.problem, self.result, self.new_axes = request.pose(inputs, out)
        self.allocate = framework.allocator(self.result.shape, self.result.dtype, device)

    @abstractmethod
    def plan(self, addresses: Sequence[int]) -> Plan: ...

    @abstractmethod
    def into(self, arrays: Sequence[Any], addresses: Sequence[int], factors: Factors) -> None: ...

    @abstractmethod
    def into_new(self, arrays: Sequence[Any], addresses: Sequence[int]) -> Any: ...


class HostCall(Call):
    """Host arrays reach a back end as NumPy arrays. One that is a GPU copies them compactly."""

    def __init__(
        self, request: Request, framework: Framework, inputs: Sequence[Layout], out: Layout | None
    ) -> None:
        compact = [layout.compacted() for layout in inputs]
        super().__init__(request, framework, compact, out and out.compacted(), None)
        self._is_too_large = self.problem.result_bytes > MOST_HOST_BYTES
        self._kept: tuple[backends.Backend, Plan] | None = None

    def _route(self) -> tuple[backends.Backend, Plan]:
        if self._kept is None or self._kept[1].is_stale():
            request = self.request
            self._kept = backends.for_host_arrays(self.problem, request.backend, request.kernel)
        return self._kept

    def plan(self, addresses: Sequence[int]) -> Plan:
        return self._route()[1]

    def into(self, arrays: Sequence[Any], addresses: Sequence[int], factors: Factors) -> None:
        backend, plan = self._route()
        views = [FRAMEWORKS[type(array)].as_numpy(array) for array in arrays]
        if any(self.new_axes):
            views = list(map(np.expand_dims, views, self.new_axes))
        out = views.pop()
        if out.size:
            backend.run_on_host(plan, views, out, factors)

    def into_new(self, arrays: Sequence[Any], addresses: Sequence[int]) -> Any:
        if self._is_too_large:
            raise out_of_memory(self.result.shape, self.result.dtype, None)
        out, _ = self.allocate()
        self.into((*arrays, out), addresses, NO_FACTORS)
        return out[()] if out.ndim == 0 else out  # NumPy gives a scalar for two vectors


class DeviceCall(Call):
    """Arrays on a CUDA device are used where they lie, on their framework's current stream."""

    def __init__(
        self,
        request: Request,
        framework: Framework,
        inputs: Sequence[Layout],
        out: Layout | None,
        device: int,
    ) -> None:
        super().__init__(request, framework, inputs, out, device)
        self.ordinal = device
        self.device = cuda.device(device)
        self.spans = [layout.span() for layout in (*inputs, out) if layout] if out else []
        self.programs: dict[tuple[bool, int], tuple[Any, Any]] = {}

    def plan(self, addresses: Sequence[int]) -> Plan:
        return self._plan(self._aliased(addresses), 0)

    def into(self, arrays: Sequence[Any], addresses: Sequence[int], factors: Factors) -> None:
        self._launch(self._aliased(addresses), (*factors, addresses[-1], *addresses[:-1]))

    def into_new(self, arrays: Sequence[Any], addresses: Sequence[int]) -> Any:
        out, address = self.allocate()
        self._launch(False, (1, 0, address, *addresses))
        return out

    def _aliased(self, addresses: Sequence[int]) -> bool:
        if not self.spans:
            return False
        start, end = addresses[-1] + self.spans[-1][0], addresses[-1] + self.spans[-1][1]
        return any(
            address + low < end and start < address + high
            for address, (low, high) in zip(addresses[:-1], self.spans, strict=False)
        )

    def _plan(self, aliased: bool, thrift: int) -> Plan:
        problem = replace(self.problem, aliased=aliased)
        return cuda.plan_on(self.device, problem, self.request.kernel, thrift)

    def _load(self, aliased: bool, thrift: int) -> tuple[Any, Any]:
        """The program, and the allocator of its scratch if it needs any."""
        plan = self._plan(aliased, thrift)
        size = plan.scratch_bytes
        allocate = size and self.framework.scratch_allocator(size, self.ordinal)
        return self.programs.setdefault((aliased, thrift), (self.device.load(plan), allocate))

    def _launch(self, aliased: bool, values: tuple[Any, ...], thrift: int = 0) -> None:
        program, allocate = self.programs.get((aliased, thrift)) or self._load(aliased, thrift)
        try:
            # The allocator orders its reuse by stream, so scratch may be dropped once enqueued.
            _scratch, address = allocate() if allocate else (None, 0)
        except MemoryError:
            if thrift == cuda.MOST_THRIFT:
                raise
            return self._launch(aliased, values, thrift + 1)
        program.launch(self.framework.stream(self.ordinal), (address, *values))


class AdapterCall(Call):
    """Arrays on the WebGPU adapter are used where they lie, on its queue."""

    def __init__(
        self,
        request: Request,
        framework: Framework,
        inputs: Sequence[Layout],
        out: Layout | None,
        device: int,
    ) -> None:
        super().__init__(request, framework, inputs, out, device)
        self.device = webgpu.device()
        self.device.check_size(0 if out else self.problem.result_bytes)
        self.inputs = len(inputs)
        self.programs: dict[tuple[bool, tuple[int, ...]], Any] = {}

    def plan(self, addresses: Sequence[int]) -> Plan:
        return self._plan(*self._placing(addresses))

    def into(self, arrays: Sequence[Any], addresses: Sequence[int], factors: Factors) -> None:
        placing = self._placing(addresses)
        if placing not in self.programs:
            self.programs[placing] = self.device.load(self._plan(*placing))
        *inputs, out = ((x.memory, x.offset - x.offset % webgpu.BINDING_STEP) for x in arrays)
        self.programs[placing].launch(out, inputs, factors)

    def into_new(self, arrays: Sequence[Any], addresses: Sequence[int]) -> Any:
        out, address = self.allocate()
        self.into((*arrays, out), (*addresses, address), NO_FACTORS)
        return out

    def _placing(self, addresses: Sequence[int]) -> tuple[bool, tuple[int, ...]]:
        """Whether `out` is aliased, and each array's offset from where it can be bound.

        A dispatch cannot read and write one buffer, so sharing one counts as an overlap.
        """
        inputs, (out,) = addresses[: self.inputs], addresses[self.inputs :] or (0,)
        aliased = any(address // BUFFER_SPACING == out // BUFFER_SPACING for address in inputs)
        return aliased, tuple(address % webgpu.BINDING_STEP for address in (out, *inputs))

    def _plan(self, aliased: bool, offsets: tuple[int, ...]) -> Plan:
        by_slot = dict(zip((Slot.OUT, Slot.A, Slot.B), offsets, strict=False))
        problem = replace(self.problem, aliased=aliased)
        return webgpu.plan_on(self.device, problem, self.request.kernel, by_slot)
