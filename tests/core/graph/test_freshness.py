"""Whatever changes after a compiled call, the next call sees it."""

import array
import importlib.util
import sys
import types
import warnings
from collections import UserList, deque

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modkit as mk
from modkit.core.graph.dependencies import Dependencies
from modkit.core.objects import code_origin
from tests.core.models import Config, Configured, Counter, Scale, call

ONE = jnp.float32(1)
GAIN = 1.0

EDITS = {
    "weight": lambda m: setattr(m.layers[0].w, "value", m.layers[0].w.value + 1),
    "parameter": lambda m: setattr(m.layers[0], "w", mk.Parameter(7.0)),
    "load": lambda m: m.load_state_dict({k: v * 2 for k, v in m.state_dict().items()}),
    "mode": lambda m: m.train(not m.training),
    "config": lambda m: setattr(m, "config", Config(5.0)),
    "config field": lambda m: setattr(m.config, "gain", m.config.gain + 1),
    "nested item": lambda m: m.config.nested["offsets"].append(1.0),
    "new layer": lambda m: m.layers.append(Scale(3.0)),
    "other layer": lambda m: m.layers.__setitem__(0, Scale(4.0)),
}
IN_PLACE = {"config field", "nested item", "new layer", "other layer"}


def by_trainer(model):
    return mk.Trainer(model, optax.sgd(0.0), call).step


def by_argument(model):
    compiled = jax.jit(call)
    return lambda x: compiled(model, x)


def by_closure(model):
    return mk.ModuleHolder(Scale()).compiled(lambda _, x: model(x))


WAYS = [mk.ModuleHolder, by_trainer, by_argument, by_closure]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("edit", EDITS)
def test_the_next_call_sees_an_edit(way, edit):
    model = Configured()
    run = way(model)
    assert run(ONE) == 2
    EDITS[edit](model)
    assert run(ONE) == model(ONE) != 2


@pytest.mark.filterwarnings("ignore::modkit.RecompileWarning")
@settings(max_examples=8)
@given(st.lists(st.sampled_from(sorted(EDITS)), min_size=3, max_size=6))
def test_every_way_agrees_with_the_eager_call_after_any_edits(edits):
    model = Configured()
    runs = [way(model) for way in WAYS]
    for edit in edits:
        EDITS[edit](model)
        assert {float(run(ONE)) for run in runs} == {float(model(ONE))}


@pytest.mark.parametrize("edit", sorted(EDITS.keys() - IN_PLACE))
@pytest.mark.parametrize("method", ["__call__", "forward"])
def test_a_jitted_closure_sees_an_edit(edit, method):
    model = Configured()
    run = jax.jit(lambda x: getattr(model, method)(x))
    assert run(ONE) == 2
    EDITS[edit](model)
    assert run(ONE) == model(ONE) != 2


def test_a_jitted_closure_sees_training_and_warns_the_second_time():
    model = Scale()
    run, trainer = jax.jit(lambda x: model(x)), mk.Trainer(model, optax.sgd(0.25), call)
    seen = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            seen.append((float(run(ONE)), len(caught)))
            trainer.step(ONE)
    assert seen == [(1, 0), (0.75, 0), (0.5, 1)]
    assert [warning.category for warning in caught] == [mk.RecompileWarning]


def test_neither_another_model_nor_an_eager_transform_clears_the_caches():
    traces, captured, other = [], Scale(), Scale()
    run = jax.jit(lambda x: traces.append(1) or captured(x))
    run(ONE), jax.grad(other)(ONE), jax.vmap(other)(jnp.ones(2))
    other.eval().w.value = 2.0
    run(ONE)
    assert len(traces) == 1


def test_weights_and_a_mode_seen_before_compile_nothing():
    traces = []

    class Logged(Scale):
        def forward(self, x):
            traces.append(self.training)
            return super().forward(x)

    holder = mk.ModuleHolder(Logged())
    for step in range(6):
        holder.w = mk.Parameter(float(step))
        assert holder.train(step % 2 == 0)(ONE) == step
    assert traces == [True, False]


