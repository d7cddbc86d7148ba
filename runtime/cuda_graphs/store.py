"""The graphs that one plan keeps, and which of them makes way for a new one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from brainc.runtime.cuda_graphs.bucket import Bucket

Path = tuple[Hashable, ...]  # a bucket's key, after those of the earlier segments' buckets, whose results it reads
MISSES_PER_GRAPH = 8  # that are remembered


@dataclass
class _Entry:
    bucket: Bucket
    bytes: int
    used: int  # the number of the call


class Store:
    """When it is full, a graph makes way for one that has been asked for twice since it was last used.

    Recording costs several runs. By this rule, sizes that come round in a cycle too long to keep do not pay that anew.
    """

    def __init__(self, most_graphs: int, most_bytes: float) -> None:
        self._most_graphs, self._most_bytes = most_graphs, most_bytes
        self._entries: dict[Path, _Entry] = {}
        self._missed: dict[Path, int] = {}  # the latest call that asked for each in vain
        self._call = 0

    def start_call(self) -> None:
        self._call += 1

    def find(self, path: Path) -> Bucket | None:
        if (entry := self._entries.get(path)) is None:
            return None
        entry.used = self._call
        return entry.bucket

    def make_room(self, path: Path) -> bool:
        entries, asked = self._entries, self._missed.pop(path, 0)
        while len(entries) >= self._most_graphs or sum(entry.bytes for entry in entries.values()) >= self._most_bytes:
            oldest = min(entries, key=lambda other: (entries[other].used, -len(other)))  # none that is left reads it
            if entries[oldest].used >= asked:
                self._missed[path] = self._call
                if len(self._missed) > MISSES_PER_GRAPH * self._most_graphs:
                    del self._missed[next(iter(self._missed))]
                return False
            del entries[oldest]
        return True

    def add(self, path: Path, bucket: Bucket) -> None:
        self._entries[path] = _Entry(bucket, bucket.bytes, self._call)
