"""A diagnostic as plain text, with the user's lines quoted and marked."""

from __future__ import annotations

import unicodedata

from brainc.dsl import limits
from brainc.dsl.diagnostics.diagnostic import Diagnostic, Span

_WINDOW = 120  # characters quoted from one line
_LEAD = 40  # of which this many come before the mark


def render(diagnostic: Diagnostic) -> str:
    marks = [(label.span, "-", label.message) for label in diagnostic.labels]
    if diagnostic.span is not None:
        marks.insert(0, (diagnostic.span, "^", ""))
    margin = " " * max((len(str(span.line)) for span, _, _ in marks), default=0)

    # Marks on one line share its quotation, unless the line is too long to show them all.
    quotations: dict[tuple[str, int, int], list[tuple[Span, str, str]]] = {}
    for mark in marks:
        quotations.setdefault((mark[0].file, mark[0].line, _window_start(mark[0])), []).append(mark)

    lines = [_paragraph(diagnostic.severity, diagnostic.message)]
    shown_file = None
    for (file, line, start), group in quotations.items():
        text = group[0][0].text.rstrip("\r\n")
        if not line or not text:
            lines += [f"{margin}--> {_location(span)}{_shown(remark and ': ' + remark)}" for span, _, remark in group]
            shown_file = None
            continue
        if file != shown_file:
            lines.append(f"{margin}--> {_location(group[0][0])}")
            shown_file = file
        before = "..." if start > 0 else ""
        after = "..." if start + _WINDOW < len(text) else ""
        lines.append(f"{line:>{len(margin)}} | {before}{printable(text[start : start + _WINDOW])}{after}")
        for span, symbol, remark in group:
            if underline := f"{_underline(span, symbol, start)} {_shown(remark)}".rstrip():
                lines.append(f"{margin} | {' ' * len(before)}{underline}")
    lines += [_paragraph("note", note) for note in diagnostic.notes]
    if diagnostic.help:
        lines.append(_paragraph("help", diagnostic.help))
    return "\n".join(lines)


def render_note(message: str, span: Span | None) -> str:
    return _paragraph("note", f"{_location(span)}: {message}" if span else message)


def printable(text: str) -> str:
    """`text` with everything that could steer a terminal spelt out as an escape."""
    if text.isprintable():
        return text
    spaced = text.replace("\t", "    ").replace("\xa0", " ")
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in spaced)


def _paragraph(heading: str, text: str) -> str:
    return f"{heading}: " + "\n  ".join(map(_shown, text.split("\n")))


def _shown(line: str) -> str:
    """A message can quote a name or a value of any length."""
    half = limits.MESSAGE_CHARACTERS // 2
    return printable(line if len(line) <= 2 * half else f"{line[:half]} ... {line[-half:]}")


def _location(span: Span) -> str:
    numbers = [n for n in (span.line, span.column) if n] if span.line else []
    return ":".join([printable(span.file), *map(str, numbers)])


def _window_start(span: Span) -> int:
    if len(span.text) <= _WINDOW or span.column <= _WINDOW - _LEAD:
        return 0
    return min(span.column - 1, len(span.text)) - _LEAD


def _underline(span: Span, symbol: str, start: int) -> str:
    if not span.column:
        return ""
    first = span.column - 1
    marked = span.text[first : min(first + span.width, start + _WINDOW)]
    return " " * _cells(span.text[start:first]) + symbol * max(_cells(marked), 1)


def _cells(text: str) -> int:
    """The terminal columns that `text` takes once it is printable."""
    visible = (c for c in printable(text) if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
