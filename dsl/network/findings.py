"""What reading a network's file or a config comes to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span
from brainc.dsl.network.graph import Network


class Note(NamedTuple):
    """Something that was left out, for no fault of the user's."""

    message: str
    span: Span | None = None


class Entry(NamedTuple):
    """A config's command, or the whole of a network's file."""

    name: str
    actions: tuple[str, ...]
    network: Network | None  # None if it was passed over; commands with one network share its list of nodes
    untrained: int = 0  # learnable values that the command's criterion does not depend on

    @property
    def learnable_count(self) -> int:
        """For a command with a criterion, the count in CNTK's log."""
        return self.network.learnable_count - self.untrained if self.network else 0


class Findings(NamedTuple):
    """All that checking a file without errors gives: its networks, by command, and the warnings and notes."""

    entries: Sequence[Entry]
    warnings: Sequence[Diagnostic]
    notes: Sequence[Note] = ()
    precision: str = "float"
    is_config: bool = False

    @property
    def first(self) -> Network | None:
        return next((entry.network for entry in self.entries if entry.network), None)

    def require_first(self) -> Network:
        if self.first is None:
            reasons = tuple(note.message for note in self.notes)
            raise Error(Diagnostic("none of the config's commands has a network", self.notes[0].span, notes=reasons))
        return self.first
