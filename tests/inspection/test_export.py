import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse

import modkit as mk
from modkit import nn

pytestmark = pytest.mark.usefixtures("seeded")

READER = """
import sys
import jax, numpy as np

exported = jax.export.deserialize(open("model.stablehlo", "rb").read())
for name, x in np.load("inputs.npz").items():
    np.save(name, exported.call(x))
assert not any(name.startswith("modkit") for name in sys.modules)
"""


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def loaded(*args, **kwargs):
    return jax.export.deserialize(mk.export(*args, **kwargs))


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


class Mixed(mk.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2))
        self.blocks = nn.Repeat(lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
        self.lstm = nn.LSTM(8, 4, batch_first=True)

    def forward(self, x):
        tokens = self.stem(x).reshape(x.shape[0], 8, 9).swapaxes(1, 2)
        return nn.functional.gelu(self.lstm(self.blocks(tokens))[0])


def test_a_process_without_modkit_gets_the_same_numbers_at_any_batch_size(tmp_path):
    model = mk.ModuleHolder(Mixed())
    model.stem[1].running_mean.value = normal(8)
    inputs = {"one": normal(1, 3, 8, 8), "five": normal(5, 3, 8, 8)}
    data = mk.export(model.eval(), normal(2, 3, 8, 8), path=tmp_path / "model.stablehlo")
    assert jax.export.deserialize(data).platforms == ("cpu", "cuda", "tpu")
    np.savez(tmp_path / "inputs.npz", **inputs)
    subprocess.run([sys.executable, "-c", READER], cwd=tmp_path, check=True)
    want = model(inputs["five"])
    assert_close(np.load(tmp_path / "five.npy"), want)
    assert_close(np.load(tmp_path / "one.npy"), want[:1])


def test_a_type_names_its_own_free_axes():
    model = nn.Linear(3, 2)
    exported = loaded(model, mk.TensorType(jnp.float32, (2, "time", 3)))
    assert str(exported.out_avals[0]) == "float32[2,time,2]"
    assert_close(exported.call(normal(2, 7, 3)), model(normal(2, 7, 3)))


def test_an_input_with_no_batch_axis_is_told_to_use_a_type():
    with pytest.raises(mk.ShapeError, match=r"pass an mk\.TensorType"):
        mk.export(nn.Linear(3, 2), normal(3))


class Pair(NamedTuple):
    first: object
    second: object


@dataclass
class Batch:
    x: object
    name: str
    extra: object


def test_records_become_built_in_containers_and_other_arguments_are_fixed():
    class Scaling(mk.Module):
        def forward(self, factor, batch, *, shift, flip):
            y = factor * batch.x + shift
            return Pair(-y if flip else y, {"extra": batch.extra, "count": y.shape[0]})

    exported = loaded(
        Scaling(), 3.0, Batch(normal(2, 4), "a", normal(2)), shift=normal(4), flip=True
    )
    x, extra, shift = normal(5, 4), normal(5), normal(4)
    y, rest = exported.call({"x": x, "name": None, "extra": extra}, shift=shift)
    assert_close(y, -(3 * x + shift))
    assert_close(rest["extra"], extra)
    assert rest["count"] == 5


@pytest.mark.parametrize(
    ("layer", "fault"),
    [
        (nn.Dropout, "random numbers would be the same"),
        (lambda: nn.BatchNorm1d(3), r"writes to 0\."),
    ],
)
def test_a_model_in_training_mode_is_refused_if_that_would_change_it(layer, fault, tmp_path):
    model, x = nn.Sequential(layer()), normal(4, 3)
    with pytest.raises(mk.StateError, match=rf"{fault}.*\.eval\(\)"):
        mk.export(model, x, path=tmp_path / "model")
    assert list(tmp_path.iterdir()) == []
    with mk.evaluating(model):
        assert_close(loaded(model, x).call(x), model(x))


def test_a_model_that_is_given_its_key_draws_from_it():
    class Sampling(nn.Dropout):
        def forward(self, x, key):
            with mk.rng(key):
                return super().forward(x)

    exported, x = loaded(Sampling(), normal(4, 9), jax.random.key(0)), normal(3, 9)
    assert_close(exported.call(x, jax.random.key(1)), Sampling()(x, jax.random.key(1)))


def test_a_bad_id_gives_nan_and_hooks_stay_behind():
    class Lookup(nn.Embedding):
        def forward(self, ids):
            return jax.vmap(super().forward)(ids)

    model, seen = Lookup(3, 2), []
    model.register_forward_hook(lambda *call: seen.append(call))
    rows = loaded(model, np.zeros(2, np.int32)).call(np.array([2, 3, -1], np.int32))
    assert_close(rows, [model.weight.value[2], [np.nan] * 2, [np.nan] * 2])
    assert seen == []


def test_an_export_keeps_the_weights_of_its_moment():
    model, x = nn.Linear(3, 2), normal(2, 3)
    first, want = loaded(model, x), model(x)
    model.bias.value = model.bias.value + 1
    assert_close(first.call(x), want)
    assert_close(loaded(model, x).call(x), want + 1)


def test_what_cannot_be_exported_is_refused_by_name():
    class Talking(mk.Module):
        def forward(self, x):
            return x, "done"

    with pytest.raises(mk.ArgumentTypeError, match="only arrays and numbers, got 'done'"):
        mk.export(Talking(), normal(2))
    with pytest.raises(mk.ArgumentTypeError, match="got SparseCooTensor"):
        mk.export(nn.Linear(3, 2), sparse.empty((2, 3)))
    with pytest.raises(mk.ArgumentTypeError, match="got StringTensor"):
        mk.export(nn.Identity(), np.array(["a"]))
    with pytest.raises(mk.ArgumentError, match="takes platforms out of"):
        mk.export(nn.ReLU(), normal(2), platforms=["gpu"])


@pytest.mark.parametrize(("size", "other", "rows"), [(2, 7, 1), (8, 9, 2)])
def test_a_branch_on_the_batch_goes_the_way_of_the_example(size, other, rows):
    class Branching(mk.Module):
        def forward(self, x):
            return x[:, :2] if x.shape[0] // 2 > 3 else x[:, :1]

    exported = loaded(Branching(), normal(size, 3))
    for x in normal(size, 3), normal(other, 3):
        assert_close(exported.call(x), x[:, :rows])


def test_a_path_among_the_inputs_is_pointed_out(tmp_path):
    with pytest.raises(TypeError, match="pass it as path="):
        mk.export(nn.ReLU(), normal(2), tmp_path / "model")


def test_a_path_may_start_at_home_but_is_no_url(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    data = mk.export(nn.ReLU(), normal(2), path="~/models/relu")
    with pytest.raises(mk.CheckpointError, match="is a URL"):
        mk.export(nn.ReLU(), normal(2), path="gs://bucket/relu")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/models/relu").read_bytes() == data
