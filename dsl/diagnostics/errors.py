"""Raising faults in a user's files, and the parts that their messages are made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from brainc.dsl.diagnostics.diagnostic import Diagnostic, Label, Span
from brainc.dsl.diagnostics.render import render

__all__ = ["Diagnostic", "Error", "Exhausted", "Label", "Span", "abbreviated", "error", "suggest"]


class Error(Exception):
    """One or more faults in a user's network, data or arguments."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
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
    from rapidfuzz.distance.OSA import distance  # a sound file is checked sooner without it

    wanted = name.casefold()
    allowed = min(len(name) // 3, 3)  # short names are all near each other
    edits = {other: distance(wanted, other.casefold(), score_cutoff=allowed) for other in known if other != name}
    fewest = min(edits.values(), default=allowed + 1)
    if fewest > allowed:
        return ""
    nearest = sorted(other for other, count in edits.items() if count == fewest)
    return "did you mean " + " or ".join(f"`{other}`" for other in nearest[:3]) + "?"