def helper(x):
    return GAIN * x


class Settings:
    gain = 1.0

    def scaled(self, x):
        return self.gain * x


def test_a_loss_sees_what_it_reads_wherever_that_is(monkeypatch):
    local, table, weights, settings = 1.0, {"gain": [1.0]}, np.ones(1, np.float32), Settings()
    library = types.ModuleType("project_settings")
    library.gain = 1.0

    def loss(model, x):
        x = settings.scaled(helper(model(x))) * library.gain
        return x * local * table["gain"][0] * weights.sum()

    def trainer_after_edit(edit):
        trainer = mk.Trainer(Scale(), optax.sgd(0.0), loss)
        before = trainer.step(ONE)
        edit()
        return trainer.step(ONE) / before

    def double_local():
        nonlocal local
        local = 2.0

    edits = [
        double_local,
        lambda: monkeypatch.setitem(globals(), "GAIN", 2.0),
        lambda: monkeypatch.setitem(globals(), "helper", lambda x: 4 * x),
        lambda: table["gain"].__setitem__(0, 2.0),
        lambda: weights.fill(2),
        lambda: monkeypatch.setattr(Settings, "gain", 2.0),
        lambda: setattr(settings, "gain", 4.0),
        lambda: setattr(library, "gain", 2.0),
    ]
    assert list(map(trainer_after_edit, edits)) == [2] * len(edits)


def test_a_holder_sees_a_global_that_forward_reads(monkeypatch):
    class Global(mk.Module):
        def forward(self, x):
            return helper(x)

    holder = mk.ModuleHolder(Global())
    assert holder(ONE) == 1
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert holder(ONE) == 2


def test_what_a_loss_does_not_read_compiles_nothing():
    traces = []

    class Experiment:
        def __init__(self):
            self.weight, self.history, self.count = 2.0, [], 0
            self.trainer = mk.Trainer(Scale(), optax.sgd(0.1), self.loss)

        def loss(self, model, x):
            traces.append(1)
            return self.weight * model(x)

    experiment = Experiment()
    for _ in range(3):
        experiment.history.append(experiment.trainer.step(ONE))
        experiment.count += 1
    assert len(traces) == 1


def hidden(module):
    """A module that no scan of closures can find."""
    return iter(lambda: module, None)


@pytest.mark.parametrize("route", ["closure", "argument", "hidden"])
def test_another_module_is_an_input_that_is_not_trained(route):
    model, other, traces = Scale(), Counter(), []
    source = hidden(other)
    losses = {
        "closure": lambda m, x: traces.append(1) or other(m(x)),
        "argument": lambda m, x, o: traces.append(1) or o(m(x)),
        "hidden": lambda m, x: traces.append(1) or next(source)(m(x)),
    }
    trainer = mk.Trainer(model, optax.sgd(0.5), losses[route])
    batch = (ONE, other) if route == "argument" else (ONE,)
    assert trainer.step(*batch) == 1
    count = len(traces)
    other.w.value = 4.0
    assert trainer.step(*batch) == 2
    assert (other.total.value, other.w.value, len(traces)) == (1.5, 4, count)


def test_a_loss_that_closes_over_the_trained_model_trains_it():
    model = Scale()
    mk.Trainer(model, optax.sgd(0.25), lambda _, x: model(x)).step(ONE)
    assert model.w.value == 0.75


def test_a_holder_that_is_reset_is_seen_by_its_parent():
    inner = mk.ModuleHolder(Scale(2.0))
    model = Configured()
    model.layers = [inner]
    outer = mk.ModuleHolder(model)
    assert outer(ONE) == 2
    inner.reset(Scale(3.0))
    assert outer(ONE) == 3


