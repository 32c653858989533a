"""`typedgrad lsp`, through pytest-lsp's client."""

import sys

import pytest
from lsprotocol import types

pytest_lsp = pytest.importorskip("pytest_lsp")
pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group("lsp")]

TG = "import typedgrad as tg\n"
MODEL = f"{TG}def grow(x):\n    h = tg.concat([x, x], 1)\n    return h\n"
SCRIPT = f"{TG}from model import grow\ny = grow(tg.ones((8, 4))) @ tg.ones((8, 1))\n"
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(999, 0))


@pytest_lsp.fixture(
    scope="module",
    loop_scope="module",
    config=pytest_lsp.ClientServerConfig([sys.executable, "-m", "typedgrad", "lsp"]),
)
async def client(lsp_client: pytest_lsp.LanguageClient):
    formats = types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown])
    text = types.TextDocumentClientCapabilities(hover=formats)
    await lsp_client.initialize_session(
        types.InitializeParams(types.ClientCapabilities(text_document=text))
    )
    yield
    await lsp_client.shutdown_session()


class Editor:
    def __init__(self, client, folder):
        self.client, self.folder, self.texts = client, folder, {}

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def document(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def write(self, name, text):
        if name in self.texts:
            document = types.VersionedTextDocumentIdentifier(2, self.uri(name))
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(document, [change])
            )
        else:
            item = types.TextDocumentItem(self.uri(name), "python", 1, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[name] = text

    def close(self, name):
        del self.texts[name]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.document(name)))

    async def hints(self, name):
        params = types.InlayHintParams(self.document(name), EVERYWHERE)
        found = await self.client.text_document_inlay_hint_async(params)
        return {(x.position.line, x.position.character): x.label for x in found}

    async def diagnostics(self, name):
        await self.hints(name)  # They are sent before its answer.
        return list(self.client.diagnostics.get(self.uri(name), ()))

    async def hover(self, name, *position):
        params = types.HoverParams(self.document(name), types.Position(*position))
        return (await self.client.text_document_hover_async(params)).contents.value

    async def actions(self, name, line):
        at = types.Position(line, 0)
        params = types.CodeActionParams(
            self.document(name), types.Range(at, at), types.CodeActionContext([])
        )
        return list(await self.client.text_document_code_action_async(params))


@pytest.fixture
def editor(client, tmp_path):
    folders = [types.WorkspaceFolder(tmp_path.as_uri(), "project")]

    def change(added, removed):
        event = types.WorkspaceFoldersChangeEvent(added, removed)
        client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))

    change(folders, [])
    yield (editor := Editor(client, tmp_path))
    for name in list(editor.texts):
        editor.close(name)
    change([], folders)
    assert not client.messages


async def test_diagnostics_come_and_go_as_one_types(editor):
    faulty = f"{TG}y = tg.ones((2, 3)) @ tg.ones((4, 5))"
    editor.write("a.py", faulty)
    (found,) = await editor.diagnostics("a.py")
    assert (found.code, found.severity) == ("shape", types.DiagnosticSeverity.Error)
    assert str(found.range) == "1:4-1:37"
    editor.write("a.py", f"{faulty}  # type: ignore[shape]")
    assert not await editor.diagnostics("a.py")
    for size in (6, 7, 8, 3):
        editor.write("a.py", faulty.replace("4", str(size)))
    assert await editor.hints("a.py") == {(1, 1): ": f32 (2, 5) CPU"}
    assert not await editor.diagnostics("a.py")


async def test_a_model_gets_its_shapes_from_the_scripts_that_import_it(editor):
    (editor.folder / "jobs").mkdir()
    (editor.folder / "jobs/train.py").write_text(SCRIPT)
    editor.write("model.py", MODEL)
    assert await editor.hints("model.py") == {(2, 5): ": f32 (8, 8) CPU"}
    (editor.folder / "jobs/train.py").write_text(SCRIPT + "grow(tg.ones((3, 4)))\n")
    assert await editor.hints("model.py") == {(2, 5): ": f32 (?, 8) CPU"}
    assert "f32 (8, 8) CPU\n  f32 (3, 8) CPU" in await editor.hover("model.py", 2, 4)


