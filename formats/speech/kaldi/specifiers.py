"""How Kaldi names a table, as in `scp:feats.scp`, and an object in a script, as in `feats.ark:1234`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import locate
from brainc.formats.speech.scripts import Entry
from brainc.formats.text import filled_lines, quote

_SPECIFIER = re.compile(r"((?:[a-z]{1,3},){0,9}(?:ark|scp)(?:,[a-z]{1,3}){0,9}):\s*(.+)")
_PLACE = re.compile(r"(.+):([0-9]{1,18})")
_LINE_FORM = "a line of Kaldi's script is a key, a blank and `archive:offset`"


class Specifier(NamedTuple):
    """A table's options, of which `ark` or `scp` is one, and what follows the colon."""

    options: list[str]
    path: str


def parse_specifier(text: str, span: Span) -> Specifier:
    if not (found := _SPECIFIER.fullmatch(text.strip())):
        raise error(f"{quote(text)} does not name a table of Kaldi's", span, help="write `scp:FILE` or `ark:FILE`")
    _refuse_command(found[2], span)
    return Specifier(found[1].split(","), found[2])


def readable_table(text: str, span: Span) -> Specifier:
    if (table := parse_specifier(text, span)).path == "-":
        raise error("a table cannot be read from standard input", span, help="training reads it often; name a file")
    return table


def _refuse_command(text: str, span: Span) -> None:
    if text.startswith("|") or text.endswith("|"):
        help = "run it yourself, with its output in a file, and name that file here"
        raise error(f"{quote(text)} is a command, and brainc never runs one that a file names", span, help=help)


def is_specifier(text: str) -> bool:
    return _SPECIFIER.fullmatch(text.strip()) is not None


def named_table(path: str) -> Specifier:
    """The one that a file names on its only line."""
    lines = filled_lines(path)
    line, text = next(lines, (0, ""))
    span = Span(path, line, 1, len(text), text)
    if not text:
        raise error(f"{path} is empty", Span(path), help="it must name a table, as in `scp:FILE` or `ark:FILE`")
    if not is_specifier(text):
        help = f'write `scp:FILE` or `ark:FILE`; if this file is the table, the key needs "scp:{path}" or "ark:{path}"'
        raise error(f"{quote(text)} does not name a table of Kaldi's", span, help=help)
    options, table = readable_table(text, span)
    if further := next(lines, None):
        raise error(f"{path} names more than one table", Span(path, further[0]), help="join their scripts into one")
    return Specifier(options, locate(table, path))


def script_entries(path: str) -> Iterator[Entry]:
    """Their frames are not known yet. A file without an offset holds one object, without a key."""
    found: dict[str, str] = {}
    for line, text in filled_lines(path):
        span, (key, *rest) = Span(path, line, 1, len(text), text), text.split(None, 1)
        if not rest:
            raise error("this line has a key and no archive", span, help=_LINE_FORM)
        _refuse_command(rest[0], span)
        if rest[0].endswith("]"):
            raise error("ranges of a matrix are not supported", span, help="cut the features with Kaldi's `copy-feats`")
        written, offset = place.groups() if (place := _PLACE.fullmatch(rest[0])) else (rest[0], "0")
        if written not in found:
            found[written] = locate(written, path)
        yield Entry(key, found[written], int(offset), 0, line)


def is_kaldi_script(path: str) -> bool:
    """Else it is HTK's, whose lines do not end in an offset or a bar."""
    _, text = next(filled_lines(path), (0, ""))
    return len(text.split()) > 1 and (text.endswith("|") or _PLACE.fullmatch(text) is not None)
