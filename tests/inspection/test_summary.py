import io
import json
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

import modkit as mk
from modkit import nn


def floats(*shape):
    return mk.TensorType(jnp.float32, shape)


def column(summary, name):
    return {row.path: getattr(row, name) for row in summary.rows}


def test_the_plain_table_ends_in_totals():
    model = nn.Sequential(nn.Linear(64, 32).freeze(), nn.BatchNorm1d(32), nn.Linear(32, 10))
    assert str(mk.summary(model, np.ones((8, 64)))).splitlines() == [
        "Layer              Output          Parameters   Bytes   FLOPs",
        "-----------------  --------------  ----------  ------  ------",
        "Sequential         float32[8, 10]       2,474  10,156  37,888",
        "  0 (Linear)       float32[8, 32]       2,080   8,320  32,768",
        "  1 (BatchNorm1d)  float32[8, 32]          64     516",
        "  2 (Linear)       float32[8, 10]         330   1,320   5,120",
        "-----------------  --------------  ----------  ------  ------",
        "Trainable                                 394   1,576",
        "Frozen                                  2,080   8,320",
        "Buffers                                           260",
        "Total                                   2,474  10,156  37,888",
    ]


def test_it_changes_no_buffer_or_key_and_runs_no_hook():
    model, seen = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), []
    model.register_forward_hook(lambda *call: seen.append(call))
    before = model.state_dict()
    mk.seed(1)
    mk.summary(model, np.ones((4, 3)))
    mk.explain(model, np.ones((4, 3)), training=True)
    key = mk.next_key()
    mk.seed(1)
    assert key == mk.next_key()
    assert all(array is before[name] for name, array in model.state_dict().items())
    assert seen == []


def test_it_computes_nothing():
    assert mk.summary(nn.Linear(4, 4), floats(2**25, 2**25, 4)).flops == 2 * 2**50 * 4 * 4


def test_a_named_axis_stays_in_types_and_flops():
    summary = mk.summary(nn.Sequential(nn.Linear(4, 5)), floats("batch", 4))
    assert (summary.rows[1].output, summary.flops) == ("float32[batch, 5]", "40*batch")


def test_a_guard_on_a_named_axis_leaves_one_row_for_each_call():
    class Short(nn.Sequential):
        def forward(self, x):
            y = super().forward(x)
            if x.shape[0] < 2:
                raise ValueError("too short")
            return y

    assert column(mk.summary(Short(nn.Linear(2, 3)), floats("n", 2)), "flops")["0"] == "12*n"


