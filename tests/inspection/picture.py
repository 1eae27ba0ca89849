"""Draws docs/summary.svg from the manual's own code: ``python -m tests.inspection.picture``."""

import contextlib
import io
import re
from pathlib import Path

from rich.console import Console

DOCS = Path(__file__).parents[2] / "docs"
PICTURE = DOCS / "summary.svg"

# Rich's own template fetches a font.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def python_blocks():
    return re.findall(r"^```python\n(.*?)^```", (DOCS / "inspecting.md").read_text(), re.M | re.S)


def draw():
    page = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(python_blocks()[0], page)
    console = Console(file=io.StringIO(), width=84, record=True, legacy_windows=False)
    console.print(page["summary"])
    return console.export_svg(title="", code_format=TEMPLATE, unique_id="summary")


if __name__ == "__main__":
    PICTURE.write_text(draw(), encoding="utf8")
