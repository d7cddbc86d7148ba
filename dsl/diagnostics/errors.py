"""Faults in a user's files, as data."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

_LONGEST_SUGGESTED = 500
_MOST_COMPARED = 100


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a file. Lines and columns count from 1; 0 means that there is none."""

    file: str
    line: int = 0
    column: int = 0
    width: int = 1
    text: str = field(default="", compare=False, repr=False)  # the whole line, for quoting


@dataclass(frozen=True)
class Label:
    """A remark on a place that contributed to a fault."""

    span: Span
    message: str


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    labels: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    help: str = ""
    severity: Literal["error", "warning"] = "error"


class Error(Exception):
    """One or more faults in a user's network, data or arguments."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        from brainc.dsl.diagnostics.render import render  # which itself needs this module's classes

        return "\n\n".join(map(render, self.diagnostics))


class Exhausted(Error):
    """Reading has reached a limit on its work. Going on with the next command would only reach it again."""


def error(message: str, span: Span | None = None, *, help: str = "") -> Error:
    return Error(Diagnostic(message, span, help=help))


def abbreviated(chain: Sequence[str], ends: int = 4) -> list[str]:
    """A long chain of names with "..." for its middle."""
    return list(chain) if len(chain) <= 2 * ends + 1 else [*chain[:ends], "...", *chain[-ends:]]


def suggest(name: str, known: Iterable[str]) -> str:
    """A help text that offers the known names nearest to `name`, or "" if none is near."""
    if len(name) > _LONGEST_SUGGESTED:
        return ""
    wanted = name.casefold()
    allowed = min(len(name) // 3, 3)  # short names are all near each other
    # Counting edits is slow, so only the names with the most letters in common get that far.
    letters = set(wanted)
    similar = (other for other in known if abs(len(other) - len(name)) <= allowed and other != name)
    likely = heapq.nsmallest(_MOST_COMPARED, similar, key=lambda x: len(letters.symmetric_difference(x.casefold())))
    distances = {other: _edits(wanted, other.casefold(), allowed) for other in likely}
    best = min(distances.values(), default=allowed + 1)
    if best > allowed:
        return ""
    nearest = sorted(other for other, distance in distances.items() if distance == best)
    return "did you mean " + " or ".join(f"`{other}`" for other in nearest[:3]) + "?"


def _edits(a: str, b: str, allowed: int) -> int:
    """Insertions, deletions, replacements and swaps that turn `a` into `b`; `allowed + 1` if there are more."""
    if abs(len(a) - len(b)) > allowed:
        return allowed + 1
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    if not a or not b:
        return len(a) + len(b)
    if allowed == 0:
        return 1
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return 1 + min(_edits(x, y, allowed - 1) for x, y in rests)
