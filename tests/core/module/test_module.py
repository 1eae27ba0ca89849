import copy
import functools
import pickle
import threading
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn
from tests.core.models import Configured, Counter, Scale, Tied

ONE = jnp.float32(1)


class Box(mk.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


@dataclass
class Pair:
    first: object
    second: object


def test_containers_are_tracked_in_their_own_order():
    model = Box(
        d={"b": Scale(), "a": Scale()},
        items=[Scale(), (mk.Buffer(0), mk.Parameter(0.0))],
        pair=Pair(Scale(), 3),
        held=mk.ModuleHolder(Scale()),
    )
    names = ["items.1.1", "items.1.0", "d.b.w", "d.a.w", "items.0.w", "pair.first.w", "held.w"]
    assert list(model.state_dict()) == names
    assert [n for n, _ in model.named_children()] == ["d.b", "d.a", "items.0", "pair.first", "held"]
    assert [n for n, _ in model.named_buffers()] == ["items.1.0"]


def test_a_tie_is_one_parameter_with_two_saved_names():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["a.w"]
    assert list(model.state_dict()) == ["a.w", "b.w"]
    assert len(jax.tree.leaves(model)) == 1


def test_two_arrays_cannot_share_a_name():
    with pytest.raises(mk.ArgumentError, match=r"both named 'd\.1\.w'"):
        Box(d={1: Scale(), "1": Scale()}).state_dict()


@pytest.mark.parametrize("value", [jnp.ones(2), np.ones(2), [{"a": (jnp.ones(2),)}]])
def test_a_bare_array_is_refused(value):
    with pytest.raises(TypeError, match=r"Box\.x.* bare array.*mk\.Parameter.*mk\.Buffer"):
        Box(x=value)


def test_a_bare_array_slipped_into_a_list_is_refused_when_compiled():
    model = Configured()
    model.layers.append(jnp.ones(2))
    with pytest.raises(TypeError, match=r"layers\.1 is a bare array"):
        mk.ModuleHolder(model)(ONE)


def test_assigning_an_array_over_a_parameter_points_to_value():
    with pytest.raises(TypeError, match=r"assign to w\.value"):
        Scale().w = ONE


def test_layers_in_a_set_are_refused():
    with pytest.raises(TypeError, match="no order"):
        Box(layers={Scale()})


def test_a_write_keeps_shape_and_dtype():
    cell, count = mk.Parameter(np.zeros(2, np.float16)), mk.Buffer(0)
    cell.value = np.array([1.0, 2.0])
    assert cell.dtype == np.float16
    with pytest.raises(mk.ShapeError, match=r"shape \(2,\), got \(3,\)"):
        cell.value = np.zeros(3)
    with pytest.raises(mk.ShapeError, match="holds int32, got float32"):
        count.value = 0.5
    assert cell.value.tolist() == [1, 2]


def test_a_cell_does_not_share_memory_with_numpy():
    sources = [np.zeros(1024, np.float32) for _ in range(8)]  # JAX borrows only aligned ones
    cells = [mk.Parameter(source) for source in sources]
    for source in sources:
        source += 1
    assert not any(cell.value.any() for cell in cells)


def test_a_parameter_holds_floats():
    with pytest.raises(TypeError, match="holds floats, got int32"):
        mk.Parameter(np.arange(3))


def test_to_casts_floats_only():
    model = Box(w=mk.Parameter(1.0), mean=mk.Buffer(1.0), count=mk.Buffer(3))
    assert model.to(dtype=jnp.float16) is model
    assert [a.dtype for a in model.state_dict().values()] == [np.float16, np.float16, np.int32]
    assert model.to(jnp.bfloat16).w.dtype == jnp.bfloat16
    with pytest.raises(ValueError, match="floating or complex dtype"):
        model.to(dtype=jnp.int32)


@pytest.mark.parametrize(
    "half", ["float16", mk.types.TypeId.FLOAT16, mk.types.get_type(mk.types.TypeId.FLOAT16)]
)
def test_to_takes_a_type_by_any_of_its_names(half):
    assert Scale().to(half).w.dtype == Scale().to("cpu", half).w.dtype == np.float16


def test_to_refuses_a_float64_that_jax_would_cut_short():
    with pytest.raises(mk.ModkitError, match="jax_enable_x64"):
        Scale().to(jnp.float64)
    with jax.enable_x64():
        assert Scale().to(jnp.float64).w.dtype == np.float64


def test_a_moved_cell_stays_on_its_device():
    model = Scale().to("cpu")
    model.w.value = np.float32(2)
    assert model.w.value.devices() == {jax.devices("cpu")[0]}


@pytest.mark.parametrize(
    "duplicate",
    [
        mk.Module.clone,
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        jax.jit(lambda m: m),
    ],
)
def test_copies_keep_ties_mode_and_frozenness_and_are_independent(duplicate):
    model = Tied().eval().freeze()
    twin = duplicate(model)
    assert twin.a.w is twin.b.w
    assert (twin.a.training, twin.a.w.frozen) == (False, True)
    twin.a.w.value = 5.0
    assert (model(ONE), twin(ONE)) == (3, 15)


class Closing(mk.Module):
    def __init__(self):
        self.inner = inner = Scale(2.0)
        self.lock = threading.Lock()
        self.ways = [lambda x: self.inner(x), lambda x, f=inner: f(x), inner.forward]

    def forward(self, x):
        return sum(way(x) for way in self.ways)


def test_functions_that_close_over_the_model_follow_its_copies():
    model = Closing()
    twin = model.clone()
    twin.inner.w.value = 5.0
    assert (model(ONE), twin(ONE)) == (6, 15)
    assert jax.grad(lambda m: m(ONE))(model).inner.w.value == 3
    assert jax.tree.structure(model) == jax.tree.structure(twin)


def test_a_child_may_refer_to_its_parent():
    model = Configured()
    model.layers[0].parent = model
    twin = model.eval().clone()
    assert twin.layers[0].parent is twin
    assert list(twin.state_dict()) == ["layers.0.w"]
    assert "Configured(...)" in repr(twin)
    assert mk.ModuleHolder(twin)(ONE) == 102


def test_leaves_have_their_names_as_paths():
    paths = [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(Configured())]
    assert paths == [".layers.0.w"]


def test_evaluating_gives_each_layer_its_own_mode_back():
    model = Tied()
    model.a.eval()
    with mk.evaluating(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, False, True]


def test_a_child_can_override_train():
    class Backbone(Scale):
        def train(self, mode=True):
            return super().train(False)

    model = Box(backbone=Backbone(), head=Scale()).train()
    assert (model.backbone.training, model.head.training) == (False, True)


def test_apply_visits_children_first_and_once():
    model, seen = Tied(), []
    model.again = model.a
    assert model.apply(seen.append) is model
    assert seen == [model.a, model.b, model]


def test_as_is_a_checked_downcast():
    model = Scale()
    assert (model.as_(Scale), model.as_(Tied)) == (model, None)


def test_repr_shows_the_tree():
    model = Box(size=(2, 3), inner=Box(leaves=[Scale()]))
    assert repr(model) == "Box(\n  size=(2, 3)\n  (inner): Box(\n    (leaves.0): Scale()\n  )\n)"


def test_a_missing_forward_is_named():
    class Typo(mk.Module):
        def foward(self, x): ...

    with pytest.raises(TypeError, match=r"Typo has no forward.*'foward' misspelt"):
        Typo()(ONE)


def test_a_load_lists_every_problem_and_changes_nothing():
    model = Box(a=Scale(), b=Scale(), c=Scale(), n=mk.Buffer(0), skip=mk.Buffer(0, False))
    state = {"a.w": 5.0, "b.w": np.ones(2), "extra": 1.0, "n": np.int64(2**40)}
    with pytest.raises(mk.CheckpointError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines()[1:-1] == [
        "  n: 1099511627776 does not fit int32, in which JAX keeps integers",
        "  b.w: expected shape (), got (2,)",
        "  missing: c.w",
        "  unexpected: extra",
    ]
    assert model.a.w.value == 1


def test_a_lenient_load_says_what_it_passed_over():
    model = Counter()
    assert model.load_state_dict({"w": 4.0, "x": 1.0}, strict=False) == (["total"], ["x"])
    assert model.w.value == 4


def test_a_tie_loads_from_one_name_but_not_from_two_values():
    model = Tied()
    model.load_state_dict({"b.w": 2.0})
    with pytest.raises(mk.CheckpointError, match=r"a\.w and b\.w are tied"):
        model.load_state_dict({"a.w": 3.0, "b.w": 4.0})
    assert model(ONE) == 6


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_an_error_names_the_layer(wrap):
    model = wrap(nn.Sequential(nn.ReLU(), nn.Sequential(nn.Linear(4, 2))))
    with pytest.raises(
        mk.ShapeError, match=r"^1\.0 \(Linear\) takes 4 features, got 3 in \(5, 3\)"
    ):
        model(jnp.ones((5, 3)))


def test_any_other_error_gets_a_note_with_the_layer():
    with pytest.raises(TypeError) as caught:
        Tied()(object())
    assert caught.value.__notes__ == ["in layer a (Scale)"]


@pytest.mark.parametrize("wrap", [jax.vmap, mk.vmap, jax.checkpoint, functools.partial])
def test_a_wrapped_child_follows_the_models_copies(wrap):
    model, x = Box(inner=Scale()), jnp.ones(2)
    model.run = wrap(model.inner)
    twin = model.clone()
    twin.inner.w.value = 3.0
    assert twin.run(x).tolist() == [3, 3]
    assert mk.grad(lambda m: m.run(x).sum())(model).inner.w.value == 2


def test_a_jitted_child_cannot_be_copied():
    model = Box(inner=Scale())
    model.run = jax.jit(model.inner)
    with pytest.raises(TypeError, match=r"'run' is a \w+ around a part of the model"):
        model.clone()


@pytest.mark.parametrize(("name", "cure"), [("requires_grad", "frozen"), ("data", "value")])
def test_pytorchs_attributes_of_a_parameter_point_to_ours(name, cure):
    with pytest.raises(AttributeError, match=f"use .{cure}"):
        setattr(mk.Parameter(1.0), name, False)


def test_a_module_may_be_a_frozen_dataclass_but_not_have_slots():
    @dataclass(frozen=True)
    class Fixed(mk.Module):
        inner: Scale

    assert not Fixed(Scale()).eval().inner.training
    with pytest.raises(TypeError, match="has __slots__"):

        @dataclass(slots=True)
        class Slotted(mk.Module):
            inner: Scale


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_a_tuple_of_arrays_is_not_stacked_into_one(wrap):
    with pytest.raises(TypeError, match="expected one array, got a tuple of 2"):
        wrap(nn.Sequential(nn.LSTMCell(4, 4), nn.Linear(4, 4)))(np.ones((3, 4)))


class Running(mk.Module):
    def __init__(self):
        self.mean, self.calls = mk.Buffer(0.0, averaged=True), mk.Buffer(0.0)

    def forward(self, x):
        self.mean.value += x
        self.calls.value += 1
        return self.mean.value


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_freeze_holds_running_statistics_and_no_other_buffer(wrap):
    model = wrap(Running())
    assert [model(ONE), model.freeze().train()(ONE), model.unfreeze()(ONE)] == [1, 1, 2]
    assert model.calls.value == 3


def test_running_statistics_stay_float32_in_a_half_precision_model():
    model = Running().to(jnp.float16)
    assert (model.mean.dtype, model.calls.dtype) == (jnp.float32, jnp.float16)


def test_a_mode_set_while_evaluating_lasts_for_the_block_and_a_copy_keeps_it():
    model = Tied().eval()
    with mk.evaluating(model):
        model.a.train()
        twin = model.clone()
        assert model.a.training
    assert (model.a.training, twin.a.training, twin.training) == (False, True, False)


@pytest.mark.parametrize("kind", ["BatchNorm1d", "InstanceNorm1d"])
def test_a_frozen_norm_uses_its_statistics_until_it_is_unfrozen(kind):
    norm, x = getattr(nn, kind)(1, track_running_stats=True), np.float32([[[2, 4]]])
    holder = mk.ModuleHolder(norm.freeze())
    for call in norm, holder:
        np.testing.assert_allclose(call(x), x, rtol=1e-4)  # a mean of 0 and a variance of 1
    assert norm.running_mean.value == 0
    norm.unfreeze()
    np.testing.assert_allclose(holder(x), [[[-1, 1]]], rtol=1e-4)
    np.testing.assert_allclose(norm.running_mean.value, 0.3, rtol=1e-5)
