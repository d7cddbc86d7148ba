"""What `brainc check` finds in a document, made fit for an editor."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from brainc.dsl.config.files import COMMAND_LINE
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, Span
from brainc.dsl.network.findings import Note
from brainc.dsl.reader import read_networks
from brainc.editor.configs import stand_ins
from brainc.editor.open_files import LIBRARY, OpenFiles, load_model, located
from brainc.older.builders import builders

_UNSET = re.compile(r"`\$(\w+)\$` is (used, but|defined by itself)")
_NO_NODES = "the network has no nodes"


class CheckedDocument(NamedTuple):
    """Every span is in a file, under its real path."""

    diagnostics: Sequence[Diagnostic] = ()
    notes: Sequence[Note] = ()
    read: frozenset[str] = frozenset()  # the other files that the result depends on


def check(open_files: OpenFiles) -> CheckedDocument:
    document = os.path.realpath(open_files.file)
    if os.path.dirname(document) == LIBRARY:
        return CheckedDocument()  # its files are parts of one record, and no networks
    with open_files.entered() as read:
        found, notes = _findings(open_files.file)
        top = Span(document)
        diagnostics = [_located(diagnostic, top) for diagnostic in found]
        notes = [Note(message, (span and located(span)) or top) for message, span in notes]
    diagnostics += [_echo(diagnostic, document, read) for diagnostic in diagnostics if _file(diagnostic) != document]
    return CheckedDocument(diagnostics, notes, frozenset(read) - {document})


def _findings(file: str) -> tuple[list[Diagnostic], Sequence[Note]]:
    """A variable with no value hides the faults behind it, so a customary one is given a value for another try."""
    values, assumed = stand_ins(file), dict[str, Diagnostic]()
    while True:
        try:
            findings = read_networks(
                file, [f'{name}="{values[name]}"' for name in assumed], loader=load_model, builders=builders()
            )
            found, notes = findings.warnings, findings.notes
        except Error as fault:
            found, notes = fault.diagnostics, ()
        count = len(assumed)
        for diagnostic in found:
            if (unset := _UNSET.match(diagnostic.message)) and (name := unset[1].lower()) in values:
                note = f"for this check it is taken to be `{values[name]}`"
                assumed.setdefault(name, replace(diagnostic, severity="warning", notes=(note,)))
        if len(assumed) == count:
            return [*assumed.values(), *(x for x in found if not _is_macros(x) and not _is_ours(x))], notes


def _is_ours(diagnostic: Diagnostic) -> bool:
    """Whether it is a mere remark on a value that was assumed."""
    return diagnostic.severity == "warning" and diagnostic.span is not None and diagnostic.span.file == COMMAND_LINE


def _is_macros(diagnostic: Diagnostic) -> bool:
    """A file with no nodes is there to be included. A config's network with none has a line to point at."""
    return diagnostic.message == _NO_NODES and not (diagnostic.span and diagnostic.span.line)


def _located(diagnostic: Diagnostic, top: Span) -> Diagnostic:
    labels = tuple(Label(span, label.message) for label in diagnostic.labels if (span := located(label.span)))
    return replace(diagnostic, span=(diagnostic.span and located(diagnostic.span)) or top, labels=labels)


def _file(diagnostic: Diagnostic) -> str:
    assert diagnostic.span
    return diagnostic.span.file


def _echo(diagnostic: Diagnostic, document: str, askers: Mapping[str, Span | None]) -> Diagnostic:
    """A fault in another file, shown at the document's line that led to it: a call if there is one, or the include."""
    fault = diagnostic.span
    assert fault
    span = next((label.span for label in diagnostic.labels if label.span.file == document), fault)
    for _ in askers:
        if span.file != document:
            span = askers.get(span.file) or Span(document)
    where = os.path.basename(fault.file) + (f":{fault.line}" if fault.line else "")
    labels = (Label(fault, diagnostic.message), *(label for label in diagnostic.labels if label.span != span))
    return replace(diagnostic, message=f"in {where}: {diagnostic.message}", span=span, labels=labels)
