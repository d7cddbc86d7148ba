"""An editor for the tests: pygls' client, talking to a real `brainc lsp`."""

import asyncio
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.importorskip("pygls")

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 60  # seconds, after which a missing answer fails the test
CURSOR = "‸"


class Editor:
    """In a text, `‸` marks the cursor. A document is named by a path, or by a URI as a string."""

    def __init__(self, folder, encoding):
        self.folder = folder
        self.encoding = encoding
        self.published = []
        self.registered = []
        self.versions = {}
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("tests", "1")
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.append(params))
        self.client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: self.registered.append(params))

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE))

    def until(self, condition):
        async def poll():
            while not condition():
                await asyncio.sleep(0.005)

        self.wait(poll())

    def send(self, method, params):
        async def notify():
            getattr(self.client, method)(params)

        self.wait(notify())

    def type(self, document, text):
        """Opens a document, or replaces its text. Gives the cursor's place."""
        uri, before, text = uri_of(document), text.partition(CURSOR)[0], text.replace(CURSOR, "")
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if version == 1:
            item = types.TextDocumentItem(uri, "brainscript", version, text)
            self.send("text_document_did_open", types.DidOpenTextDocumentParams(item))
        else:
            change = types.TextDocumentContentChangeWholeDocument(text)
            identifier = types.VersionedTextDocumentIdentifier(version, uri)
            self.send("text_document_did_change", types.DidChangeTextDocumentParams(identifier, [change]))
        *lines, last = before.split("\n")
        units = len(last.encode(f"{self.encoding}-le")) // 2 if self.encoding == "utf-16" else len(last.encode())
        return {"text_document": types.TextDocumentIdentifier(uri), "position": types.Position(len(lines), units)}

    def close(self, document):
        del self.versions[uri_of(document)]
        identifier = types.TextDocumentIdentifier(uri_of(document))
        self.send("text_document_did_close", types.DidCloseTextDocumentParams(identifier))

    def shown(self, document):
        return next((list(x.diagnostics) for x in reversed(self.published) if x.uri == uri_of(document)), [])

    def check(self, document, text):
        uri = uri_of(document)
        self.type(document, text)
        self.until(lambda: any(x.uri == uri and x.version == self.versions[uri] for x in self.published))
        return self.shown(document)

    def hover(self, document, text):
        return self.wait(self.client.text_document_hover_async(types.HoverParams(**self.type(document, text))))

    def definitions(self, document, text):
        question = types.DefinitionParams(**self.type(document, text))
        return self.wait(self.client.text_document_definition_async(question)) or []

    def completions(self, document, text):
        question = types.CompletionParams(**self.type(document, text))
        return {item.label: item for item in self.wait(self.client.text_document_completion_async(question)).items}


def uri_of(document):
    return document.as_uri() if isinstance(document, Path) else document


@contextmanager
def started(folder, encoding="utf-16", **options):
    editor = Editor(folder, encoding)
    asyncio.set_event_loop(editor.loop)
    client = editor.client
    editor.wait(client.start_io(sys.executable, "-P", "-m", "brainc", "lsp", cwd=folder, **options))
    capabilities = types.ClientCapabilities(
        general=None if encoding == "utf-16" else types.GeneralClientCapabilities(position_encodings=[encoding]),
        workspace=types.WorkspaceClientCapabilities(
            did_change_watched_files=types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True)
        ),
    )
    editor.wait(client.initialize_async(types.InitializeParams(capabilities, root_uri=folder.as_uri())))
    editor.send("initialized", types.InitializedParams())
    try:
        yield editor
    finally:
        editor.wait(client.shutdown_async(None))
        editor.send("exit", None)
        editor.wait(client.stop())
        # The workers share the server's standard error, which therefore ends only when they all have.
        editor.log = editor.wait(client._server.stderr.read()).decode()
        editor.status = client._server.returncode
        asyncio.set_event_loop(None)
        editor.loop.close()


@pytest.fixture
def start_editor():
    return started


@pytest.fixture(scope="session")
def shared_editor(tmp_path_factory):
    with started(tmp_path_factory.mktemp("workspace").resolve()) as editor:
        yield editor
    assert (editor.status, editor.log) == (0, "")


@pytest.fixture
def editor(shared_editor):
    asyncio.set_event_loop(shared_editor.loop)
    yield shared_editor
    for uri in list(shared_editor.versions):
        shared_editor.close(uri)


@pytest.fixture
def net(tmp_path):
    return tmp_path / "net.bs"


@pytest.fixture
def config(tmp_path):
    return tmp_path / "job.cntk"