@pytest.mark.parametrize("bare", [jax.checkpoint, jax.jit])
def test_jax_does_not_reuse_a_layers_trace_from_another_call(bare):
    class Wraps(mk.Module):
        def __init__(self):
            self.inner = Configured()

        def forward(self, x):
            return bare(self.inner)(x)

    model = Wraps()
    holder, trainer = mk.ModuleHolder(model), mk.Trainer(model, optax.sgd(0.5), call)
    assert [model(ONE), holder(ONE), trainer.step(ONE), holder(ONE)] == [2, 2, 2, 1.5]
    assert holder.eval()(ONE) == 101.5
    assert [mk.grad(lambda x: model(x))(ONE) for _ in range(2)] == [1.5, 1.5]


def test_a_long_list_is_watched():
    class Words(mk.Module):
        def __init__(self):
            self.words = [str(i) for i in range(1000)]

        def forward(self, x):
            return x * self.words.index("7")

    holder = mk.ModuleHolder(Words())
    assert holder(ONE) == 7
    holder.words[2] = "7"
    assert holder(ONE) == 2


class Fields(dict):
    pass


class Built:
    def __init__(self):
        self.gain = GAIN


class Scaled(mk.ModuleHolder[Scale]):
    def scaled(self, x):
        return GAIN * self(x)


@pytest.mark.filterwarnings("ignore::modkit.RecompileWarning")
def test_a_loss_sees_what_it_reads_by_roundabout_ways(monkeypatch):
    options, record = types.SimpleNamespace(kl_weight=1.0), Fields()
    record.gain, notes = 1.0, {"gain": 1.0}
    library = types.ModuleType("project_options")
    library.gain = 1.0
    monkeypatch.setitem(sys.modules, library.__name__, library)

    def loss(model, x, term="kl"):
        import project_options

        notes["shape"] = x.shape
        factors = getattr(options, f"{term}_weight"), record.gain, loss.gain, notes["gain"]
        return model(x) * np.prod(factors) * project_options.gain

    loss.gain = 1.0
    trainer = mk.Trainer(Scale(), optax.sgd(0.0), loss)
    seen = [trainer.step(ONE)]
    for space in vars(record), vars(loss), vars(library), notes:
        space["gain"] = 2.0
        seen.append(trainer.step(ONE))
    options.kl_weight = 2.0
    assert [*seen, trainer.step(ONE)] == [1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize("loss", [lambda m, x: Built().gain * m(x), lambda m, x: m.scaled(x)])
def test_a_global_is_seen_in_a_constructor_and_in_a_holders_method(loss, monkeypatch):
    trainer = mk.Trainer(Scaled(), optax.sgd(0.0), loss)
    assert trainer.step(ONE) == 1
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert trainer.step(ONE) == 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda o: o,
        lambda o: optax.MultiSteps(o, 1),
        lambda o: optax.multi_transform({"all": o}, {"w": "all"}),
    ],
)
def test_an_optimizer_sees_a_global_rate(wrap, monkeypatch):
    trainer = mk.Trainer(Scale(0.0), wrap(optax.sgd(lambda step: GAIN)), call)
    trainer.step(ONE)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    trainer.step(ONE)
    assert trainer.model.w.value == -3


def test_a_jitted_method_sees_a_class_default_overridden():
    class Defaults(Scale):
        gain = 1

        def scaled(self, x):
            return self.gain * self.w.value * x

    model = Defaults()
    run = jax.jit(model.scaled)
    assert run(ONE) == 1
    model.gain = 3
    assert run(ONE) == 3


def test_compiled_code_may_count_its_traces_but_not_use_the_count():
    count, counts = 0, {"traces": 0}

    def counting(model, x):
        nonlocal count
        count += 1
        counts["traces"] += 1
        return model(x)

    def annealing(model, x):
        nonlocal count
        count += 1
        return count * model(x)

    trainer = mk.Trainer(Scale(), optax.sgd(0.1), counting)
    trainer.step(ONE), trainer.step(ONE)
    assert (count, counts) == (1, {"traces": 1})
    with pytest.raises(mk.StateError, match="changing 'count' in compiled code"):
        mk.Trainer(Scale(), optax.sgd(0.1), annealing).step(ONE)


