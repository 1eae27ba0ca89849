"""Mistakes that newcomers make. Each gives the right result, or names its cause and its cure."""

import dataclasses
import random
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

X, Y = np.arange(8, dtype=np.float32).reshape(2, 4), np.array([0, 2])
IMAGES = np.ones((2, 3, 5, 5), np.float32)
SGD = optax.sgd(0.1)


class Net(mk.Module):
    """A layer, a parameter and a counter, for any ``forward(self, x)``."""

    def __init__(self, run=lambda self, x: self.fc(x), **attributes):
        self.fc, self.gain, self.count = nn.Linear(4, 3), mk.Parameter(np.ones(4)), mk.Buffer(0)
        self.run = run
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.run(self, x)


class Misspelt(mk.Module):
    def foward(self, x):
        return x


class Unbuilt(mk.Module):
    def __int__(self):
        self.fc = nn.Linear(4, 3)

    def forward(self, x):
        return self.fc(x)


class LikeFlax(mk.Module):
    def setup(self):
        self.fc = nn.Linear(4, 3)

    def forward(self, x):
        return self.fc(x)


class Derived(Net):
    def __init__(self):
        self.head = nn.Linear(3, 3)


def cnn():
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(18, 3))


def classify(model, x, y):
    return F.cross_entropy(model(x), y)


def trainer(loss=classify, model=None):
    return mk.Trainer(Net() if model is None else model, SGD, loss)


def eagerly(model, x):
    return model(x).sum()


def held(model, x):
    return mk.ModuleHolder(model)(x).sum()


def trained(model, x):
    whole = nn.ModuleDict(
        {"model": model, "more": nn.Linear(1, 1)}
    )  # the first may have no weights
    return mk.Trainer(whole, SGD, lambda m, x: m.model(x).sum() + 0 * m.more.bias.value[0]).step(x)


every_way = pytest.mark.parametrize("call", [eagerly, held, trained])


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())


def assert_says(action, words):
    """The error's message and notes have these parts, between the bars."""
    with pytest.raises(Exception) as caught:  # noqa: PT011 - the text is what matters
        action()
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert [part for part in words.split("|") if part not in text] == [], text


@every_way
@table(
    "x",
    {
        "float64": X.astype(np.float64),
        "nested lists": X.tolist(),
        "big-endian": X.astype(">f4"),
        "a transposed view": X.T.copy().T,
    },
)
def test_an_input_that_is_not_a_jax_array_gives_the_right_result(call, x):
    layer = nn.Linear(4, 3)
    expected = (X @ np.asarray(layer.weight.value).T + layer.bias.value).sum()
    result = call(layer, x)
    assert result.dtype == jnp.float32
    np.testing.assert_allclose(result, expected, rtol=1e-2, atol=1e-2)


@every_way
@table(
    ("build", "x", "words"),
    {
        "integers": (Net, X.astype(int), "floating-point|int32|.astype(jnp.float32)"),
        "bytes": (cnn, IMAGES.astype(np.uint8), "uint8|x / 255"),
        "float ids": (lambda: nn.Embedding(9, 2), X, "integer ids|.astype(jnp.int32)"),
        "strings": (Net, np.array([["a"] * 4]), "strings|integer ids"),
        "objects": (Net, X.astype(object), "of object|.astype(np.float32)"),
        "a whole batch": (Net, (X, Y), "a tuple of 2|Unpack it"),
        "a list of examples": (Net, list(X), "a list of 2|jnp.stack"),
        "channels last": (cnn, IMAGES.transpose(0, 2, 3, 1), "3 channels|moveaxis(x, -1, 1)"),
        "one such image": (cnn, np.ones((5, 5, 3)), "3 channels|moveaxis(x, -1, 0)"),
        "features last": (lambda: nn.BatchNorm1d(4), X[None], "4 channels|moveaxis(x, -1, 1)"),
        "no channel axis": (lambda: nn.Conv2d(1, 2, 3), IMAGES[0], "1 channels|x[:, None]"),
        "no batch axis": (cnn, IMAGES[0], "(batch, channels, height, width)|x[None]"),
        "no Flatten": (lambda: nn.Linear(75, 2), IMAGES, "75 features|nn.Flatten()"),
        "no feature axis": (lambda: nn.Linear(1, 2), X[0], "1 features|x[:, None]"),
        "no eval for one example": (lambda: nn.BatchNorm1d(4), X[:1], "one value|.eval()"),
        "a misspelt forward": (Misspelt, X, "no forward|'foward'"),
        "a misspelt __init__": (Unbuilt, X, "no 'fc'|__init__|__int__"),
        "no super().__init__": (Derived, X, "no 'run'|Net.__init__|super().__init__"),
        "Flax's setup": (LikeFlax, X, "no 'fc'|__init__|setup"),
    },
)
def test_a_wrong_input_or_class(call, build, x, words):
    assert_says(lambda: call(build(), x), words)


