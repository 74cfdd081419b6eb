"""Runs a tiling: host arrays pass through the GPU while it works on the tiles before them.

    fill threads    host array -> pinned buffer -> device buffer
    launch thread                                  kernels
    drain threads                                  device buffer -> pinned buffer -> host array

A copy waits for the last launch that used its device buffer, and a launch for the last copies of
its buffers. Meanwhile, fill threads run ahead into their pinned buffers. Jobs wait only for earlier
ones and threads take them in order, so none waits forever.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import dtypes
from ...problem import Product, Slot
from ...scale.blocks import Box, shape_of
from ...scale.choice import Choice
from ...scale.host_tiles import HostArray
from ...scale.progress import tracked
from ...scale.results import add_modular, apart_from, finish
from ...scale.tiling import Place, Step
from .host_plan import CAP_VARIABLE
from .link import RECEIVERS, SENDERS

if TYPE_CHECKING:
    from .runtime import Device
    from .streams import Mark

Job = Future[Any]

_STEPS_AHEAD = 16  # that are handed to the threads before the oldest has ended
_LEAST_CHUNK_BYTES = 1 << 20  # a smaller one is not worth a thread
_TURN = threading.Lock()  # calls share the link, and together they must keep under the cap


def run(
    device: "Device",
    choice: Choice,
    inputs: Sequence[np.ndarray],
    out: np.ndarray,
    factors: tuple[Any, Any],
) -> None:
    # A single step has read all of its inputs before it writes.
    read_late = inputs if choice.tiling.cut.steps > 1 else ()
    with _TURN, apart_from(read_late, out) as result:
        _Run(device, choice, (result, *inputs), factors).through()


class _Run:
    """One call. Whatever can be refused is done on construction, before any write."""

    def __init__(
        self,
        device: "Device",
        choice: Choice,
        arrays: Sequence[np.ndarray],
        factors: tuple[Any, Any],
    ) -> None:
        self._tiling, self._cut, self._factors = choice.tiling, choice.tiling.cut, factors
        self._hosts = {
            x.slot: HostArray(arrays[x.slot - Slot.OUT], x, self._cut.sizes)
            for x in self._cut.arrays
        }
        self._programs = {kind: device.load(plan) for kind, plan in choice.plans.items()}
        self._link = device.link
        try:
            self._memory = device.allocate(choice.device_bytes)
        except MemoryError as error:
            raise MemoryError(f"{error}: set {CAP_VARIABLE} to what is free") from None
        for stream in self._link.streams:
            device.order(0, stream.handle)  # the allocation is made on the default stream
        # The latest jobs on each device buffer.
        self._copies: dict[int, list[Job]] = defaultdict(list)
        self._launches: dict[int, list[Job]] = defaultdict(list)
        self._last_downloads: list[Job] = []

    def through(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._release)
            pools = [ThreadPoolExecutor(count, "tilemul") for count in (SENDERS, 1, 1, RECEIVERS)]
            for wait in (True, False):  # after an error, all stop before any is waited for
                for pool in pools:
                    stack.callback(pool.shutdown, wait, cancel_futures=True)
            running: deque[list[Job]] = deque()
            steps = self._tiling.schedule()
            for _ in tracked(range(self._cut.steps), self._cut.steps):
                while len(running) < _STEPS_AHEAD and (step := next(steps, None)):
                    running.append(self._submit(step, *pools))
                for job in running.popleft():
                    job.result()

    def _release(self) -> None:
        self._link.work.mark().wait()  # after an error, kernels may still be running
        del self._memory  # which a traceback would keep

    def _submit(
        self, step: Step, fill: Executor, launch: Executor, watch: Executor, drain: Executor
    ) -> list[Job]:
        """Returns the jobs with which the step ends."""
        for place in step.places:
            if place.upload:
                before = self._launches[place.offset] + self._copies[place.offset]
                self._copy(fill, before, self._upload, place, step)
        copies = [job for place in step.places for job in self._copies.pop(place.offset, ())]
        launched = launch.submit(self._launch, copies, step)
        # Another thread waits for the kernels, so that the next launch can queue up behind them.
        done = [watch.submit(lambda: launched.result().wait())]
        for place in step.places:
            self._launches[place.offset] = done
        if not step.download:
            return done
        before = done + self._last_downloads if self._cut.adds_on_host else done
        self._last_downloads = self._copy(drain, before, self._download, step.places[-1], step)
        return self._last_downloads

    def _copy(
        self,
        pool: Executor,
        before: list[Job],
        move: Callable[[list[Job], HostArray, Box, int, Step], None],
        place: Place,
        step: Step,
    ) -> list[Job]:
        host, start = self._hosts[place.array.slot], self._memory.address + place.offset
        # Threads take turns to run Python, so chunks are as large as will keep them all at work.
        share = place.array.buffer_bytes(self._cut.sizes) // SENDERS
        chunks = host.chunks(step.box, min(max(share, _LEAST_CHUNK_BYTES), self._link.buffer_bytes))
        jobs = [pool.submit(move, before, host, x, start + offset, step) for offset, x in chunks]
        self._copies[place.offset] = jobs
        return jobs

    def _upload(
        self, before: list[Job], host: HostArray, chunk: Box, address: int, step: Step
    ) -> None:
        with self._link.sending(address, shape_of(chunk), host.array.dtype) as dense:
            for here, there in host.pairs(chunk, dense):
                there[...] = here
            _wait_for(before)

    def _launch(self, before: list[Job], step: Step) -> "Mark":
        _wait_for(before)
        problem, start, factors = self._cut.problem, self._memory.address, self._factors
        if isinstance(problem, Product) and self._cut.cuts_sum:
            factors = (dtypes.as_factor("alpha", 1, problem.sum_dtype),) * 2
        offsets = {place.array.slot: place.offset for place in step.places}
        addresses = (start + offsets.get(slot, 0) for slot in (Slot.OUT, Slot.A, Slot.B))
        values = (start + self._tiling.buffer_bytes, *factors, *addresses)
        self._programs[shape_of(step.box), step.continues].launch(self._link.work.handle, values)
        return self._link.work.mark()

    @np.errstate(all="ignore")  # Inf and NaN are results like any other
    def _download(
        self, before: list[Job], host: HostArray, chunk: Box, address: int, step: Step
    ) -> None:
        _wait_for(before)
        problem = self._cut.problem
        with self._link.receiving(address, shape_of(chunk), host.array.dtype) as dense:
            for here, there in host.pairs(chunk, dense):
                if not (isinstance(problem, Product) and self._cut.cuts_sum):
                    here[...] = there
                elif problem.modulus and step.box[-1].start:
                    parts = here.astype(np.uint64), there.astype(np.uint64)
                    here[...] = add_modular(*parts, problem.modulus)
                else:
                    finish(problem, there, here, self._factors)


def _wait_for(jobs: list[Job]) -> None:
    """Raises if one of them has failed."""
    for job in jobs:
        job.result()
