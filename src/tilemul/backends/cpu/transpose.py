"""Transposes on the CPU: NumPy's copies, in blocks that fit the cache, on every core."""

import itertools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ... import inplace
from ...layout import ceil_div
from ...scale.blocks import blocks, count_blocks, lies_across, steps_within
from ...scale.progress import tracked

_CACHED_BYTES = 32 << 10
_CACHED_LINES = 512  # a row that gathers from this many leaves them in cache for the next row
_BLOCK_BYTES = 256 << 10
_WHOLE_BYTES = 1 << 20  # up to this, blocks cost more than they save
_SLAB_BYTES = 512 << 20  # the threads meet after this much, which lets an interrupt in
_LARGE_BYTES = 16 << 20  # under this, threads and staging cost more than they save
_THREAD_BYTES = 4 << 20  # the least for each
_MOST_THREADS = min(os.cpu_count() or 1, 16)  # memory is saturated before that


def _each(function: Callable[[Any], None], items: Iterable[Any], size: int) -> None:
    """NumPy copies without the GIL. A pool for each call is safe across forks."""
    items = list(items)
    threads = min(_MOST_THREADS, size // _THREAD_BYTES) if size >= _LARGE_BYTES else 1

    def share(first: int) -> None:
        count = ceil_div(len(items), threads)
        for item in items[first * count : (first + 1) * count]:
            function(item)

    if threads == 1:
        return share(0)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, range(threads)))


