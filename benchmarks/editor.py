"""Times the language server: from an edit of a model to the hints for the new text.

    python -m benchmarks.editor [FILE]

The default is a model of about 300 lines, made of two of the examples. Each edit adds a line, and
the answer must have a hint for it, so none comes from an earlier check.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pytest_lsp
from lsprotocol import types

EXAMPLES = Path(__file__).parents[1] / "examples"
SERVER = "from modkit.shapes.hosts.command import main; main(['lsp'])"
EDITS, LIMIT = 20, 0.3


async def seconds_to_hints(file: Path, text: str) -> list[float]:
    """The time after opening the file, and then after each edit."""
    client = await pytest_lsp.ClientServerConfig([sys.executable, "-c", SERVER]).start()
    start = types.InitializeParams(types.ClientCapabilities(), root_uri=file.parent.as_uri())
    await client.initialize_session(start)
    uri, times = file.as_uri(), []
    last_line = text.count("\n") + 1
    everywhere = types.Range(types.Position(0, 0), types.Position(last_line + 1, 0))
    for edit in range(EDITS + 1):
        edited = f"{text}import jax.numpy\nadded = jax.numpy.ones({edit})\n"
        began = time.perf_counter()
        if edit:
            document = types.VersionedTextDocumentIdentifier(edit, uri)
            change = types.TextDocumentContentChangeWholeDocument(edited)
            client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        else:
            item = types.TextDocumentItem(uri, "python", 0, edited)
            client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        request = types.InlayHintParams(types.TextDocumentIdentifier(uri), everywhere)
        hints = await client.text_document_inlay_hint_async(request) or []
        times.append(time.perf_counter() - began)
        added = [hint.label for hint in hints if hint.position.line == last_line]
        assert added == [f": ({edit},) float32"], added
    await client.shutdown_session()
    await client.stop()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    file = parser.parse_args().file
    parts = [file] if file else [EXAMPLES / "gpt2.py", EXAMPLES / "char_gpt.py"]
    text = "".join(part.read_text() + "\n" for part in parts)
    with tempfile.TemporaryDirectory() as folder:
        path = file.resolve() if file else Path(folder, "model.py")
        first, *edits = asyncio.run(seconds_to_hints(path, text))
    median = statistics.median(edits)
    print(
        f"{len(text.splitlines())} lines: {1e3 * first:.0f} ms after opening; after an edit, "
        f"{1e3 * median:.0f} ms (the median of {EDITS}) and at most {1e3 * max(edits):.0f} ms"
    )
    return int(median > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
