"""`typedgrad lsp`: the language server, on standard input and output."""

import asyncio
import contextlib
import functools
import gc
import hashlib
import importlib
import itertools
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from typedgrad.infer import Span
from typedgrad.infer.sources import Project
from typedgrad.lsp import features
from typedgrad.lsp.positions import Positions
from typedgrad.lsp.view import View, lines_of
from typedgrad.lsp.wording import describe_failure
from typedgrad.lsp.workspace import Workspace

_STACK_BYTES = 128 << 20  # `infer/` recurses deeply, and a thread's stack may be small.
_PATIENCE = 1.0  # Seconds of work, after which a file is first shown without its importers.


class _Superseded(BaseException):
    """A newer edit has made this work useless."""


class _OutOfTime(BaseException):
    pass


class Server(LanguageServer):
    """One thread answers the editor, and another follows the newest text."""

    def __init__(self) -> None:
        # Whole texts, since pygls would misplace a partial edit after a form feed.
        super().__init__("typedgrad", _version(), types.TextDocumentSyncKind.Full)
        self.buffers: dict[Path, str] = {}
        self.uris: dict[Path, str] = {}
        self._views: dict[Path, View] = {}
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._files = Workspace()
        self._worker = ThreadPoolExecutor(1)
        self._task: asyncio.Task[None] | None = None
        self._is_stale = self._must_search = self._was_slow = False
        self._has_views = asyncio.Event()
        self._edited: set[Path] = set()

    def path_of(self, uri: str) -> Path:
        """A buffer that has no file yet gets a name of its own in the working folder."""
        path = to_fs_path(uri) if uri.startswith("file:") else None
        return Path(
            path or f"untitled-{hashlib.sha256(uri.encode()).hexdigest()[:8]}.py"
        ).absolute()

    def changed(self, edited: Path | None = None) -> None:
        """Follow again. Unless only a buffer was `edited`, files may have come or gone."""
        self._is_stale = True
        self._has_views.clear()
        if edited is None:
            self._must_search = True
        else:
            self._edited.add(edited)
        if self._task is None or self._task.done():
            self._task = asyncio.ensure_future(self._catch_up())

    async def view_of(self, uri: str, is_final: bool) -> tuple[View, Positions] | None:
        """Waits until the newest edit is followed; if `is_final`, through its importers too."""
        if (self._task is None or self._task.done()) and self._files.has_changed_on_disk():
            self.changed()  # Not every editor reports that.
        if self._task is not None:
            await (asyncio.shield(self._task) if is_final else self._has_views.wait())
        view = self._views.get(self.path_of(uri))
        return None if view is None else (view, self._positions(view.path, view.lines))

    @property
    def can_refresh_hints(self) -> bool:
        hints = getattr(self.client_capabilities.workspace, "inlay_hint", None)
        return bool(getattr(hints, "refresh_support", False))

    async def _catch_up(self) -> None:
        while self._is_stale:
            self._is_stale = False
            try:
                await self._follow(dict(self.buffers))
            except _Superseded:
                continue
            except Exception as error:  # A fault of ours must not end the server, or go unseen.
                traceback.print_exc()
                message = types.ShowMessageParams(types.MessageType.Error, describe_failure(error))
                self.window_show_message(message)
        self._has_views.set()

    async def _follow(self, buffers: dict[Path, str]) -> None:
        if self._must_search:
            self._must_search = False
            self._files.search_again(self._folders())
        work = functools.partial(asyncio.get_running_loop().run_in_executor, self._worker)
        with contextlib.suppress(_OutOfTime):
            check = self._check(0 if self._was_slow else _PATIENCE)
            return self._show(await work(self._files.follow, buffers, check))
        self._was_slow, start = True, time.process_time()
        if edited := self._edited & buffers.keys():
            first = await work(self._files.follow_alone, edited, buffers, self._check())
            self._show(self._views | first)
        self._show(await work(self._files.follow, buffers, self._check()))
        self._was_slow = time.process_time() - start > _PATIENCE

    def _check(self, seconds: float = math.inf) -> Callable[[], None]:
        """Ends the work at a newer edit, or after so much processor time."""
        end, calls = time.process_time() + seconds, itertools.count()

        def check() -> None:
            if self._is_stale:
                raise _Superseded
            if next(calls) % 256 == 0 and time.process_time() >= end:
                raise _OutOfTime

        return check

    def _folders(self) -> list[Path]:
        uris = [*self.workspace.folders] or filter(None, [self.workspace.root_uri])
        return [self.path_of(uri) for uri in uris if uri.startswith("file:")]

    def _positions(self, path: Path, followed: list[str]) -> Positions:
        current = lines_of(self.buffers[path]) if path in self.buffers else followed
        encoding = self.workspace.position_encoding or types.PositionEncodingKind.Utf16
        return Positions(followed, current, getattr(encoding, "value", encoding))

    def _uri_of(self, path: Path) -> str:
        return self.uris.get(path) or path.as_uri()

    def _locate(self, span: Span) -> types.Location | None:
        view = self._views.get(span.path)
        lines = view.lines if view else lines_of(Project(span.path).text(span.path) or "")
        return features.location(self._uri_of(span.path), self._positions(span.path, lines), span)

    def _show(self, views: dict[Path, View]) -> None:
        """Publish for the files that were edited, and for those whose diagnostics have changed."""
        if self._is_stale:
            raise _Superseded
        self._views = views
        self._has_views.set()
        found = {
            self._uri_of(path): [
                *features.diagnostics(view, self._positions(path, view.lines), self._locate)
            ]
            for path, view in self._views.items()
        }
        edited = {self._uri_of(path) for path in self._edited}
        for uri in sorted({*found, *self._published}, key=lambda uri: uri not in edited):
            if uri in edited or found.get(uri, []) != self._published.get(uri, []):
                diagnostics = types.PublishDiagnosticsParams(uri, found.get(uri, []))
                self.text_document_publish_diagnostics(diagnostics)
        # An editor asks anew for the hints of the file that it has edited, but not for the others.
        if self.can_refresh_hints and self.buffers.keys() - self._edited:
            self.workspace_inlay_hint_refresh(None)
        self._published, self._edited = found, set()


