"""A message about a user's files, as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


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
    """One error or warning: what is wrong and where, the places that caused it, background, and what to do."""

    message: str
    span: Span | None = None
    labels: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    help: str = ""
    severity: Literal["error", "warning"] = "error"
