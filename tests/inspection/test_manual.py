import re
from xml.etree import ElementTree

from tests.inspection import picture


def words(svg):
    """What a picture says. Its geometry is Rich's, and may move with a release."""
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_the_picture_shows_what_the_code_prints_today():
    stored, drawn = picture.PICTURE.read_text(encoding="utf8"), picture.draw()
    assert "1,642" in "".join(words(drawn))
    assert words(stored) == words(drawn), "run python -m tests.inspection.picture"


def test_the_picture_loads_nothing():
    svg = picture.PICTURE.read_text(encoding="utf8")
    assert re.findall(r"\w+://[^\"')]*|@import|@font-face", svg) == ["http://www.w3.org/2000/svg"]


def test_the_trace_on_the_page_is_real(capsys):
    blocks, page = picture.python_blocks(), {}
    exec(blocks[0] + next(block for block in blocks if "mk.trace()" in block), page)
    shown = re.search(r"```text\n(.*?)```", (picture.DOCS / "inspecting.md").read_text(), re.S)[1]
    assert set(shown.splitlines()) - set(capsys.readouterr().out.splitlines()) == {"   ..."}
