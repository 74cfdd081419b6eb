"""The adapter in use: its memory, its pipelines and its queue."""

import os
import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import wgpu

from ...layout import round_up
from . import BINDING_STEP
from .adapter import APPLE, DISCRETE, INTEGRATED, SOFTWARE, Adapter
from .boxes import MOST_INDEX
from .errors import reported
from .pool import Memory, Pool
from .program import Program, record_pass
from .source import INPUT_BINDINGS, Shader, part_text

TRANSFER_BYTES = 64 << 20  # at a time, since wgpu stages each transfer in a buffer of its own

_APIS = ("Metal", "Vulkan", "D3D12")  # OpenGL lists the same hardware again, with less of it
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_starting = threading.Lock()


def device() -> "Device":
    with _starting:  # arrays on two devices could not meet
        found = _device()
    if found is None:
        raise RuntimeError(
            "no Metal, Vulkan or Direct3D 12 adapter was found: on Linux, install a Vulkan driver"
        )
    if found.process != os.getpid():
        raise RuntimeError("WebGPU cannot be used after a fork: start processes with 'spawn'")
    return found


@cache
def _device() -> "Device | None":
    adapters = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in _APIS]
    best = min(adapters, key=lambda x: _KINDS.index(x.info["adapter_type"]), default=None)
    return best and Device(best)


def _described(found: Any) -> Adapter:
    api, limits = found.info["backend_type"], found.limits
    shares_memory = APPLE if found.info["device"].startswith("Apple") else INTEGRATED
    return Adapter(
        f"{found.info['device']} through {api}",
        {"DiscreteGPU": DISCRETE, "CPU": SOFTWARE}.get(found.info["adapter_type"], shares_memory),
        "subgroup" in found.features,
        limits["max-buffer-size"],
        min(limits["max-storage-buffer-binding-size"], MOST_INDEX),
        limits["max-compute-workgroup-storage-size"],
        limits["max-compute-workgroups-per-dimension"],
        flushes=found.info["adapter_type"] != "CPU",
    )


class Device:
    def __init__(self, found: Any) -> None:
        self.process = os.getpid()
        self.adapter = _described(found)
        with reported("start"):
            features = ["subgroup"] if self.adapter.has_subgroups else []
            self.handle = found.request_device_sync(required_features=features)
            usage = _STORAGE | wgpu.BufferUsage.UNIFORM
            self.factors = self.handle.create_buffer(size=16, usage=usage)
        self.launching = threading.Lock()  # so that a launch meets its own factors
        self.pool = Pool(self._create, self.wait)
        self.bindings = cache(self._bindings)
        self.pipeline = cache(self._pipeline)
        self.load = lru_cache(maxsize=256)(lambda plan: Program(plan, self))

    def check_size(self, size: int) -> None:
        if round_up(size, BINDING_STEP) > self.adapter.buffer_bytes:
            raise MemoryError(
                f"no room for {size:,} bytes: a buffer on {self.adapter.name} "
                f"holds {self.adapter.buffer_bytes:,} at most"
            )

    def allocate(self, size: int) -> Memory:
        self.check_size(size)
        return self.pool.take(round_up(max(size, 1), BINDING_STEP))

    def _create(self, size: int) -> Any:
        with reported(f"allocate {size:,} bytes"):
            return self.handle.create_buffer(size=size, usage=_STORAGE)

    def submit(self, record: Callable[[Any], None]) -> None:
        """Queues what `record` puts in a command encoder."""
        with reported("run"):
            encoder = self.handle.create_command_encoder()
            record(encoder)
            # `finish` reports a lost device, on which `submit` would abort the process.
            self.handle.queue.submit([encoder.finish()])

    def wait(self) -> None:
        """Until the queue is empty. Unlike wgpu's own wait, a read reports a lost device."""
        with reported("wait"):
            self.handle.queue.read_buffer(self.factors)

    def clear(self, memory: Memory) -> None:
        self.submit(lambda encoder: encoder.clear_buffer(memory.buffer))

    def upload(self, array: np.ndarray) -> Memory:
        """A copy of a dense array."""
        raw, memory = array.reshape(-1).view(np.uint8), self.allocate(array.nbytes)
        for start in range(0, raw.size, TRANSFER_BYTES):
            part = raw[start : start + TRANSFER_BYTES]
            if start:
                self.wait()
            with reported(f"upload {raw.size:,} bytes"):
                words = np.pad(part, (0, -part.size % 4)) if part.size % 4 else part
                self.handle.queue.write_buffer(memory.buffer, start, words)
        return memory

    def download(self, array: np.ndarray, memory: Memory, offset: int = 0) -> None:
        """Fills a dense array, once all work so far is done."""
        raw, skew = array.reshape(-1).view(np.uint8), offset % 4
        for start in range(0, raw.size, TRANSFER_BYTES):
            part = raw[start : start + TRANSFER_BYTES]
            with reported(f"download {raw.size:,} bytes"):
                size = round_up(skew + part.size, 4)
                words = self.handle.queue.read_buffer(memory.buffer, offset - skew + start, size)
            part[...] = np.frombuffer(words, np.uint8, part.size, skew)

    def _bindings(self, inputs: int) -> Any:
        """The layout of a bind group: the work, the factors, c, and each input twice."""
        kinds = {0: "uniform", 1: "uniform", 2: "storage"}
        kinds |= {x + i: "read-only-storage" for x in INPUT_BINDINGS[:inputs] for i in (0, 1)}
        entries = [
            {"binding": binding, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for binding, kind in kinds.items()
        ]
        return self.handle.create_bind_group_layout(entries=entries)

    def _pipeline(self, shader: Shader) -> Any:
        groups = [self.bindings(shader.inputs)]
        return self._compile(
            shader.text(), self.handle.create_pipeline_layout(bind_group_layouts=groups)
        )

    def _compile(self, text: str, layout: Any) -> Any:
        stage = {"module": self.handle.create_shader_module(code=text), "entry_point": "main"}
        return self.handle.create_compute_pipeline(layout=layout, compute=stage)

    @cached_property
    def subgroup_size(self) -> int | None:
        """As a shader sees it: the adapter's own figures are wrong. No plan depends on it."""
        if not self.adapter.has_subgroups:
            return None
        memory, size = self.allocate(4), np.zeros(1, np.uint32)

        def record(encoder: Any) -> None:
            pipeline = self._compile(part_text("subgroup_size"), "auto")
            entries = [{"binding": 0, "resource": {"buffer": memory.buffer}}]
            layout = pipeline.get_bind_group_layout(0)
            group = self.handle.create_bind_group(layout=layout, entries=entries)
            record_pass(encoder, [(pipeline, group, (1, 1, 1))])

        self.submit(record)
        self.download(size, memory)
        return int(size[0])
