"""One run at a time writes the files of a model's path."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.atomic import make_folder_of, writing
from brainc.training.workers import ALONE, Workers


@contextmanager
def holding(path: str, workers: Workers = ALONE) -> Iterator[None]:
    """The first worker holds the lock for all. The system frees it when the process ends, however that comes."""
    with ExitStack() as stack:
        workers.first_does(lambda: _lock(path, stack))
        yield


def _lock(path: str, stack: ExitStack) -> None:
    make_folder_of(path)
    folder, name = os.path.split(path)
    if not os.access(folder or ".", os.W_OK):  # this run can change nothing there, but may find its work done
        return
    with writing(lock := os.path.join(folder, f".{name}.lock")):
        try:
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            help = "wait until that one has ended, or give this one another path"
            raise error(f"{path} is in use by another run", Span(path), help=help) from None
