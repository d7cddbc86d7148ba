"""Temporary files do not outlive a process that is told to end."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU")]
_paths: set[str] = set()


@contextmanager
def removed_if_terminated(path: str) -> Iterator[None]:
    """The signals are caught only meanwhile: a handler must wait for Python, which a worker that waits for the others
    may not return to. A signal that is ignored, as under `nohup`, or that the program handles, is left alone."""
    in_main = threading.current_thread() is threading.main_thread()
    caught = [each for each in _SIGNALS if in_main and signal.getsignal(each) == signal.SIG_DFL]
    _paths.add(path)
    for each in caught:
        signal.signal(each, _end)
    try:
        yield
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)
        _paths.remove(path)


def _end(number: int, frame: object) -> None:
    for path in list(_paths):
        with suppress(OSError):
            os.unlink(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is not ended by the default
