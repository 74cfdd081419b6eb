"""Products with too few results in a matrix to fill a tile, such as a batch of dot products.

The results of the whole batch are numbered along their rows, and a program takes a run of them.
Each is summed by one thread, or where sums are long, by the lanes of a warp. Nothing is staged:
neighbours find their shared operands in the cache.

A modular sum is kept exactly, as sums of each product's 32-bit words, and reduced once.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Product
from ..gpu import CYCLE_SECONDS, Gpu
from ..launch import LAUNCH_SECONDS, Launch, Route, Scratch
from .complexes import in_real_parts, write_complex
from .costs import moving_seconds, overlapped, plain_rate, segment_counts
from .layouts import LANES, blocked, indices
from .modular import BY_A_WORD, Modulus, modulus_of, product_of_sizes, reduced, residue
from .tiles import (
    Factors,
    Segments,
    View,
    addresses,
    biased,
    depth_of,
    factors_of,
    matrix_start,
    product_arguments,
    sum_across,
    write_result,
)
from .words import LINE

_LONGEST = 1 << 29  # terms whose words can be summed


@gluon.jit
def locate_results(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    results: gl.tensor,
    COUNT: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> tuple[gl.tensor, ...]:
    """For each result: its lines, its address, its number of terms (-1 past the end), its place."""
    flat = gl.program_id(0).to(results.dtype) * COUNT + indices(COUNT, 1, LAYOUT)
    line, column = flat // c.columns, flat % c.columns
    index, row = line // c.rows, line % c.rows
    return (
        addresses(matrix_start(a, batch, index), a, row, 0),
        addresses(matrix_start(b, batch, index), b, column, 0),
        addresses(matrix_start(c, batch, index), c, row, column),
        gl.where(flat < results, depth_of(a, segments, index), -1),
        row,
        column,
    )


@gluon.jit
def real_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    results: gl.tensor,
    longest: gl.tensor,
    SUM: gl.constexpr,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
) -> None:
    a_at, b_at, where, depth, row, column = locate_results(
        a, b, c, batch, segments, results, SHAPE[1], LAYOUT
    )
    sums = gl.zeros(SHAPE, SUM, LAYOUT)
    for done in range(0, longest, SHAPE[0]):
        k = done + indices(SHAPE[0], 0, LAYOUT)
        left = gl.load(addresses(a_at, a, 0, k), k < depth, 0)
        sums += left.to(SUM) * gl.load(addresses(b_at, b, 0, k), k < depth, 0).to(SUM)
    total = biased(sum_across(sums, 0), c, row, column, factors)
    write_result(where, total, depth >= 0, factors)


@gluon.jit
def complex_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    results: gl.tensor,
    longest: gl.tensor,
    SUM: gl.constexpr,
    IS_COMPLEX: gl.tuple,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
) -> None:
    a_at, b_at, where, depth, _, _ = locate_results(
        a, b, c, batch, segments, results, SHAPE[1], LAYOUT
    )
    real, imaginary = gl.zeros(SHAPE, SUM, LAYOUT), gl.zeros(SHAPE, SUM, LAYOUT)
    for done in range(0, longest, SHAPE[0]):
        k = done + indices(SHAPE[0], 0, LAYOUT)
        left, right = addresses(a_at, a, 0, k), addresses(b_at, b, 0, k)
        a_real, b_real = gl.load(left, k < depth, 0).to(SUM), gl.load(right, k < depth, 0).to(SUM)
        real += a_real * b_real
        if IS_COMPLEX[0]:
            a_imaginary = gl.load(left + 1, k < depth, 0).to(SUM)
            imaginary += a_imaginary * b_real
        if IS_COMPLEX[1]:
            b_imaginary = gl.load(right + 1, k < depth, 0).to(SUM)
            imaginary += a_real * b_imaginary
        if IS_COMPLEX[0] and IS_COMPLEX[1]:
            real -= a_imaginary * b_imaginary
    real, imaginary = gl.sum(real, 0, keep_dims=True), gl.sum(imaginary, 0, keep_dims=True)
    write_complex(where, real, imaginary, depth >= 0, factors)


@gluon.jit
def add_words(
    low: gl.tensor, high: gl.tensor, x: gl.tensor, negative: gl.tensor
) -> tuple[gl.tensor, gl.tensor]:
    lower, higher = (x & 0xFFFFFFFF).to(gl.int64), (x >> 32).to(gl.int64)
    return low + gl.where(negative, -lower, lower), high + gl.where(negative, -higher, higher)


@gluon.jit
def modular_product(
    a: View,
    b: View,
    c: View,
    batch: gl.tuple,
    segments: Segments,
    factors: Factors,
    modulus: Modulus,
    results: gl.tensor,
    longest: gl.tensor,
    WIDE: gl.constexpr,
    SHAPE: gl.tuple,
    LAYOUT: gl.constexpr,
) -> None:
    a_at, b_at, where, depth, _, _ = locate_results(
        a, b, c, batch, segments, results, SHAPE[1], LAYOUT
    )
    first, second = gl.zeros(SHAPE, gl.int64, LAYOUT), gl.zeros(SHAPE, gl.int64, LAYOUT)
    third, fourth = gl.zeros(SHAPE, gl.int64, LAYOUT), gl.zeros(SHAPE, gl.int64, LAYOUT)
    for done in range(0, longest, SHAPE[0]):
        k = done + indices(SHAPE[0], 0, LAYOUT)
        left = gl.load(addresses(a_at, a, 0, k), k < depth, 0)
        right = gl.load(addresses(b_at, b, 0, k), k < depth, 0)
        negative = (left < 0) != (right < 0)
        low, high = product_of_sizes(left, right)
        first, second = add_words(first, second, low, negative)
        if WIDE:
            third, fourth = add_words(third, fourth, high, negative)
    words = (fourth, third, second, first)
    total = gl.sum(words[0 if WIDE else 2], 0, keep_dims=True)
    for word in gl.static_range(1 if WIDE else 3, 4):
        total = residue(total, modulus, BY_A_WORD) + gl.sum(words[word], 0, keep_dims=True)
    write_result(where, reduced(total, modulus), depth >= 0, factors)


class Tiling(NamedTuple):
    own: int  # terms for each thread and step
    sharers: int  # threads for each sum

    @property
    def shape(self) -> tuple[int, int]:
        return self.own * self.sharers, 128 // self.sharers


TILINGS = (Tiling(1, 1), Tiling(4, 1), Tiling(4, 8), Tiling(4, 32), Tiling(4, 128))


def launches(t: Tiling, p: Product, scratch: Scratch) -> list[Launch]:
    results = p.matrices * p.m * p.n
    programs = ceil_div(results, t.shape[1])
    layout = blocked((t.sharers, t.shape[1]), (1, 1), (0, 1))
    common = {"results": results, "longest": p.k, "SHAPE": t.shape, "LAYOUT": layout}
    if p.modulus:
        wide = p.a.dtype.itemsize + p.b.dtype.itemsize > 8
        common |= product_arguments(p) | {"modulus": modulus_of(p), "WIDE": wide}
        return [Launch.of(modular_product, programs, **common)]
    if p.c.dtype.kind != "c":
        return [Launch.of(real_product, programs, **common, **product_arguments(p))]
    kinds = tuple(x.dtype.kind == "c" for x in (p.a, p.b))
    common |= product_arguments(in_real_parts(p), 1) | {"factors": factors_of(p)}
    return [Launch.of(complex_product, programs, IS_COMPLEX=kinds, **common)]


def _term_cycles(t: Tiling, p: Product, gpu: Gpu) -> float:
    """For a warp. Most go on loads, by the cache lines that its lanes read from."""
    parts, cycles = 1 + (p.c.dtype.kind == "c"), 15 if p.modulus else 3.0
    cycles += LANES / plain_rate(p, gpu) / CYCLE_SECONDS / parts
    for x, lines in ((p.a, min(p.m, ceil_div(LANES, p.n))), (p.b.T, min(p.n, LANES))):
        along_k = abs(x.column) <= abs(x.row) or not x.row
        if p.m * p.n < LANES and x.batch[-1]:  # a warp spans several matrices
            lines *= LANES // (p.m * p.n)
        apart = ceil_div(lines, t.sharers) if along_k else min(t.sharers, LANES)
        pitch = max(abs(x.row), abs(x.column)) if x.row else abs(x.batch[-1])
        cycles += 0.8 * apart * min(1, pitch * x.dtype.itemsize / LINE)
    return cycles * parts


def routes(p: Product, gpu: Gpu) -> Iterator[Route]:
    for t in TILINGS:
        step, count = t.shape
        programs = ceil_div(p.matrices * p.m * p.n, count)
        moving = moving_seconds(p, gpu, 0.8, programs, ceil_div(count, p.n), count)
        step_cycles = t.own * _term_cycles(t, p, gpu)
        for wanted in segment_counts(p, programs, [8 * gpu.processors], shortest=max(256, step)):
            segments = max(wanted, ceil_div(p.k, _LONGEST))
            steps = ceil_div(ceil_div(p.k, segments), step)
            turns = ceil_div(programs * segments, gpu.processors)
            cycles = 4 * (steps * step_cycles + (100 if p.modulus else 30))
            waiting = ceil_div(turns, 8) * (steps + 2) * 0.4e-6
            busy = turns * cycles * CYCLE_SECONDS
            seconds = overlapped(busy, waiting, moving)
            yield Route(1.5 * LAUNCH_SECONDS + 0.88 * seconds, partial(launches, t), segments)