def _square_steps(shape: tuple[int, ...], room: int) -> list[int]:
    """The shape of a block that is about square in the last two axes, where those are large."""
    room = max(room, 1)
    side = 1 << room.bit_length() // 2
    columns = min(shape[-1], max(side, room // shape[-2]))
    return [*steps_within(shape[:-1], room // columns), columns]


def _blocks(shape: tuple[int, ...], itemsize: int) -> Iterable[tuple[slice, ...]]:
    return blocks(shape, _square_steps(shape, _BLOCK_BYTES // itemsize))


def _staged(block: np.ndarray) -> np.ndarray:
    """The block in cache, read along its memory. Its rows are padded to spread over cache sets."""
    if min(block.shape[-2:]) < 32 or not lies_across(block):
        return block
    *batch, rows, columns = block.shape
    pitch = rows + 64 // block.itemsize
    staged = np.empty((*batch, columns, pitch), block.dtype)[..., :rows].swapaxes(-1, -2)
    staged[...] = block
    return staged


def copy(source: np.ndarray, target: np.ndarray, conj: bool = False) -> None:
    """`source` broadcasts."""
    if target.nbytes <= _CACHED_BYTES:  # NumPy minds an overlap by itself
        return _move(source, target, conj)
    if source.shape != target.shape:  # the call takes as long as copying 100 KiB
        source = np.broadcast_to(source, target.shape)
    if np.may_share_memory(source, target):
        source = source.copy("K")
    if target.nbytes <= _SLAB_BYTES:
        return _copy_slab(source, target, conj)
    steps = _square_steps(target.shape, _SLAB_BYTES // target.itemsize)
    for slab in tracked(blocks(target.shape, steps), count_blocks(target.shape, steps)):
        _copy_slab(source[slab], target[slab], conj)


def _copy_slab(source: np.ndarray, target: np.ndarray, conj: bool) -> None:
    # Rows that are a multiple of 1 KiB apart fall on the same few sets of the cache.
    collides = source.strides[-1] % 1024 == 0
    misses_cache = lies_across(source) and (collides or source.shape[-1] > _CACHED_LINES)
    stages = misses_cache and (collides or target.nbytes >= _LARGE_BYTES)

    def move(index: tuple[slice, ...]) -> None:
        _move(_staged(source[index]) if stages else source[index], target[index], conj)

    is_straight = not (misses_cache or _gains_by_columns(source))
    is_small = target.nbytes < (_BLOCK_BYTES if stages else _WHOLE_BYTES)
    if is_small or (is_straight and target.nbytes < _LARGE_BYTES):
        move(())
    elif is_straight:  # its blocks serve only to share the work
        steps = steps_within(target.shape, _THREAD_BYTES // target.itemsize)
        _each(move, blocks(target.shape, steps), target.nbytes // 2)
    else:
        _each(move, _blocks(target.shape, target.itemsize), target.nbytes)


def _move(block: np.ndarray, place: np.ndarray, conj: bool) -> None:
    if conj:
        np.conjugate(block, out=place)
    elif place.nbytes > _CACHED_BYTES and _gains_by_columns(block):
        for column in range(block.shape[-1]):
            place[..., column] = block[..., column]
    else:
        place[...] = block


def _gains_by_columns(block: np.ndarray) -> bool:
    """NumPy's inner loop runs along the rows, unless they join up, however short they are."""
    rows, columns = block.shape[-2:]
    is_short = 1 < columns <= min(8, 32 // block.itemsize)
    return is_short and rows >= 32 and not block.flags.c_contiguous


def square_in_place(x: np.ndarray) -> None:
    def swap(index: tuple[slice, ...]) -> None:
        *batch, rows, columns = index
        mirror = (*batch, columns, rows)
        one, other = (
            np.array(_staged(x[i].swapaxes(-1, -2)), copy=True, order="C") for i in (index, mirror)
        )
        x[mirror], x[index] = one, other

    side = int((_BLOCK_BYTES // x.itemsize) ** 0.5)
    cuts = [slice(i, i + side) for i in range(0, x.shape[-1], side)]
    batch = x.shape[:-2]  # matrices smaller than a block go several at a time
    batches = blocks(batch, steps_within(batch, side**2 // x.shape[-1] ** 2))
    pairs = itertools.combinations_with_replacement(cuts, 2)
    _each(swap, ((*batch, *pair) for pair, batch in itertools.product(pairs, batches)), x.nbytes)


def rectangle_in_place(x: np.ndarray) -> None:
    m, n = x.shape[-2:]
    steps, scratch_size = inplace.schedule(x.size // (m * n), m, n, x.itemsize)
    data, scratch = x.reshape(-1, copy=False), np.empty(scratch_size, x.dtype)

    def block(where: inplace.Block, shape: tuple[int, ...]) -> np.ndarray:
        start = (scratch if where.in_scratch else data)[where.start :]
        return as_strided(start, shape, [stride * x.itemsize for stride in where.strides])

    for step in steps:
        if isinstance(step, inplace.Move):
            copy(block(step.source, step.shape), block(step.target, step.shape))
        else:
            _move_chunks(step, data, scratch)


def _move_chunks(step: inplace.Deal | inplace.Sort, data: np.ndarray, scratch: np.ndarray) -> None:
    start, count, height, width, spare = step.panels
    rows = data[start : start + width * (count * height + spare)].reshape(width, -1)
    slots = rows[:, : count * height].reshape(width, count, height, copy=False)
    if isinstance(step, inplace.Deal):
        places = divmod(step.panel * width + (step.panel + np.arange(width) * count) % width, count)
        held = scratch[: width * height].reshape(width, height)
        batch = max(1, _BLOCK_BYTES // held[0].nbytes)
        for part in (slice(i, i + batch) for i in range(0, width, batch)):
            index = tuple(place[part] if batch > 1 else place[part.start] for place in places)
            if step.undo:
                held[part] = slots[index]
            else:
                slots[index] = held[part]
        return

    def sort(index: tuple[slice, ...]) -> None:
        places = np.arange(width)[index[0], None]
        final = np.arange(count) * width + places
        ends = [
            (*divmod(slot, count), index[1]) for slot in (final, final % count * width + places)
        ]
        slots[ends[step.undo]] = slots[ends[not step.undo]]

    _each(sort, _blocks((width, height), count * data.itemsize), rows.nbytes)
