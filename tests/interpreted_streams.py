"""Streams and events for the stand-in GPU, as awkward as CUDA's rules allow.

Nothing runs until the host waits. Then what it waits for runs, mixed at random with the work of
other streams. Work also fails as it is enqueued if it could race with work that neither the host
nor its stream has waited for, or if it reaches outside the memory that its stream may use.
"""

import ctypes
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from tilemul.problem import Copy, Product, Slot

_INTERPRETING = threading.RLock()  # Triton's interpreter patches its language while it runs


def span(address, size):
    return range(address, address + size)


def overlap(xs, ys):
    return any(max(x.start, y.start) < min(x.stop, y.stop) for x in xs for y in ys)


def within(x, ys):
    return any(y.start <= x.start and x.stop <= y.stop for y in ys)


def has_run(counts):
    return all(x.enqueued - len(x.waiting) >= count for x, count in counts.items())


class Work(NamedTuple):
    kind: str
    run: Callable[[], object]
    reads: list[range]
    writes: list[range]


class Timeline:
    """One device's streams."""

    def __init__(self, seed):
        self.streams, self.allocations, self.pinned = {}, {}, []
        self.slow = None  # a stream that falls behind the others
        self.faults = []  # those that are found where nothing can be raised
        self.bytes = {"upload": 0, "download": 0}
        self._random = random.Random(seed)
        self._lock = threading.RLock()

    def stream(self):
        handle = id(self) + len(self.streams)  # no number that a test would name
        return self.streams.setdefault(handle, Stream(self, handle))

    def allocated(self, address, size):
        self.allocations[address] = span(address, size)

    def freed(self, address):
        with self._lock:
            gone = self.allocations.pop(address)
            for stream in self.streams.values():
                stream.usable.pop(address, None)
                if any(overlap([gone], x.reads + x.writes) for x in stream.unfinished):
                    self.faults.append("memory was freed under work that nobody waited for")

    def order(self, first, then):
        """Allocations are made on the default stream, which alone can be waited for in this way."""
        assert first not in self.streams
        if then in self.streams:
            self.streams[then].usable = dict(self.allocations)

    def enqueue(self, stream, work):
        with self._lock:
            for x in filter(None, work.reads + work.writes):
                known = [*stream.usable.values(), *self.pinned]
                assert within(x, known), f"a {work.kind} reaches outside its stream's memory"
            for other in self.streams.values():
                followed = stream.after[other] - (other.enqueued - len(other.unfinished))
                for earlier in list(other.unfinished)[max(followed, 0) :]:
                    races = overlap(work.writes, earlier.reads + earlier.writes)
                    races = races or overlap(work.reads, earlier.writes)
                    assert not races, f"a {work.kind} races with a {earlier.kind}"
            stream.waiting.append((work, stream.after.copy()))
            stream.unfinished.append(work)
            stream.after[stream] += 1

    def wait(self, stream, after):
        """Ends once each stream has run as much as `after` counts."""
        delays = (0, 1e-3, 8e-3) if stream is self.slow else (0, 0, 0, 1e-3)
        time.sleep(self._random.choice(delays))  # other threads may get ahead
        with self._lock, _INTERPRETING:
            while not has_run(after):
                ready = [x for x in self.streams.values() if x.waiting and has_run(x.waiting[0][1])]
                self._random.choice(ready).waiting.popleft()[0].run()
            for other, count in after.items():
                while other.enqueued - len(other.unfinished) < count:
                    other.unfinished.popleft()

    @property
    def is_settled(self):
        return not self.faults and not any(x.unfinished for x in self.streams.values())


class Stream:
    def __init__(self, timeline, handle):
        self.timeline, self.handle = timeline, handle
        self.usable = {}  # the allocations that it is ordered after
        self.after = Counter()  # how much of each stream its next work comes after
        self.waiting = deque()  # not yet run
        self.unfinished = deque()  # perhaps run, but the host cannot know

    @property
    def enqueued(self):
        return self.after[self]

    def upload(self, address, array):
        self._copy("upload", array, address, array.ctypes.data)

    def download(self, array, address):
        self._copy("download", array, array.ctypes.data, address)

    def _copy(self, kind, array, target, source):
        size = array.nbytes
        assert array.flags.c_contiguous
        assert within(span(array.ctypes.data, size), self.timeline.pinned)

        def run():
            ctypes.memmove(target, source, size)
            self.timeline.bytes[kind] += size

        self.timeline.enqueue(self, Work(kind, run, [span(source, size)], [span(target, size)]))

    def mark(self):
        after = self.after.copy()
        return SimpleNamespace(after=after, wait=lambda: self.timeline.wait(self, after))

    def follow(self, mark):
        self.after |= mark.after


class StreamedProgram:
    def __init__(self, timeline, plan, program):
        self.timeline, self.plan, self.program = timeline, plan, program

    def launch(self, stream, values):
        if stream not in self.timeline.streams:
            return self.program.launch(stream, values)
        p = self.plan.problem
        inputs = []
        if isinstance(p, Product):
            inputs = [(p.a, p.m, p.k), (p.b, p.k, p.n)]
        elif isinstance(p, Copy):
            inputs = [(p.a, p.m, p.n)]
        reads = [span(values[x.slot], x.stored_bytes(p.batch, *shape)) for x, *shape in inputs]
        writes = [
            span(values[Slot.OUT], p.result_bytes),
            span(values[Slot.SCRATCH], self.plan.scratch_bytes),
        ]
        assert not overlap(reads, writes) and not overlap(writes[:1], writes[1:])
        work = Work("launch", lambda: self.program.launch(stream, values), reads, writes)
        self.timeline.enqueue(self.timeline.streams[stream], work)
