"""The open documents, and the way between the protocol's URIs and positions and brainc's paths and spans."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from brainc.dsl.diagnostics.errors import Diagnostic, Span
from brainc.dsl.network.findings import Note
from brainc.editor.open_files import Cursor, OpenFiles

_BOM = "\ufeff"
_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


class _Document(NamedTuple):
    uri: str
    path: str
    directory: str
    text: str
    version: int | None


class Documents:
    """As they are at one moment. A document's key is its real path, however a URI or an include spells it."""

    def __init__(self, workspace: Workspace) -> None:
        self._count = workspace.position_codec.client_num_units
        folders = [to_fs_path(folder.uri) for folder in workspace.folders.values()]
        self._folders = [folder for folder in (*folders, workspace.root_path) if folder]
        self._open: dict[str, _Document] = {}
        for document in workspace.text_documents.values():
            path = self._path(document.uri)
            holders = (folder for folder in self._folders if Path(path).is_relative_to(folder))
            directory = max(holders, key=len, default=os.path.dirname(path))
            self._open[self.key(document.uri)] = _Document(
                document.uri, path, directory, document.source, document.version
            )

    def __contains__(self, key: str) -> bool:
        return key in self._open

    def keys(self) -> list[str]:
        return list(self._open)

    def key(self, uri: str) -> str:
        return os.path.realpath(self._path(uri))

    def uri(self, key: str) -> str:
        return self._open[key].uri if key in self._open else Path(key).as_uri()

    def version(self, key: str) -> int | None:
        return self._open[key].version if key in self._open else None

    def open_files(self, key: str, includer: str | None = None) -> OpenFiles:
        buffers = {key: document.text for key, document in self._open.items()}
        root = self._open[includer or key]
        return OpenFiles(self._open[key].path, buffers, root.directory, root.path if includer else "")

    def cursor(self, key: str, position: types.Position) -> Cursor:
        lines = re.split(r"\r\n?|\n", self._open[key].text)
        line = lines[position.line] if position.line < len(lines) else ""
        column = units = 0
        while column < len(line) and units < position.character:
            units += self._count(line[column])
            column += 1
        if position.line == 0 and line.startswith(_BOM):
            column = max(column - 1, 0)
        return Cursor(position.line, column)

    def range(self, span: Span) -> types.Range:
        """A span with no line is the start of its file, and one with no column is its whole line."""
        line, start = max(span.line - 1, 0), max(span.column - 1, 0)
        end = start + span.width if span.column else len(span.text)
        marked = span.line == 1 and span.file in self._open and self._open[span.file].text.startswith(_BOM)
        mark = _BOM if marked else ""
        first, last = (self._count(mark + span.text[:column]) for column in (start, end))
        return types.Range(types.Position(line, first), types.Position(line, last))

    def location(self, span: Span) -> types.Location:
        return types.Location(self.uri(span.file), self.range(span))

    def diagnostic(self, found: Diagnostic | Note) -> types.Diagnostic:
        assert found.span
        if isinstance(found, Note):
            severity = types.DiagnosticSeverity.Information
            return types.Diagnostic(self.range(found.span), found.message, severity, source="brainc")
        remarks = [f"note: {note}" for note in found.notes]
        if found.help:
            remarks.append(f"help: {found.help}")
        related = [types.DiagnosticRelatedInformation(self.location(x.span), x.message) for x in found.labels]
        return types.Diagnostic(
            self.range(found.span),
            "\n".join([found.message, *remarks]),
            _SEVERITIES[found.severity],
            source="brainc",
            related_information=related or None,
        )

    def _path(self, uri: str) -> str:
        """A document that is no file, such as an untitled one, is taken to lie in the workspace's folder."""
        path = to_fs_path(uri) if uri.startswith("file:") else None
        if path and os.path.basename(path):
            return os.path.abspath(path)
        return os.path.join(self._folders[0] if self._folders else os.getcwd(), quote(uri, safe=""))
