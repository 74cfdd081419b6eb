"""Runs a tiling: host arrays pass through the GPU while it works on the tiles before them.

    fill threads    host array -> pinned buffer
    the caller                    pinned buffer -> device buffer, kernels
    fetch thread                                   device buffer -> pinned buffer
    drain threads                                                   pinned buffer -> host array

Streams wait for each other on the device, so no thread has to wake between a copy and a kernel.
Chunks take the pinned buffers in turn, which lets threads fill a lap ahead and drain a lap behind.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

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
from .link import THREADS

if TYPE_CHECKING:
    from .runtime import Device
    from .streams import Mark

_STEPS_AHEAD = 16  # that are on the streams before the oldest has ended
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


class _Chunk(NamedTuple):
    """A part of a tile that fits a pinned buffer."""

    host: HostArray
    box: Box
    address: int  # on the device
    is_last: bool

    def within(self, buffer: np.ndarray) -> np.ndarray:
        return np.ndarray(shape_of(self.box), self.host.array.dtype, buffer)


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
        self._fillers, self._fetcher, self._drainers = (
            ThreadPoolExecutor(count, "tilemul") for count in (THREADS, 1, THREADS)
        )
        self._to_fill = (
            chunk
            for step in self._tiling.schedule()
            for place in step.places
            if place.upload
            for chunk in self._chunks(place, step)
        )
        self._filling: deque[tuple[_Chunk, np.ndarray, Future[None]]] = deque()
        self._draining: deque[tuple[np.ndarray, Future[None] | None]] = deque(
            (buffer, None) for buffer in self._link.incoming
        )
        # The last that read each device buffer.
        self._launches: dict[int, Mark] = {}
        self._downloads: dict[int, Future[Mark]] = {}

    def through(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._release)
            for wait in (True, False):  # after an error, all stop before any is waited for
                for pool in (self._fillers, self._fetcher, self._drainers):
                    stack.callback(pool.shutdown, wait, cancel_futures=True)
            for buffer in self._link.outgoing:
                self._start_filling(buffer, None)
            running: deque[Mark] = deque()
            steps = self._tiling.schedule()
            for _ in tracked(range(self._cut.steps), self._cut.steps):
                while len(running) < _STEPS_AHEAD and (step := next(steps, None)):
                    running.append(self._enqueue(step))
                running.popleft().wait()
            for download in self._downloads.values():
                download.result()
            self._finish_draining()

    def _release(self) -> None:
        for stream in self._link.streams:  # after an error, they may still be running
            stream.mark().wait()
        del self._memory  # which a traceback would keep

    def _enqueue(self, step: Step) -> "Mark":
        """Returns the end of its kernels."""
        up, work, result = self._link.up, self._link.work, step.places[-1]
        if download := self._downloads.pop(result.offset, None):
            (up if result.upload else work).follow(download.result())
        for place in step.places:
            if place.upload:
                work.follow(self._upload(place))
        problem, start, factors = self._cut.problem, self._memory.address, self._factors
        if isinstance(problem, Product) and self._cut.cuts_sum:
            factors = (dtypes.as_factor("alpha", 1, problem.sum_dtype),) * 2
        offsets = {place.array.slot: place.offset for place in step.places}
        addresses = (start + offsets.get(slot, 0) for slot in (Slot.OUT, Slot.A, Slot.B))
        values = (start + self._tiling.buffer_bytes, *factors, *addresses)
        self._programs[shape_of(step.box), step.continues].launch(work.handle, values)
        launched = work.mark()
        self._launches |= dict.fromkeys(offsets.values(), launched)
        if step.download:
            self._downloads[result.offset] = self._fetcher.submit(self._download, step, launched)
        return launched

    def _chunks(self, place: Place, step: Step) -> Iterator[_Chunk]:
        host, start = self._hosts[place.array.slot], self._memory.address + place.offset
        # Threads take turns to run Python, so chunks are as large as will keep them all at work.
        share = place.array.buffer_bytes(self._cut.sizes) // THREADS
        size = min(max(share, _LEAST_CHUNK_BYTES), self._link.buffer_bytes)
        *chunks, last = host.chunks(step.box, size)
        for offset, box in (*chunks, last):
            yield _Chunk(host, box, start + offset, offset == last[0])

    def _upload(self, place: Place) -> "Mark":
        """Sends the next tile that was filled in, and returns its end."""
        up = self._link.up
        if place.offset in self._launches:
            up.follow(self._launches[place.offset])
        while True:
            chunk, buffer, filled = self._filling.popleft()
            filled.result()
            up.upload(chunk.address, chunk.within(buffer))
            sent = up.mark()
            self._start_filling(buffer, sent)
            if chunk.is_last:
                return sent

    def _start_filling(self, buffer: np.ndarray, sent: "Mark | None") -> None:
        def fill(chunk: _Chunk) -> None:
            if sent:
                sent.wait()
            for here, there in chunk.host.pairs(chunk.box, chunk.within(buffer)):
                there[...] = here

        if chunk := next(self._to_fill, None):
            self._filling.append((chunk, buffer, self._fillers.submit(fill, chunk)))

    def _download(self, step: Step, launched: "Mark") -> "Mark":
        """Returns the end of the device's part."""
        down = self._link.down
        if self._cut.adds_on_host:
            self._finish_draining()
        down.follow(launched)
        for chunk in self._chunks(step.places[-1], step):
            buffer, drained = self._draining[0]
            if drained:
                drained.result()
            down.download(chunk.within(buffer), chunk.address)
            received = down.mark()
            draining = self._drainers.submit(self._drain, chunk, buffer, received, step)
            self._draining[0] = buffer, draining
            self._draining.rotate(-1)
        return received

    def _finish_draining(self) -> None:
        for _, drained in self._draining:
            if drained:
                drained.result()

    @np.errstate(all="ignore")  # Inf and NaN are results like any other
    def _drain(self, chunk: _Chunk, buffer: np.ndarray, received: "Mark", step: Step) -> None:
        received.wait()
        problem = self._cut.problem
        for here, there in chunk.host.pairs(chunk.box, chunk.within(buffer)):
            if not (isinstance(problem, Product) and self._cut.cuts_sum):
                here[...] = there
            elif problem.modulus and step.box[-1].start:
                parts = here.astype(np.uint64), there.astype(np.uint64)
                here[...] = add_modular(*parts, problem.modulus)
            else:
                finish(problem, there, here, self._factors)
