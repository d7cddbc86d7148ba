"""Names in place of the numbers that tell sequences apart."""

from __future__ import annotations


class SequenceNames:
    """Gives each name an id, in the order in which they are met. All files of one reader share it."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._names: list[str] = []

    def add(self, name: str) -> int:
        if (id := self._ids.setdefault(name, len(self._names))) == len(self._names):
            self._names.append(name)
        return id

    def find(self, name: str) -> int:
        """Its id, or -1."""
        return self._ids.get(name, -1)

    def name(self, id: int) -> str:
        """A file without names counts its lines, so an id may have none."""
        return self._names[id] if id < len(self._names) else str(id)
