"""`brainc lsp`: the Language Server Protocol on standard input and output. All reading is left to the workers."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from brainc.editor.completion import complete
from brainc.editor.documents import Documents
from brainc.editor.hover import hover
from brainc.editor.names import definition
from brainc.editor.open_files import Cursor, OpenFiles
from brainc.editor.publishing import Publisher
from brainc.editor.workers import ProcessPool, Unanswered

T = TypeVar("T")
_Question = types.HoverParams | types.DefinitionParams | types.CompletionParams

_KINDS = {
    "argument": types.CompletionItemKind.Property,
    "function": types.CompletionItemKind.Function,
    "record": types.CompletionItemKind.Module,
    "value": types.CompletionItemKind.Variable,
}


class Server(LanguageServer):
    """Answers the editor's requests, each by a question to a worker process."""

    def __init__(self) -> None:
        # Whole texts, because pygls applies a partial change by Python's idea of lines, which form feeds end too.
        super().__init__("brainc", version("brainc"), text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.publisher = Publisher(self)
        self.workers = ProcessPool(3)  # one for each kind of question
        self._asked: dict[asyncio.Future[Any], tuple[object, OpenFiles]] = {}

    async def ask(self, function: Callable[[OpenFiles, Cursor], T], question: _Question) -> tuple[T | None, Documents]:
        """A question takes the place of those of its kind that were about an older text."""
        documents = Documents(self.workspace)
        key = documents.key(question.text_document.uri)
        if key not in documents:
            return None, documents
        open_files = documents.open_files(key, self.publisher.includer(key))
        for older, (kind, seen) in self._asked.items():
            if kind is function and seen.buffers != open_files.buffers:
                older.cancel()
        work = asyncio.ensure_future(self.workers.run(function, open_files, documents.cursor(key, question.position)))
        self._asked[work] = function, open_files
        try:
            await asyncio.wait([work])
            return None if work.cancelled() else work.result(), documents
        except Unanswered as fault:
            logging.getLogger(__name__).error("\n".join(fault.args))
            return None, documents
        finally:
            work.cancel()
            del self._asked[work]


def serve() -> None:
    logging.basicConfig(level=logging.ERROR)  # to standard error
    server = Server()
    server.feature(types.INITIALIZED)(_watch_files)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_edited)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_saved)
    server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(_files_changed)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.TEXT_DOCUMENT_DEFINITION)(_definition)
    server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))(_completion)
    try:
        server.start_io()
    finally:
        server.workers.close()
        server.publisher.workers.close()


def _watch_files(ls: Server, _: types.InitializedParams) -> None:
    workspace = ls.client_capabilities.workspace
    if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*.{bs,cntk,config}")])
        registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([registration]))


def _opened(ls: Server, event: types.DidOpenTextDocumentParams) -> None:
    ls.publisher.changed(event.text_document.uri, pause=0)


def _edited(ls: Server, event: types.DidChangeTextDocumentParams) -> None:
    ls.publisher.changed(event.text_document.uri)


def _closed(ls: Server, event: types.DidCloseTextDocumentParams) -> None:
    ls.publisher.changed(event.text_document.uri, pause=0)


def _saved(ls: Server, _: types.DidSaveTextDocumentParams) -> None:
    ls.publisher.disk_changed()


def _files_changed(ls: Server, _: types.DidChangeWatchedFilesParams) -> None:
    ls.publisher.disk_changed()


async def _hover(ls: Server, question: types.HoverParams) -> types.Hover | None:
    found, documents = await ls.ask(hover, question)
    return types.Hover(_markdown(found.markdown), documents.range(found.span)) if found else None


async def _definition(ls: Server, question: types.DefinitionParams) -> list[types.Location] | None:
    spans, documents = await ls.ask(definition, question)
    return [documents.location(span) for span in spans] if spans else None


async def _completion(ls: Server, question: types.CompletionParams) -> types.CompletionList:
    choices, _ = await ls.ask(complete, question)
    items = [
        types.CompletionItem(
            label,
            kind=_KINDS[kind],
            detail=" ".join(description.signature.split()) if description else None,
            documentation=_markdown(description.text) if description and description.text else None,
            sort_text=f"{rank:06}",
        )
        for rank, (label, kind, description) in enumerate(choices or ())
    ]
    return types.CompletionList(is_incomplete=choices is None, items=items)


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)