@every_way
@table(
    ("forward", "words"),
    {
        "array * parameter": (lambda m, x: x * m.gain, "Parameter (gain) is not an array|.value"),
        "parameter @ array": (lambda m, x: m.gain @ x.T, "not an array|.value"),
        "jnp of a parameter": (lambda m, x: jnp.exp(m.gain), "not an array|.value"),
        "buffer + 1": (lambda m, x: m.count + 1, "Buffer (count)|.value"),
        "weight.T": (lambda m, x: x @ m.fc.weight.T, "no attribute 'T'|.value"),
        "a float in a counter": (lambda m, x: setattr(m.count, "value", 0.5), "int32|Buffer(0.0)"),
        "a class as a function": (lambda m, x: nn.ReLU(x), "ReLU(...)(x)"),
        "one with no arguments": (lambda m, x: nn.Sigmoid(x), "Sigmoid(...)(x)"),
        "one with sizes": (lambda m, x: nn.Flatten(x), "an array of shape (2, 4)|Build a layer"),
        "a loss class": (lambda m, x: nn.MSELoss(x, x), "an array of shape (2, 4)|Build a layer"),
        "view": (lambda m, x: m.fc(x).view(-1, 3), "x.view|x.reshape"),
        "size": (lambda m, x: x.reshape(m.fc(x).size(0), -1), "x.size|x.shape[axis]"),
        "dim": (lambda m, x: m.fc(x).mean(dim=1), "dim=|axis="),
        "unsqueeze": (lambda m, x: m.fc(x).unsqueeze(1), "x.unsqueeze|jnp.expand_dims"),
        "flatten": (lambda m, x: m.fc(x).flatten(1), "x.flatten|nn.functional.flatten"),
        "transpose": (lambda m, x: m.fc(x)[None].transpose(1, 2), "x.transpose|x.swapaxes"),
        "backward": (lambda m, x: m.fc(x).sum().backward(), "x.backward|mk.Trainer"),
    },
)
def test_a_wrong_forward(call, forward, words):
    assert_says(lambda: call(Net(forward), X), words)


@pytest.mark.parametrize("call", [held, trained])
@table(
    ("forward", "words"),
    {
        "NumPy": (lambda m, x: np.tanh(m.fc(x)), "NumPy|jax.numpy"),
        "a branch": (lambda m, x: x if x.sum() > 0 else -x, "branch|jnp.where"),
        "item": (lambda m, x: x * x.sum().item(), "read a value|keep the array"),
        "a mask": (lambda m, x: x[x > 0], "select by a mask|jnp.where"),
        "a new layer": (lambda m, x: nn.Linear(4, 3)(x), "initialised|in __init__"),
        "np.random": (lambda m, x: x * np.random.rand(), "'np.random.rand'|mk.next_key()"),
        "random": (lambda m, x: x * random.random(), "'random.random'|mk.next_key()"),
        "jax.grad": (
            lambda m, x: jax.grad(lambda x: F.dropout(x).sum())(x),
            "mk.grad for jax.grad",
        ),
    },
)
def test_a_forward_that_cannot_be_compiled(call, forward, words):
    assert_says(lambda: call(Net(forward), X), words)


@every_way
def test_a_layer_built_in_forward_has_its_callers_mode(call):
    model = Net(lambda m, x: nn.Dropout(1.0)(x))
    assert call(model, X) == 0
    assert call(model.eval(), X) == X.sum()