def _version() -> str:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version("typedgrad")
    return "unknown"


def _initialized(ls: Server, params: types.InitializedParams) -> None:
    watching = getattr(ls.client_capabilities.workspace, "did_change_watched_files", None)
    if getattr(watching, "dynamic_registration", False):
        watchers = [types.FileSystemWatcher("**/*.py")]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        one = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([one]))


def _opened(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    path = ls.path_of(params.text_document.uri)
    ls.uris[path] = params.text_document.uri
    ls.buffers[path] = params.text_document.text.removeprefix("\ufeff")
    ls.changed(path)
    ls.changed()


def _edited(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    path = ls.path_of(params.text_document.uri)
    for change in params.content_changes:
        ls.buffers[path] = change.text.removeprefix("\ufeff")
    ls.changed(path)


def _closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.buffers.pop(ls.path_of(params.text_document.uri), None)
    ls.changed()


async def _hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    found = await ls.view_of(params.text_document.uri, is_final=not ls.can_refresh_hints)
    return [*features.hints(*found, params.range)] if found else []


async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    found = await ls.view_of(params.text_document.uri, is_final=not ls.can_refresh_hints)
    hover = getattr(ls.client_capabilities.text_document, "hover", None)
    as_markdown = types.MarkupKind.Markdown in (getattr(hover, "content_format", None) or ())
    return features.hover(*found, params.position, as_markdown) if found else None


async def _actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    found = await ls.view_of(params.text_document.uri, is_final=True)
    return [*features.actions(*found, params.text_document.uri, params.range)] if found else []


def serve() -> int:
    threading.stack_size(_STACK_BYTES)
    importlib.import_module("typedgrad.infer.runs")
    gc.freeze()  # What is loaded by now stays, so the collector need not keep looking at it.
    server = Server()
    server.feature(types.INITIALIZED)(_initialized)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_edited)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    for method in (
        types.TEXT_DOCUMENT_DID_SAVE,
        types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
        types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS,
    ):
        server.feature(method)(lambda params: server.changed())
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(_hints)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    kinds = types.CodeActionOptions([types.CodeActionKind.RefactorRewrite])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)(_actions)
    output = sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr):  # A stray print would break the protocol.
        server.start_io(stdout=output)
    return 0
