"""The host's memory. Linux grants more than it has, and kills the process that then uses it, so brainc asks first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from brainc.dsl.diagnostics.errors import Span, error

_SMALL = 2**26  # less is not worth asking about
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int | None:
    """The bytes that this process can still use. None on other systems, where swap grows or an allocation fails."""
    if not psutil.LINUX:
        return None
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    own = psutil.Process().memory_info()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says `max`
            free = min(free, int(Path(path).read_text()) - (own.rss - own.shared))
    return max(free, 0)


def require(size: int, what: str, span: Span | None = None, help: str = "") -> None:
    """Raises `Error` unless `size` more bytes are to be had."""
    if size > _SMALL and (free := available()) is not None and size > free:
        message = f"there is not enough memory for {what}: {_shown(size)} are needed, and {_shown(free)} are free"
        raise error(message, span, help=help)


@contextmanager
def within_available() -> Iterator[None]:
    """Makes an allocation beyond the free memory fail, which can be reported. Not for use with a GPU's driver."""
    if (free := available()) is None:
        yield
        return
    import resource  # Windows has none

    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = psutil.Process().memory_info().data
    bounds = [used + free, *(limit for limit in before if limit != resource.RLIM_INFINITY)]
    resource.setrlimit(resource.RLIMIT_DATA, (min(bounds), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _shown(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
