"""docs/layers.md against the code that it describes."""

import inspect
import re
from pathlib import Path

from modkit import nn

PAGE = (Path(__file__).parents[2] / "docs" / "layers.md").read_text(encoding="utf-8")
PROSE = re.sub(r"```.*?```", "", PAGE, flags=re.DOTALL)
SPANS = {
    span.replace("{1,2,3}", rank) for span in re.findall(r"`([^`]+)`", PROSE) for rank in "123"
}


def test_every_layer_and_function_is_listed():
    listed = {re.split(r"[(.]", span)[0] for span in SPANS}
    assert {*nn.__all__, *nn.functional.__all__} - listed <= {"functional", "init", "utils"}


def test_the_arguments_and_defaults_shown_are_real():
    layers = [span for span in SPANS if span.split("(")[0] in nn.__all__ and span.endswith(")")]
    assert len(layers) > 80
    for span in layers:
        name, namespace = span.split("(")[0], {}
        exec(f"def {span}: ...", namespace)
        shown = inspect.signature(namespace[name]).parameters
        real = inspect.signature(getattr(nn, name).__init__).parameters
        assert [(key, p.default) for key, p in shown.items()] == [
            (key, p.default) for key, p in real.items() if key in shown
        ], span
