"""Random cases that nobody tuned to, and what their rows come to."""

import math
import random
import statistics
from collections.abc import Iterator, Sequence
from itertools import count, islice

from .. import dtypes
from .arrays import LAYOUTS, Arrays
from .cases import Case
from .run import OURS, Row

_LONG_SECONDS = 100e-6  # from here on, a ratio says more than a difference
_LARGEST_SIZE = 2**20
# The most multiply-adds and bytes in a case. NumPy's integer product is slow.
_ON_GPU, _ON_HOST = (2**38, 2**30), (2**27, 2**25)


def cases(seed: int, number: int, arrays: Arrays) -> list[Case]:
    """The same seed gives the same problems on any GPU, and smaller ones on any CPU."""
    rng = random.Random(seed)
    drawn = (_draw(rng, arrays.holders) for _ in count())
    limits = _ON_GPU if arrays.on_gpu else _ON_HOST
    return list(islice((case for case in drawn if _fits(case, *limits)), number))


def _draw(rng: random.Random, holders: Sequence[str]) -> Case:
    def size() -> int:
        """Log-uniform. Half are rounded, since programs favour multiples of eight."""
        exact = int(_LARGEST_SIZE ** rng.random())
        return exact - exact % 8 if rng.random() < 0.5 and exact > 8 else exact

    is_product = rng.random() < 0.8
    sizes = (size(), size(), size())[: 2 + is_product]
    batch = size() if rng.random() < 0.4 else None
    dtype = rng.choice(dtypes.NAMES)
    names = ("a", "b")[: 1 + is_product]
    layouts = {name: rng.choice(LAYOUTS) if rng.random() < 0.6 else "dense" for name in names}
    if batch and is_product and rng.random() < 0.3:
        layouts[rng.choice(names)] = "broadcast"
    layout = ", ".join(f"{name} {x}" for name, x in layouts.items() if x != "dense") or "dense"
    holder = rng.choice(("PyTorch", "CuPy", "Matrix"))
    unfit = {"CuPy": dtype == "bfloat16", "Matrix": "stepped" in layout or "offset" in layout}
    held = holder if holder in holders and not unfit[holder] else None
    operation = "matmul" if is_product else "transpose"
    return Case(operation, sizes, dtype, batch, layout=layout, holder=held)


def _fits(case: Case, most_terms: int, most_bytes: int) -> bool:
    matrices, (m, k, n) = case.batch or 1, (*case.sizes, 1)[:3]
    elements = m * k + k * n + m * n if case.operation == "matmul" else 2 * m * k
    size = matrices * elements * dtypes.resolve(case.dtype).itemsize
    return matrices * m * k * n <= most_terms and size <= most_bytes


def worst_first(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.speedup(row.best_peer) if row.best_peer else math.inf)


def summary(rows: Sequence[Row]) -> Iterator[str]:
    times = [(row.seconds[OURS], row.seconds[row.best_peer]) for row in rows if row.best_peer]
    if ratios := [peer / ours for ours, peer in times if peer >= _LONG_SECONDS]:
        yield (
            f"{len(ratios)} cases take the best peer 100 us or more: "
            f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x, "
            f"{sum(ratio < 0.9 for ratio in ratios)} under 0.9x"
        )
    if lags := [ours - peer for ours, peer in times if peer < _LONG_SECONDS]:
        yield (
            f"{len(lags)} take it less: at worst {max(lags) * 1e6:.1f} us behind, "
            f"{sum(lag > 10e-6 for lag in lags)} over 10 us"
        )
    yield f"{len(rows) - len(times)} have no peer"
    shares = [x.scratch_bytes / x.most_scratch_bytes for x in rows if x.scratch_bytes is not None]
    if shares:
        yield f"scratch is at most {max(shares):.0%} of its limit"
