"""Warnings that count sequences, such as those that a criterion has had to leave out."""

from __future__ import annotations

import inspect
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from brainc.dsl.diagnostics.errors import Diagnostic, Error

_counts: ContextVar[Counter[Diagnostic] | None] = ContextVar("counts", default=None)


def users_level() -> int:
    """The `stacklevel` at which the caller's warning points at the code that called into brainc and torch."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return next((level for level, package in enumerate(packages) if package not in ("brainc", "torch")), 1)


def raise_flag(complaint: Diagnostic, count: int) -> None:
    """For a flag that a run has set. A warning goes to whoever is `counting`, or else is one of Python's."""
    if complaint.severity != "warning":
        raise Error(complaint)
    if (counts := _counts.get()) is None:
        warnings.warn(str(Error(with_count(complaint, count))), stacklevel=users_level())
    else:
        counts[complaint] += count


@contextmanager
def counting() -> Iterator[Counter[Diagnostic]]:
    """Of several that are nested, only the innermost counts."""
    counts: Counter[Diagnostic] = Counter()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def with_count(notice: Diagnostic, count: int, when: str = "") -> Diagnostic:
    counted = f"{count:,} {'sequence' if count == 1 else 'sequences'} {notice.message}"
    return replace(notice, message=f"{when}, {counted}" if when else counted)
