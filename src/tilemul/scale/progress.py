"""How far a long call has come, for whoever is listening."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


@contextmanager
def reported_to(listener: Callable[[float], None]) -> Iterator[None]:
    """Calls made in this block tell `listener` the share of their work that is done."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tracked[Item](items: Iterable[Item], count: int) -> Iterator[Item]:
    """An item counts as done when the next is asked for."""
    listener = _listener.get()
    for done, item in enumerate(items, 1):
        yield item
        if listener:
            listener(done / count)