@table(
    ("action", "words"),
    {
        "nn.Module": (lambda: nn.Module, "use mk.Module"),
        "nn.Parameter": (lambda: nn.Parameter, "use mk.Parameter"),
        "mk.Linear": (lambda: mk.Linear, "use nn.Linear"),
        "nn.relu": (lambda: nn.relu, "use nn.functional.relu"),
        "nn.Conv2D": (lambda: nn.Conv2D, "nn.Conv2d?"),
        "nn.Relu": (lambda: nn.Relu, "nn.ReLU?"),
        "F.crossentropy": (lambda: F.crossentropy, "nn.functional.cross_entropy?"),
        "nn.LazyLinear": (lambda: nn.LazyLinear, "use nn.Linear"),
        "mk.optim": (lambda: mk.optim, "Optax"),
        "cuda": (lambda: Net().cuda(), "no 'cuda'|.to('gpu')"),
        "a holder's cuda": (lambda: mk.ModuleHolder(cnn()).cuda(), "'cuda'|.to('gpu')"),
        "register_buffer": (lambda: Net().register_buffer("n", X), "mk.Buffer(array)"),
        "zero_grad": (lambda: Net().zero_grad(), "mk.Trainer"),
        "Keras's fit": (lambda: cnn().fit(IMAGES, Y), "mk.Trainer|fit(batches)"),
        "weight.data": (lambda: Net().gain.data, "use .value"),
        "numel": (lambda: Net().gain.numel(), "use .size"),
        "NumPy of a parameter": (lambda: np.asarray(Net().gain), "not an array|.value"),
        "requires_grad": (lambda: setattr(Net().gain, "requires_grad", False), "use .frozen"),
        "a layer's requires_grad": (lambda: Net(requires_grad=False), "no effect|.freeze()"),
        "Keras's trainable": (lambda: setattr(cnn(), "trainable", False), "no effect|.freeze()"),
        "a method's name": (lambda: Net(modules=[nn.ReLU()]), "hide the method|another name"),
        "train = False": (lambda: Net(train=False), "hide the method train()"),
        "a generator": (lambda: Net(layers=(nn.ReLU() for _ in X)), "Net.layers|make it a list"),
        "a holder with a forward": (
            lambda: type("Held", (mk.ModuleHolder,), {"forward": Net.forward}),
            "Held is a holder|mk.Module",
        ),
        "a method by name": (lambda: mk.ModuleHolder(Net()).compiled("forward"), "of the class"),
        "a shape for an input": (lambda: mk.summary(Net(), (2, 4)), "mk.TensorType"),
        "no input": (lambda: mk.summary(Net()), "argument: 'x'|mk.TensorType"),
        "a bare array": (lambda: Net(mask=X), "Net.mask|mk.Buffer"),
        "a layer on the class": (
            lambda: type("Shared", (mk.Module,), {"fc": nn.Linear(4, 3)}),
            "Shared.fc|neither trained nor saved|in __init__",
        ),
        "Equinox's layer": (
            lambda: Net(norms=[eqx.nn.LayerNorm(4)]),
            "Net.norms.0 is Equinox's LayerNorm|modkit.nn",
        ),
        "a class in a Sequential": (lambda: nn.Sequential(nn.ReLU), "class ReLU|ReLU(...)"),
        "a function in one": (lambda: nn.Sequential(jax.nn.relu), "function relu|nn.ReLU()"),
        "a class in a holder": (lambda: mk.ModuleHolder(Net), "class Net|Net(...)"),
        "a key as a seed": (lambda: mk.seed(jax.random.key(0)), "integer|mk.rng(key)"),
        "a bare jit": (lambda: jax.jit(cnn())(IMAGES), "would be lost|mk.ModuleHolder"),
        "a path as a state": (lambda: Net().load_state_dict("net.safetensors"), "mk.load"),
        "saving a state": (lambda: mk.save(Net().state_dict(), "x"), "a dict|the module itself"),
        "a hub's name": (lambda: mk.load(Net(), "someone/model"), "no such file|hf_hub_download"),
        "another head": (
            lambda: nn.Linear(4, 2).load_state_dict(nn.Linear(4, 3).state_dict(), strict=False),
            "expected shape (2, 4)|new head",
        ),
        "Flax's layout": (
            lambda: nn.Linear(4, 2, bias=False).load_state_dict({"weight": X.T}),
            "got (4, 2), its transpose",
        ),
    },
)
def test_a_habit_from_another_library(action, words):
    assert_says(action, words)


