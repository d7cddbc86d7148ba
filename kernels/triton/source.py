"""Python text under construction. What comes from a user's file enters only as an identifier or a comment."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from brainc.dsl.diagnostics.errors import Span
from brainc.lowering.ir.graph import Origin

_GLOBALS = ("tl", "triton", "libdevice", "range", "float", "interpreter_semantic")  # the interpreter adds the last
_LONGEST_NAME = 40
_LONGEST_QUOTE = 100


def identifier(text: str) -> str:
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[-_LONGEST_NAME:].lstrip("_")
    return name if name[:1].isalpha() else f"v{name}"


def name_for(origin: Origin | None, role: str) -> str:
    """The user's name for a value; for a mere step towards a node, the nearest name and the step's role."""
    if origin is None:
        return role
    stem, *made_up = re.split(r"\.(?:\w+Args\[|_|inputs\b|indexSequence\b)", origin.node, maxsplit=1)
    name = ("grad_" if origin.gradient else "") + identifier(stem)
    return name if origin.whole and not made_up else f"{name}_{role}"


def _printable(text: str) -> str:
    text = " ".join(text[: 20 * _LONGEST_QUOTE].split())  # one very long line may be quoted by every kernel
    return "".join(c if c.isprintable() else " " for c in text[:_LONGEST_QUOTE]) + "..." * (len(text) > _LONGEST_QUOTE)


class Source:
    """The body of one function. Every name is bound once, so Triton sees no loop-carried value by accident."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._taken = {*keyword.kwlist, *_GLOBALS, *reserved}
        self._quoted = ""
        self._preamble = 0

    def name(self, wish: str) -> str:
        name, number = wish, 1
        while name in self._taken:
            number += 1
            name = f"{wish}_{number}"
        self._taken.add(name)
        return name

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def assign(self, wish: str, expression: str) -> str:
        name = self.name(wish)
        self.line(f"{name} = {expression}")
        return name

    def mark_preamble(self) -> None:
        self._preamble = len(self.lines)

    def assign_in_preamble(self, wish: str, expression: str) -> str:
        """Assigns at the marked place, outside all loops."""
        name = self.name(wish)
        self.lines.insert(self._preamble, f"    {name} = {expression}")
        self._preamble += 1
        return name

    def quote(self, span: Span | None, prefix: str = "") -> None:
        """Shows the user's line above the code that it became."""
        if span is not None and span.line:
            comment = f"# {prefix}{_printable(PurePath(span.file).name)}:{span.line}  {_printable(span.text)}"
            if comment != self._quoted:
                self.line(comment.rstrip())
            self._quoted = comment

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1
        self._quoted = ""