async def test_an_unsaved_edit_reaches_the_importer_until_it_is_dropped(editor):
    (editor.folder / "model.py").write_text(MODEL)
    editor.write("train.py", SCRIPT)
    assert not await editor.diagnostics("train.py")
    editor.write("model.py", MODEL.replace("[x, x]", "[x, x, x]"))
    assert "12" in (await editor.diagnostics("train.py"))[0].message
    editor.close("model.py")
    assert not await editor.diagnostics("train.py")


async def test_a_file_that_does_not_parse_keeps_its_hints_in_their_places(editor):
    editor.write("a.py", f"{TG}a = tg.ones(1)\nb = tg.ones(2)\ngone = tg.ones(3)\n")
    assert len(await editor.hints("a.py")) == 3
    editor.write("a.py", f"{TG}def (\na = tg.ones(1)\nb = tg.ones(2,\n")
    assert await editor.hints("a.py") == {(2, 1): ": f32 (1,) CPU", (3, 1): ": f32 (2,) CPU"}
    assert not await editor.actions("a.py", 2)


@pytest.mark.parametrize("text", ["", "\0", "def (", "(" * 500, "x = " + "-" * 20_000 + "1"])
async def test_no_text_ends_the_server(editor, text):
    editor.write("a.py", f"{TG}{text}")
    assert not await editor.hints("a.py")
    editor.write("a.py", f"{TG}x = tg.ones(1)")
    assert await editor.hints("a.py")


async def test_positions_after_accents_and_emoji(editor):
    editor.write("é 😀.py", f"{TG}# \x0c\u2028\r\n'😀é'; naïve = tg.ones(2); naïve + tg.ones(3)\n")
    assert await editor.hints("é 😀.py") == {(2, 12): ": f32 (2,) CPU"}
    assert str((await editor.diagnostics("é 😀.py"))[0].range) == "2:27-2:45"
    assert "naïve: f32 (2,) CPU" in await editor.hover("é 😀.py", 2, 7)


async def test_source_stays_text_in_a_hover(editor):
    editor.write("a.py", f"{TG}x = tg.ones(len('```[a](b) <img>'))\n")
    first, *inside, last = (await editor.hover("a.py", 1, 5)).split("\n")
    assert (first, last) == ("````text", "````")
    assert "```[a](b) <img>" in inside[0]


async def test_hover_says_where_a_size_came_from_or_was_lost(editor):
    editor.write("a.py", f"{TG}import other\nn = 3\nx = tg.ones(n)\ntg.relu(other.load())\n")
    assert "3 is n (line 4)" in await editor.hover("a.py", 3, 0)
    assert "lost track: " in await editor.hover("a.py", 1, 8)


async def test_the_action_writes_an_annotation(editor):
    editor.write("untitled:Untitled-1", f"{TG}é = tg.ones((2, 3))\n")
    action, _ = await editor.actions("untitled:Untitled-1", 1)
    assert [
        (str(x.range.start), x.new_text) for x in action.edit.changes["untitled:Untitled-1"]
    ] == [
        ("1:0", "from typedgrad import CPU, D2, Variable, f32\n"),
        ("1:1", ": Variable[f32, D2[2, 3], CPU]"),
    ]


async def test_a_slow_importer_does_not_hold_up_a_fault(editor, client):
    turns = "".join(
        f"for _ in range(40):\n    x = grow(tg.ones((8, 4))) + {n}\n" for n in range(400)
    )
    (editor.folder / "train.py").write_text(f"{TG}from model import grow\n{turns}")
    editor.write("model.py", f"{MODEL}def other():\n    return tg.ones(2) + tg.ones(3)\n")
    while not client.diagnostics.get(editor.uri("model.py")):
        await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    (editor.folder / "train.py").write_text(SCRIPT)
    editor.write("model.py", MODEL)  # This ends the long run in its middle.
    assert await editor.hints("model.py") == {(2, 5): ": f32 (8, 8) CPU"}
    assert not await editor.diagnostics("model.py")