@given(st.data())
def test_a_convolutions_flops_are_two_for_each_weight_at_each_place(data):
    rank, groups, window, stride = (data.draw(st.integers(1, 3)) for _ in range(4))
    transposed, x = data.draw(st.booleans()), floats(2, 2 * groups, *[7] * rank)
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    layer = kind(2 * groups, 3 * groups, window, stride, groups=groups)
    places = (7 if transposed else (7 - window) // stride + 1) ** rank
    assert mk.summary(layer, x).flops == 2 * 2 * layer.weight.size * places


def test_attention_counts_its_projections_and_both_products():
    x = floats(2, 10, 8)
    summary = mk.summary(nn.MultiheadAttention(8, 2, batch_first=True), x, x, x)
    assert summary.flops == 4 * (2 * 2 * 10 * 8 * 8) + 2 * (2 * 2 * 10 * 10 * 8)


def test_a_recurrent_layer_counts_every_step():
    summary = mk.summary(nn.LSTM(3, 5, batch_first=True), floats(2, 11, 3))
    assert summary.flops == 2 * 2 * 11 * (4 * 5) * (3 + 5)
    assert summary.rows[0].output == "(float32[2, 11, 5], (float32[1, 2, 5], float32[1, 2, 5]))"


def test_layers_under_jaxs_own_transforms_count_each_trip_and_the_dearer_branch():
    class Looping(mk.Module):
        def __init__(self):
            self.cell, self.other = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            x = jax.lax.scan(lambda x, _: (self.cell(x), None), x, length=5)[0]
            return jax.lax.cond(x[0] > 0, jax.jit(self.other), lambda x: x @ jnp.eye(4), x)

    model = Looping()
    for _ in range(2):
        assert column(mk.summary(model, floats(4)), "flops") == {"": 192, "cell": 160, "other": 32}


def test_repeats_remats_and_holders_show_each_layer_under_its_state_dict_name():
    repeat = nn.Repeat(lambda: nn.Remat(nn.Linear(4, 4)), 3)
    model = mk.ModuleHolder(nn.Sequential(repeat, mk.ModuleHolder(nn.Linear(4, 2))))
    rows = mk.summary(model, floats(1, 4)).rows
    blocks = [(f"0.{i}", kind, 20, 0, 32) for i in range(3) for kind in ("Remat", "Linear")]
    assert [(r.path, r.kind, r.parameters, r.shared, r.flops) for r in rows] == [
        ("", "Sequential", 70, 0, 112),
        ("0", "Repeat", 60, 0, 96),
        *blocks,
        ("1", "Linear", 10, 0, 16),
    ]
    assert [row.path for row in mk.summary(model, floats(1, 4), depth=1).rows] == ["", "0", "1"]


def test_a_reused_layer_and_a_tied_weight_count_once_and_an_idle_layer_shows():
    class Tied(mk.Module):
        def __init__(self):
            self.a, self.b, self.idle = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(1, 1)
            self.b.weight = self.a.weight

        def forward(self, x, *, again):
            return self.b(self.a(self.a(x)) if again else self.a(x))

    summary = mk.summary(Tied(), floats(1, 4), again=True)
    assert (summary.parameters, summary.nbytes, summary.flops) == (26, 104, 96)
    rows = [(row.path, row.shared, row.output is None) for row in summary.rows[1:]]
    assert rows == [("a", 0, False), ("a", 20, False), ("b", 16, False), ("idle", 0, True)]
    for cell in "(shared) 20", "(16 shared) 20", "not called":
        assert cell in str(summary)


def test_bad_input_names_its_cause():
    with pytest.raises(mk.ShapeError, match=r"0 \(Linear\) takes 4"):
        mk.summary(nn.Sequential(nn.Linear(4, 4)), floats(1, 5))
    with pytest.raises(mk.ArgumentError, match="depth of 0 or more"):
        mk.summary(nn.ReLU(), floats(1), depth=-1)
    with pytest.raises(mk.ArgumentTypeError, match="a module or a holder"):
        mk.summary(nn.ReLU, floats(1))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[bold red]a[/b] :smile:", "[bold red]a[/b] :smile:"),
        ('<script>"a"&amp;</script>', '<script>"a"&amp;</script>'),
        ("a\x1b[2J\n\x00\u202e\ud800b", r"a\x1b[2J\n\x00\u202e\ud800b"),
    ],
)
def test_a_layers_name_shows_as_text_everywhere(name, shown, tmp_path):
    model, x = nn.Sequential({name: nn.Conv1d(1, 1, 1)}), np.ones((1, 1, 2), np.float32)
    with mk.trace() as log:
        mk.ModuleHolder(model)(x)
    log.save(tmp_path / "trace.json")
    slices = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"{shown} (Conv1d)" in [each["name"] for each in slices]
    for shower in mk.summary(model, x), mk.explain(model, x), log:
        console = Console(file=io.StringIO(), width=300, color_system=None)
        console.print(shower)
        assert shown in console.file.getvalue()
        assert shown in str(shower)
        if shower is not log:
            page = Page(shower._repr_html_())
            assert shown in page.text
            assert page.tags <= {"table", "thead", "tbody", "tfoot", "tr", "th", "td"}


def test_a_layer_whose_text_shows_its_weights_has_a_row():
    class Tempered(nn.Linear):
        def extra_repr(self):
            return f"temperature={self.bias.value.item():.2f}"

    assert mk.summary(Tempered(3, 1), jnp.ones(3)).rows[0].output == "float32[1]"


def test_an_option_that_forward_takes_too_is_told_apart():
    class Deep(nn.Linear):
        def forward(self, x, depth=1, training=False):
            for _ in range(depth):
                x = super().forward(x)
            return x

    model, x = Deep(2, 2), jnp.ones((1, 2))
    with pytest.raises(mk.ArgumentError, match=r"kwargs=\{'depth'"):
        mk.summary(model, x, depth=3)
    with pytest.raises(mk.ArgumentError, match=r"kwargs=\{'training'"):
        mk.explain(model, x, training=True)
    assert mk.summary(model, x, depth=0, kwargs={"depth": 3}).flops == 3 * 8
    assert len(mk.explain(model, x, kwargs={"depth": 3}).rows) == 3


def test_an_abstract_model_has_the_summary_of_a_real_one():
    def build():
        return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4))

    with mk.abstract():
        model = build()
    assert str(mk.summary(model, jnp.ones((3, 2)))) == str(mk.summary(build(), jnp.ones((3, 2))))
