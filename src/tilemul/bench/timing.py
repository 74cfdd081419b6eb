"""Times whole calls by the host's clock, with the device drained at both ends."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Contender(NamedTuple):
    name: str
    call: Callable[[], Any]
    wait: Callable[[Any], Any]  # for the device to finish with a result


def median_seconds(contenders: Sequence[Contender], seconds: float) -> dict[str, float]:
    """The median time of a call for each, from about `seconds` of calls by each.

    They take turns, since a machine's speed drifts. The first half of a turn is not timed: a GPU
    at its power limit keeps the last contender's clock rate for a while.
    """
    once = {x.name: min(_turn(x, 1), _turn(x, 2)) for x in contenders}
    # Short calls are bound by the host, whose speed jumps about, and need no time to settle.
    turns = 31 if max(once.values()) < 50e-6 else 5 if max(once.values()) < 0.15 else 3
    half_turn = seconds / turns / 2
    times: dict[str, list[float]] = {x.name: [] for x in contenders}
    for _ in range(turns):
        for contender in contenders:
            calls = max(1, math.ceil(half_turn / once[contender.name]))
            if once[contender.name] < 0.15:  # a longer call settles by itself
                _turn(contender, calls)
            times[contender.name].append(_turn(contender, calls))
    return {name: statistics.median(taken) for name, taken in times.items()}


def _turn(contender: Contender, calls: int) -> float:
    call = contender.call
    start = time.perf_counter()
    for _ in range(calls - 1):
        call()
    contender.wait(call())
    return (time.perf_counter() - start) / calls