@table(
    ("action", "words"),
    {
        "a class": (lambda: trainer(model=Net), "class Net|Net(...)"),
        "parameters": (lambda: trainer(model=Net().parameters()), "generator|the module itself"),
        "adam uncalled": (lambda: mk.Trainer(Net(), optax.adam, classify), "optax.adam itself"),
        "adam by name": (lambda: mk.Trainer(Net(), "adam", classify), "'adam'|optax.adam(1e-3)"),
        "a loss layer": (lambda: trainer(nn.MSELoss()), "lambda model, x, y|MSELoss"),
        "a loss class": (lambda: trainer(nn.MSELoss), "lambda model, x, y|MSELoss"),
        "a loss function": (lambda: trainer(F.mse_loss), "lambda model, x, y|mse_loss"),
        "Optax's loss": (lambda: trainer(optax.l2_loss), "lambda model, x, y|l2_loss"),
        "a loss by name": (lambda: trainer("mse"), "lambda model, x, y|'mse'"),
        "a loss with no model": (
            lambda: trainer(lambda out, y: out.sum()).step(X, Y),
            "loss_fn(model, *batch)|takes (out, y)",
        ),
        "a batch in a tuple": (lambda: trainer().step((X, Y)), "a batch of 1|step(*batch)"),
        "a batch in a dict": (lambda: trainer().evaluate([{"x": X, "y": Y}]), "A dict is one"),
        "no mean": (lambda: trainer(lambda m, x: m(x)).step(X), "shape (2, 3)|.mean()"),
        "item": (lambda: trainer(lambda m, x: m(x).sum().item()).step(X), "keep the array"),
        "dim": (lambda: trainer(lambda m, x: m(x).sum(dim=0)).step(X), "axis="),
        "accuracy as the loss": (
            lambda: trainer(lambda m, x, y: (m(x).argmax(1) != y).mean()).step(X, Y),
            "no gradient|argmax",
        ),
        "another model": (
            lambda: trainer(lambda m, other, x: other(x).sum()).step(Net(), X),
            "no gradient|the model that loss_fn is given",
        ),
        "all frozen": (lambda: trainer(model=Net().freeze()).step(X, Y), "all are frozen"),
        "float labels": (lambda: trainer().step(X, Y / 1), "integer labels|.astype(jnp.int32)"),
        "a column of labels": (lambda: trainer().step(X, Y[:, None]), "(2, 1)|.squeeze(-1)"),
        "one-hot labels": (lambda: trainer().step(X, np.eye(3, dtype=int)[Y]), "argmax"),
        "classes last": (lambda: trainer().step(X[None], Y[None]), "moveaxis(input, -1, 1)"),
        "labels from 1": (lambda: trainer().gradients(X, Y + 1), "from 0 to 2, got 3"),
        "fit(x, y)": (lambda: trainer().fit(X, Y), "the arrays themselves|[(x, y)]"),
        "a generator uncalled": (lambda: trainer().fit(lambda: [(X, Y)]), "a function|call it"),
        "a generator twice": (lambda: trainer().fit(iter([(X, Y)]), 2), "used up|Pass a list"),
    },
)
def test_a_mistake_in_training(action, words):
    assert_says(action, words)


def test_a_frozen_batch_norm_stays_as_it_is_in_training_mode():
    model = nn.Sequential(nn.Identity(), nn.BatchNorm1d(4), nn.Linear(4, 3))
    before = jax.device_get(model[:2].freeze().state_dict())
    trainer(model=model).step(X, Y)
    np.testing.assert_equal(jax.device_get(model[:2].state_dict()), before)


@pytest.mark.parametrize(
    ("layer", "mode", "reminded"),
    [(nn.Dropout(), True, True), (nn.Dropout(), False, False), (nn.ReLU(), True, False)],
)
def test_fit_ends_with_a_reminder_if_eval_would_matter(layer, mode, reminded, capsys):
    trainer(model=nn.Sequential(Net(), layer).train(mode)).fit([(X, Y)])
    assert ("call .eval() before predicting" in capsys.readouterr().err) == reminded


def test_long_metrics_leave_the_progress_bar_readable(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    loss = lambda *batch: (classify(*batch), {"balanced_accuracy": 0.5})  # noqa: E731
    trainer(loss).fit([(X, Y)] * 5, 2, validation=[(X, Y)])
    shown = capsys.readouterr().err
    assert "10/10" in shown
    assert "…" not in shown


def test_what_only_looks_like_a_mistake_is_allowed():
    @dataclasses.dataclass
    class Fine(mk.Module):
        teacher: ClassVar = nn.Linear(4, 3)
        activation: mk.Module = nn.ReLU()  # noqa: RUF009
        trainable: bool = True

        def thaw(self):
            self.frozen = False

        @property
        def width(self):
            return self.activation.no_such_thing

    model = Fine(trainable=False)
    model.thaw()
    assert (model.trainable, model.frozen, hasattr(model, "cuda")) == (False, False, False)
    with pytest.raises(AttributeError, match="no_such_thing"):
        _ = model.width


def test_an_unrelated_error_gets_no_advice():
    with pytest.raises(AttributeError) as caught:
        Net(lambda m, x: m.fc.view(x))(X)
    assert caught.value.__notes__ == ["in layer Net"]
