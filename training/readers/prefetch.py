"""Runs an iterator ahead of its consumer, in a thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterator[T], depth: int = 4) -> Generator[T, None, None]:
    """A fault is raised in its turn, after the items before it. Closing stops the thread at its next item."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    closed = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if closed.is_set():
                    return
            ready.put(None)
        except BaseException as fault:
            ready.put(fault)

    threading.Thread(target=produce, name="brainc reader", daemon=True).start()
    try:
        while (found := ready.get()) is not None:
            if isinstance(found, BaseException):
                raise found
            yield found[0]
    finally:
        closed.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
