"""Hopper's own instructions for Triton's interpreter, with the worst timing that they allow.

A program's roles take turns, and each runs until it must wait. A tile is poison from when it is
asked for until its barrier is waited on, and a product reads its tiles only when it is waited for.
So a stage that is read early or released early spoils the result, and a deadlock raises.
"""

import ctypes
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from tensor_cores import accumulate
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.runtime.interpreter import TensorHandle

from tilemul.backends.cuda.launch import element_type
from tilemul.dtypes import resolve

LAYOUTS = (hopper.mbarrier.MBarrierLayout, np.dtype)  # a Map gives its type as its layout
role = threading.local()


def number(x):
    return int(x.handle.data.item() if isinstance(x, tl.tensor) else getattr(x, "value", x))


class Tiles:
    """Shared memory that the tensor memory accelerator fills."""

    def __init__(self, data, other=None):
        self.data, self.shape = data, data.shape
        self.other = other  # the same in the pair's other program

    def index(self, at):
        assert 0 <= number(at) < len(self.data)
        return Tiles(*(x[number(at)] for x in (self.data, self.other) if x is not None))

    def permute(self, order):
        return Tiles(self.data.transpose(order))

    def slice(self, start, length, axis):
        return Tiles(self.data[(*[slice(None)] * axis, slice(start, start + number(length)))])


class Barrier:
    def __init__(self):
        self.phase, self.bytes, self.loads = 0, 0, []
        self.team = [self]

    def init(self, count):
        self.count = self.missing = number(count)

    def arrive(self, pred=True):
        for barrier in self.team:
            barrier.count_down(number(pred))

    def expect(self, size):
        self.bytes += number(size)
        self.count_down(1)

    def count_down(self, count):
        self.missing -= count
        assert self.missing >= 0
        self.advance()

    def advance(self):
        if self.missing == self.bytes == 0:
            self.phase, self.missing = self.phase ^ 1, self.count

    def wait(self, phase):
        while self.loads:
            target, tile = self.loads.pop()
            target[...] = tile
            self.bytes -= tile.nbytes
            self.advance()
        if self.phase == number(phase):
            role.turns.give_way(lambda: self.loads or self.phase != number(phase))
            self.wait(phase)


class Barriers(list):
    def index(self, at):
        assert number(at) >= 0
        return self[number(at)]

    @property
    def shape(self):
        return len(self), 1


def allocate(shape, layout):
    shape = [number(size) for size in shape]
    if isinstance(layout, hopper.mbarrier.MBarrierLayout):
        return Barriers(Barrier() for _ in range(shape[0]))
    return Tiles(np.empty(shape, layout))


class Map:
    """A TileMap, held to the driver's rules."""

    def __init__(self, tile_map, address):
        dtype, (rows, columns), pitch = tile_map.start.dtype, tile_map.shape, tile_map.pitch
        assert address % 16 == pitch * dtype.itemsize % 16 == 0 < columns <= pitch
        assert max(tile_map.box) <= 256 and tile_map.box[1] * dtype.itemsize == 128
        size = ((rows - 1) * pitch + columns) * dtype.itemsize
        memory = (ctypes.c_char * size).from_address(address)
        strides = (pitch * dtype.itemsize, dtype.itemsize)
        self.matrix = np.ndarray((rows, columns), dtype, memory, 0, strides)
        self.dtype, self.layout, self.block_shape = element_type(dtype), dtype, tile_map.tile
        self.block_type = SimpleNamespace(nbytes=int(np.prod(tile_map.tile)) * dtype.itemsize)

    def load(self, corner, barrier, target, pred=True):
        (row, column), tile = map(number, corner), np.zeros_like(target.data)
        assert tile.shape == self.block_shape and column * tile.itemsize % 16 == 0 <= row
        inside = self.matrix[row:, column:][: len(tile), : tile.shape[1]]
        tile[: len(inside), : inside.shape[1]] = inside
        programs = number(pred) * (2 if role.loads_for_both else 1)
        for arrived, data in zip(
            barrier.team[:programs], (target.data, target.other), strict=False
        ):
            data.view(np.uint8)[...] = 0xFF
            arrived.loads.append((data, tile))


class Sum:
    """What the tensor cores are working on."""

    def __init__(self, value=None, work=None):
        self.value, self.work = value, work


def multiply(a, b, total, use_acc=True, is_async=False):
    assert is_async
    before = total if isinstance(total, Sum) else Sum(total.handle.data)

    def work():
        start = before.value if number(use_acc) else np.zeros_like(before.value)
        return accumulate(a.data, b.data, start).astype(start.dtype)

    role.running.append(Sum(work=work))
    return role.running[-1]


def wait_for_products(pending, deps):
    while len(role.running) > pending:
        done = role.running.popleft()
        done.value, done.work = done.work(), None
    (value,) = (x.value for x in deps)
    if value is None:
        return None  # it is still running, and cannot be used
    kind = element_type(resolve(value.dtype))
    return tl.tensor(TensorHandle(value, kind), tl.block_type(kind, list(value.shape)))


class Turns:
    """Runs functions in threads, one at a time."""

    def __init__(self):
        self.lock, self.waiting, self.errors = threading.Condition(), [], []

    def run(self, roles):
        self.left = len(roles)
        threads = [threading.Thread(target=self.play, args=x) for x in roles]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        if self.errors:
            raise self.errors[0]

    def play(self, program, function, arguments):
        role.turns, role.running, role.program, role.loads_for_both = self, deque(), program, False
        with self.lock, np.errstate(all="ignore"):
            try:
                function(*arguments)
            except Exception as error:
                self.errors.append(error)
            self.left -= 1
            self.lock.notify_all()

    def give_way(self, is_ready):
        self.waiting.append(is_ready)
        self.lock.notify_all()
        while not is_ready():
            stuck = len(self.waiting) == self.left and not any(x() for x in self.waiting)
            assert not stuck and not self.errors, "every role is waiting for another"
            self.lock.wait()
        self.waiting.remove(is_ready)


def specialize(partitions, warps, registers):
    """The first program of a pair starts with the second."""
    program = tl.program_id(0)
    roles = [(program, *x) for x in partitions]
    _, work, *_, ring, _ = partitions[0][1]
    if number(work.team) == 2:
        if number(program) % 2 == 0:
            role.first = roles, ring
            return
        first_roles, first_ring = role.first
        roles += first_roles
        for own, other in ((ring, first_ring), (first_ring, ring)):
            own[1].other = other[1].data
            for barrier, twin in zip((*own[2], *own[3]), (*other[2], *other[3]), strict=True):
                barrier.team.append(twin)
    Turns().run(roles)


def install():
    for name in ("init", "arrive", "expect", "wait"):
        setattr(hopper.mbarrier, name, getattr(Barrier, name))
    hopper.tma.async_load = Map.load
    hopper.warpgroup_mma, hopper.warpgroup_mma_wait = multiply, wait_for_products
    hopper.warpgroup_mma_init = lambda total: Sum(total.handle.data)
    gl.warp_specialize = specialize
    gl.program_id = lambda axis: role.program if hasattr(role, "program") else tl.program_id(axis)