def test_compiled_code_may_not_change_a_plain_object_or_draw_from_numpy():
    def advance(model, x, cursor=None):
        (cursor or model.cursor).gain += 1

    holder = mk.ModuleHolder(Scale())
    holder.cursor, holder.rng = Built(), np.random.default_rng(0)
    for extra in (), (Built(),):
        with pytest.raises(mk.StateError, match=r"changing '.*\.gain'"):
            holder.compiled(advance)(ONE, *extra)
    assert holder.cursor.gain == 1
    with pytest.raises(mk.StateError, match="a draw from 'rng'"):
        holder.compiled(lambda m, x: m.rng.normal() * x)(ONE)


@pytest.mark.parametrize("kind", [list, UserList, deque, lambda items: deque(items, maxlen=2)])
def test_a_refused_append_leaves_no_tracer_in_the_model(kind):
    holder = mk.ModuleHolder(Scale())
    holder.seen = kind([1, 2])
    with pytest.raises(mk.StateError, match="changing 'seen"):
        holder.compiled(lambda m, x: m.seen.append(x))(ONE)
    assert holder.seen == kind([1, 2])


@pytest.mark.parametrize("kind", [UserList, bytearray, lambda items: array.array("d", items)])
def test_a_rarer_sequence_is_watched_like_a_list(kind):
    holder = mk.ModuleHolder(Scale())
    holder.gains = kind([1])
    scaled = holder.compiled(lambda m, x: m.gains[0] * x)
    assert scaled(ONE) == 1
    holder.gains[0] = 2
    assert scaled(ONE) == 2
    with pytest.raises(mk.StateError, match="changing 'gains"):
        holder.compiled(lambda m, x: m.gains.append(3))(ONE)
    assert holder.gains == kind([2])


def test_layers_in_a_user_list_are_tracked():
    model = mk.Module()
    model.layers = UserList([mk.nn.Linear(1, 1, bias=False)])
    assert list(jax.tree.map(jnp.copy, model).state_dict()) == ["layers.0.weight"]


def test_a_copy_through_jax_sees_a_buffers_new_setting():
    model = Scale()
    model.total = mk.Buffer(ONE)
    assert "total" in jax.tree.map(jnp.copy, model).state_dict()
    model.total.persistent = False
    assert "total" not in jax.tree.map(jnp.copy, model).state_dict()


def test_a_compiled_call_sees_that_a_buffer_is_no_longer_averaged():
    def write(model, x):
        model.total.value = x

    holder = mk.ModuleHolder(Scale())
    holder.total = mk.Buffer(ONE, averaged=True)
    run = holder.compiled(lambda m, xs: mk.vmap(write, (None, 0))(m, xs))
    run(jnp.array([2.0, 4.0]))
    assert holder.total.value == 3
    holder.total.averaged = False
    with pytest.raises(mk.StateError, match="different values"):
        run(jnp.array([2.0, 4.0]))


def test_a_hook_registered_for_each_call_compiles_once():
    traces, seen, holder = [], [], mk.ModuleHolder(Scale())
    run = holder.compiled(lambda m, x: traces.append(1) or m(x))
    for number in range(3):
        with holder.register_forward_hook(lambda *_, number=number: seen.append(number)):
            run(ONE)
    assert (seen, traces) == ([0, 1, 2], [1])


def test_building_another_module_makes_no_holder_walk_its_own_again():
    model = Scale(2.0)
    survey = Dependencies([("", model)])
    Scale(3.0).eval()
    assert survey.current()
    model.eval()
    assert not survey.current()


def test_a_file_named_as_a_standard_module_is_still_the_users(tmp_path, monkeypatch):
    (path := tmp_path / "sched.py").write_text("GAIN = 2\ndef run(m, x): return GAIN * x")
    spec = importlib.util.spec_from_file_location("sched", path)
    monkeypatch.setitem(sys.modules, "sched", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    code_origin.cache_clear()
    run = mk.ModuleHolder(Scale()).compiled(module.run)
    first, module.GAIN = run(jnp.ones(())), 3
    second = run(jnp.ones(()))
    code_origin.cache_clear()
    assert (first, second) == (2, 3)
