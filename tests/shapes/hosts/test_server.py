"""``modkit lsp``, through a real client."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest_lsp
from lsprotocol import types

SERVE = "from modkit.shapes.hosts.command import main; main(['lsp'])"
MODEL = """\
import jax.numpy as jnp
from sizes import WIDTH
name = "😀é"; x = jnp.ones((2, WIDTH)).T
x @ jnp.ones(2)
"""
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(99, 0))


class Editor:
    def __init__(self, client, folder):
        self.client, self.folder, self.version = client, folder, 0

    def uri(self, name):
        return (self.folder / name).as_uri()

    def open(self, name, text):
        item = types.TextDocumentItem(self.uri(name), "python", 0, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def type(self, name, text):
        self.version += 1
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri(name))
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    async def hints(self):
        params = types.InlayHintParams(types.TextDocumentIdentifier(self.uri("m.py")), EVERYWHERE)
        hints = await self.client.text_document_inlay_hint_async(params)
        return [(hint.position.line, hint.position.character, hint.label) for hint in hints]

    async def hover(self, line, character):
        document = types.TextDocumentIdentifier(self.uri("m.py"))
        params = types.HoverParams(document, types.Position(line, character))
        hover = await self.client.text_document_hover_async(params)
        return hover and hover.contents.value

    async def errors(self, count):
        """The ranges of the model's diagnostics, once the server has sent that many unasked."""
        while len(self.client.diagnostics.get(self.uri("m.py"), [None] * 9)) != count:
            await asyncio.sleep(0.01)
        return [str(each.range) for each in self.client.diagnostics[self.uri("m.py")]]


@asynccontextmanager
async def editing(folder):
    client = await pytest_lsp.ClientServerConfig([sys.executable, "-c", SERVE]).start()
    try:
        async with asyncio.timeout(120):
            await client.initialize_session(
                types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri())
            )
            yield Editor(client, folder)
    finally:
        await client.shutdown_session()
        await client.stop()


def test_shapes_follow_unsaved_half_typed_and_imported_text(tmp_path):
    (tmp_path / "sizes.py").write_text("WIDTH = 5")

    async def session():
        async with editing(tmp_path) as editor:
            editor.open("m.py", MODEL)  # It is not on the disk. The emoji is two units of UTF-16.
            assert await editor.hints() == [(2, 15, ": (5, 2) float32")]
            assert await editor.hover(2, 24) == "(2, 5) float32"
            assert await editor.hover(2, 39) == "(5, 2) float32"
            assert await editor.hover(0, 0) is None
            assert await editor.errors(0) == []

            wrong = MODEL.replace("x @ jnp.ones(2)", '"😀", x @ jnp.ones(3)')
            editor.type("m.py", wrong)
            assert await editor.errors(1) == ["3:6-3:21"]

            editor.type("m.py", f"y = jnp.ones((\n{wrong}")
            assert await editor.hints() == [(3, 15, ": (5, 2) float32")]
            assert await editor.errors(1) == ["4:6-4:21"]

            editor.type("m.py", MODEL.replace("ones(2)", "ones((2, 5)) @ jnp.ones(WIDTH)"))
            assert await editor.errors(0) == []
            editor.open("sizes.py", "WIDTH = 7")
            assert await editor.errors(1)
            editor.type("sizes.py", "WIDTH = (")
            assert await editor.hints() == [(2, 15, ": (7, 2) float32")]

            document = types.TextDocumentIdentifier(editor.uri("sizes.py"))
            editor.client.text_document_did_close(types.DidCloseTextDocumentParams(document))
            assert await editor.errors(0) == []
            (tmp_path / "sizes.py").write_text("WIDTH = 11")
            assert await editor.hints() == [(2, 15, ": (11, 2) float32")]

    asyncio.run(session())
