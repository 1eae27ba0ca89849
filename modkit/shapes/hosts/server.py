"""The language server: diagnostics, hovers and inlay hints, on unsaved text."""

import asyncio
import os
from importlib.metadata import version

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from modkit.shapes import Finding, ShapeAt
from modkit.shapes.hosts.documents import Document, Documents
from modkit.shapes.hosts.formats import hint_text

_PAUSE = 0.03
"""Seconds without a keystroke before files are checked, so that a burst of them costs one check."""


class ShapeServer(LanguageServer):
    """Keeps each open file's diagnostics up to date."""

    def __init__(self) -> None:
        super().__init__("modkit", version("modkit"), types.TextDocumentSyncKind.Full)
        self.documents = Documents()
        self._uris: dict[str, str] = {}
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._complaint = ""

    def edited(self, uri: str) -> None:
        """Note an open file's text. Only Python is checked, and a config file is read from disk."""
        document, path = self.workspace.get_text_document(uri), _path(uri)
        if document.language_id == "python" or path.endswith(".py"):
            self.documents.root = self.workspace.root_path or os.path.dirname(path)
            self.documents.edit(path, document.source)
            self._uris[path] = uri
        self.refresh_soon()

    def closed(self, uri: str) -> None:
        """Forget a file's unsaved text, and withdraw its diagnostics."""
        self.documents.pop(_path(uri), None)
        self._published.pop(uri, None)
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self.refresh_soon()

    def refresh_soon(self) -> None:
        """Bring every open file up to date after a pause."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._refresh_all)

    def current(self, uri: str) -> Document:
        """An open file, checked as it is now."""
        if (path := _path(uri)) in self.documents:
            self._refresh(path)
        return self.documents.get(path, Document())

    def _refresh_all(self) -> None:
        changed = [self._refresh(path) for path in self.documents]
        workspace = self.client_capabilities.workspace
        if any(changed) and workspace and getattr(workspace.inlay_hint, "refresh_support", False):
            self.workspace_inlay_hint_refresh(None)

    def _refresh(self, path: str) -> bool:
        try:
            changed, self._complaint = self.documents.refresh(path), ""
        except ValueError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                message = types.ShowMessageParams(types.MessageType.Error, f"modkit: {error}")
                self.window_show_message(message)
            return False
        document, uri = self.documents[path], self._uris[path]
        diagnostics = [self._diagnostic(document, finding) for finding in document.findings()]
        if self._published.get(uri) != diagnostics:
            self._published[uri] = diagnostics
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics))
        return changed

    def _diagnostic(self, document: Document, finding: Finding) -> types.Diagnostic:
        notes = []
        for path, line, text in finding.notes:
            start, path = types.Position(line - 1, 0), os.path.abspath(path)
            uri = self._uris.get(path) or uris.from_fs_path(path) or path
            location = types.Location(uri, types.Range(start, start))
            notes.append(types.DiagnosticRelatedInformation(location, text))
        severity = types.DiagnosticSeverity
        return types.Diagnostic(
            range=self.range_of(document, finding),
            message=finding.message,
            severity=severity.Error if finding.severity == "error" else severity.Information,
            code=finding.code,
            source="modkit",
            related_information=notes,
        )

    def range_of(self, document: Document, span: Finding | ShapeAt) -> types.Range:
        """A span's range, in the units that the editor asked for."""

        def position(line: int, column: int) -> types.Position:
            before = b"".join(document.lines[line - 1 : line])[:column].decode(errors="replace")
            return types.Position(line - 1, self.workspace.position_codec.client_num_units(before))

        return types.Range(
            position(span.line, span.column), position(span.end_line, span.end_column)
        )


def _path(uri: str) -> str:
    """A buffer that was never saved gets a path in the working folder."""
    return os.path.abspath(uris.to_fs_path(uri) or uri)


server = ShapeServer()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    server.edited(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: types.DidChangeTextDocumentParams) -> None:
    server.edited(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    server.closed(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(params: types.DidSaveTextDocumentParams) -> None:
    server.refresh_soon()


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
    server.refresh_soon()


@server.feature(types.INITIALIZED)
def _watch_files(params: types.InitializedParams) -> None:
    watching = getattr(server.client_capabilities.workspace, "did_change_watched_files", None)
    if watching and watching.dynamic_registration:
        watcher = types.FileSystemWatcher("**/*.{py,json,toml,yaml,yml,ini,cfg}")
        options = types.DidChangeWatchedFilesRegistrationOptions([watcher])
        request = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([request]))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    document, cursor = server.current(params.text_document.uri), params.position
    near = (at for at in document.shapes() if at.line <= cursor.line + 1 <= at.end_line)
    # Of the expressions around the cursor, the innermost starts last and ends first.
    for at in sorted(near, key=lambda at: (-at.line, -at.column, at.end_line, at.end_column)):
        span = server.range_of(document, at)
        if span.start <= cursor < span.end:
            text = types.MarkupContent(types.MarkupKind.PlainText, "\n".join(at.texts))
            return types.Hover(text, span)
    return None


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    document = server.current(params.text_document.uri)
    ends = ((server.range_of(document, at).end, at) for at in document.shapes() if at.is_target)
    return [
        types.InlayHint(end, f": {hint_text(at)}", types.InlayHintKind.Type)
        for end, at in ends
        if params.range.start <= end <= params.range.end
    ]
