"""Times whole calls by the host's clock, with the device drained at both ends."""

import math
import statistics
import time
from collections.abc import Sequence

from .peers import Contender

_TURN_SECONDS = 0.02
_FEWEST_TURNS = 5


def median_seconds(contenders: Sequence[Contender], seconds: float) -> dict[str, float]:
    """The median time of a call for each, after about `seconds` of calls by each.

    They take short turns, because a busy GPU heats up and slows down: whoever ran second in one
    long stretch would lose. The first quarter of the turns only warms up.
    """
    calls = {x.name: math.ceil(_TURN_SECONDS / min(_turn(x, 1), _turn(x, 2))) for x in contenders}
    times: dict[str, list[float]] = {x.name: [] for x in contenders}
    deadline = time.perf_counter() + seconds * len(contenders)
    turns = 0
    while turns < _FEWEST_TURNS or time.perf_counter() < deadline:
        for contender in contenders:
            times[contender.name].append(_turn(contender, calls[contender.name]))
        turns += 1
    return {name: statistics.median(taken[turns // 4 :]) for name, taken in times.items()}


def _turn(contender: Contender, calls: int) -> float:
    call = contender.call
    start = time.perf_counter()
    for _ in range(calls - 1):
        call()
    contender.wait(call())
    return (time.perf_counter() - start) / calls
