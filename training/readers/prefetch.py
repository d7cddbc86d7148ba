"""Runs an iterator ahead of its consumer, in a thread."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")
BUNDLE_SECONDS = 0.002  # waking a thread costs more than making a small minibatch, so quick items travel together


def finished_ahead(items: Iterator[T], finish: Callable[[T], U], depth: int = 4) -> Generator[U, None, None]:
    """Only `finish` runs in a thread. The items are drawn in the consumer's own, a fixed number ahead."""
    pool, waiting = ThreadPoolExecutor(1, "brainc reader"), deque[Future[U]]()
    try:
        for item in items:
            waiting.append(pool.submit(finish, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(items: Iterator[T], depth: int = 4) -> Generator[T, None, None]:
    """A fault is raised in its turn, after the items before it. Closing stops the thread at its next item."""
    ready: queue.Queue[list[T] | BaseException | None] = queue.Queue(depth)
    closed = threading.Event()

    def produce() -> None:
        bundle: list[T] = []
        ending: BaseException | None = None
        due = 0.0  # the first item travels alone
        try:
            for item in items:
                bundle.append(item)
                if time.perf_counter() >= due:
                    ready.put(bundle)
                    bundle, due = [], time.perf_counter() + BUNDLE_SECONDS
                if closed.is_set():
                    return
        except BaseException as fault:
            ending = fault
        ready.put(bundle)
        if not closed.is_set():
            ready.put(ending)

    threading.Thread(target=produce, name="brainc reader", daemon=True).start()
    try:
        while (found := ready.get()) is not None:
            if isinstance(found, BaseException):
                raise found
            yield from found
    finally:
        closed.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
