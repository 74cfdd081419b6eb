"""Buffers that are kept for reuse, so that a repeated call makes no buffer and no bind group."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

MOST_IDLE_BYTES = 512 << 20
MOST_IDLE_BUFFERS = 64


class Memory:
    """A buffer, which goes back to its pool when this is dropped."""

    def __init__(self, number: int, buffer: Any) -> None:
        self.number = number  # no other buffer ever has it
        self.buffer = buffer


class Pool:
    """The queue runs work in order, so a buffer can be reused while work on it is still pending.

    Buffers come back from any thread, and in the middle of any statement, which rules out a lock.
    Whoever pops one from `idle` owns it.
    """

    def __init__(self, create: Callable[[int], Any], wait: Callable[[], None]) -> None:
        self._create, self._wait = create, wait
        self._numbers = itertools.count(1)
        self._dropped_bytes = 0
        self.idle: dict[int, Any] = {}  # from the longest idle to the latest

    @property
    def idle_bytes(self) -> int:
        return sum(buffer.size for buffer in self.idle.copy().values())

    def take(self, size: int) -> Memory:
        for number, buffer in reversed(self.idle.copy().items()):
            if size <= buffer.size <= size + size // 8 and self.idle.pop(number, None):
                return self._lend(number, buffer)
        # Dropped buffers live until their work is done, and a loop can run far ahead of that.
        if self._dropped_bytes > MOST_IDLE_BYTES:
            self._settle()
        try:
            buffer = self._create(size)
        except MemoryError:
            for number in self.idle.copy():
                self._drop(number)
            self._settle()
            buffer = self._create(size)
        return self._lend(next(self._numbers), buffer)

    def _lend(self, number: int, buffer: Any) -> Memory:
        memory = Memory(number, buffer)
        weakref.finalize(memory, self._give_back, number, buffer).atexit = False
        return memory

    def _give_back(self, number: int, buffer: Any) -> None:
        self.idle[number] = buffer
        for victim in [number] if buffer.size > MOST_IDLE_BYTES else self.idle.copy():
            if self.idle_bytes <= MOST_IDLE_BYTES and len(self.idle) <= MOST_IDLE_BUFFERS:
                break
            self._drop(victim)

    def _drop(self, number: int) -> None:
        if buffer := self.idle.pop(number, None):
            self._dropped_bytes += buffer.size
            buffer.destroy()  # bind groups that are kept would keep its memory too

    def _settle(self) -> None:
        self._dropped_bytes = 0
        self._wait()
