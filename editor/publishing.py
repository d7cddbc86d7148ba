"""Keeps the editor's diagnostics up to date: decides when a document is checked, and whose findings a file shows."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from brainc.dsl.diagnostics.errors import Diagnostic, Span
from brainc.dsl.network.findings import Note
from brainc.editor.checking import CheckedDocument, check
from brainc.editor.documents import Documents
from brainc.editor.workers import ProcessPool, Unanswered

_PAUSE = 0.15  # seconds without a keystroke before a check starts


class Publisher:
    """A document has at most one check under way, and that is of the latest texts."""

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self.workers = ProcessPool(2)  # so that one slow document does not keep the others waiting
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._reports: dict[str, CheckedDocument] = {}
        self._shown: dict[str, list[types.Diagnostic]] = {}  # by URI
        self._owed: set[str] = set()  # the URIs whose diagnostics were held back

    def changed(self, uri: str, pause: float = _PAUSE) -> None:
        """A document has been opened, edited or closed."""
        documents = Documents(self._server.workspace)
        key = documents.key(uri)
        includers = [other for other, report in self._reports.items() if key in report.read]
        self._start(documents, [key, *includers], pause)
        if key not in documents:
            self._reports.pop(key, None)
            self._publish(documents, uri)

    def disk_changed(self) -> None:
        """Any document may have been waiting for the file."""
        documents = Documents(self._server.workspace)
        self._start(documents, documents.keys(), _PAUSE)

    def includer(self, key: str) -> str | None:
        """The outermost open document that includes another. Files that include each other stand alone."""
        own = self._reports.get(key, CheckedDocument()).read
        found = [other for other, report in self._reports.items() if key in report.read and other not in own]
        return max(found, key=lambda other: len(self._reports[other].read), default=None)

    def _start(self, documents: Documents, keys: Iterable[str], pause: float) -> None:
        for key in keys:
            if stale := self._checks.pop(key, None):
                stale.cancel()
            if key in documents:
                self._checks[key] = asyncio.ensure_future(self._check(key, pause))

    async def _check(self, key: str, pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            open_files = Documents(self._server.workspace).open_files(key)
            try:
                report = await self.workers.run(check, open_files)
            except Unanswered as fault:
                logging.getLogger(__name__).error("\n".join(fault.args))
                failure = Diagnostic(f"this file was not checked: {fault.args[0]}", Span(key), severity="warning")
                report = CheckedDocument([failure], read=self._reports.get(key, CheckedDocument()).read)
            documents = Documents(self._server.workspace)
            buffers = documents.open_files(key).buffers
            # A file that it includes for the first time may have been edited meanwhile.
            if all(buffers.get(file) == open_files.buffers.get(file) for file in report.read):
                break
        del self._checks[key]
        self._reports[key] = report
        self._publish(documents, documents.uri(key))

    def _publish(self, documents: Documents, answered: str) -> None:
        """Sends what has changed; and, changed or not, what the document `answered` has."""
        wanted: dict[str, list[types.Diagnostic]] = defaultdict(list)
        for key, report in self._reports.items():
            if self.includer(key):
                continue  # by itself it may lack names that its includer defines
            findings: list[Diagnostic | Note] = [*report.diagnostics, *report.notes]
            for found in findings:
                assert found.span
                listed = wanted[documents.uri(found.span.file)]
                if (diagnostic := documents.diagnostic(found)) not in listed:
                    listed.append(diagnostic)
        for uri in {*wanted, *self._shown, *self._owed, answered}:
            key = documents.key(uri)
            # A text that has changed since would get old ranges. The checks that it waits for will publish it.
            waiting = key in self._checks or any(
                key in self._reports.get(x, CheckedDocument()).read for x in self._checks
            )
            due = uri in self._owed or uri == answered or wanted[uri] != self._shown.get(uri, [])
            if due and waiting:
                self._owed.add(uri)
            elif due:
                self._owed.discard(uri)
                self._shown[uri] = wanted[uri]
                parameters = types.PublishDiagnosticsParams(uri, wanted[uri], documents.version(key))
                self._server.text_document_publish_diagnostics(parameters)
        self._shown = {uri: shown for uri, shown in self._shown.items() if shown}
