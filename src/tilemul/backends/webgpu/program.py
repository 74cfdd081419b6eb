"""A plan that is ready to run: its pipelines, its descriptions of work, and its bind groups."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import wgpu

from ...problem import Plan, Product, Slot
from . import BINDING_STEP
from .errors import reported
from .pool import Memory
from .source import INPUT_BINDINGS

if TYPE_CHECKING:
    from .runtime import Device

Place = tuple[Memory, int]  # and the byte from which the plan's offsets count
Command = tuple[Any, Any, tuple[int, int, int]]  # a pipeline, a bind group and a grid

_KEPT_BIND_GROUPS = 64


class Program:
    def __init__(self, plan: Plan, device: "Device") -> None:
        self.plan, self.device = plan, device
        problem = plan.problem
        self.factor_dtype = None
        if isinstance(problem, Product) and (problem.scales or problem.adds):
            self.factor_dtype = problem.sum_dtype
        # The system's watchdog times a whole submission.
        self.is_long = (
            isinstance(problem, Product) and problem.flops > device.adapter.dispatch_flops
        )
        self.commands: dict[tuple[tuple[int, int], ...], list[Command]] = {}
        with reported("load a plan"):
            self.pipelines = [device.pipeline(step.shader) for step in plan.steps]
            works = b"".join(step.work.ljust(BINDING_STEP, b"\0") for step in plan.steps)
            create = device.handle.create_buffer_with_data
            self.works = create(data=works, usage=wgpu.BufferUsage.UNIFORM) if works else None

    def launch(self, out: Place, inputs: Sequence[Place], factors: tuple[Any, Any]) -> None:
        """Queues the work, and does not wait for it."""
        if not self.plan.steps:
            return
        device = self.device
        places = dict(zip((Slot.OUT, Slot.A, Slot.B), (out, *inputs), strict=False))
        if self.plan.scratch_bytes:
            places[Slot.SCRATCH] = (device.allocate(self.plan.scratch_bytes), 0)
        key = tuple((memory.number, start) for memory, start in places.values())
        with device.launching, reported("run"):
            if key not in self.commands:
                if len(self.commands) * len(self.plan.steps) >= _KEPT_BIND_GROUPS:
                    del self.commands[next(iter(self.commands))]
                self.commands[key] = self._bound(places)
            if self.factor_dtype is not None:
                values = np.array(factors, self.factor_dtype)
                device.handle.queue.write_buffer(device.factors, 0, values)
            commands = self.commands[key]
            for part in ([x] for x in commands) if self.is_long else [commands]:
                device.submit(partial(record_pass, commands=part))

    def _bound(self, places: Mapping[Slot, Place]) -> list[Command]:
        device, commands = self.device, []
        for number, (step, pipeline) in enumerate(
            zip(self.plan.steps, self.pipelines, strict=True)
        ):
            c, *inputs = (
                {"buffer": places[slot][0].buffer, "offset": places[slot][1] + start, "size": size}
                for slot, start, size in step.windows
            )
            work = {"buffer": self.works, "offset": number * BINDING_STEP, "size": BINDING_STEP}
            resources = {0: work, 1: {"buffer": device.factors}, 2: c}
            for binding, window in zip(INPUT_BINDINGS, inputs, strict=False):
                resources[binding] = resources[binding + 1] = window
            group = device.handle.create_bind_group(
                layout=device.bindings(len(inputs)),
                entries=[{"binding": key, "resource": x} for key, x in resources.items()],
            )
            commands.append((pipeline, group, step.grid))
        return commands


def record_pass(encoder: Any, commands: Iterable[Command]) -> None:
    compute = encoder.begin_compute_pass()
    for pipeline, group, grid in commands:
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(*grid)
    compute.end()
