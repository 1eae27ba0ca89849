"""State under modkit's transforms, which carry it, and under JAX's, which would lose it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.core.transforms.layer_stacks import scan_layers
from modkit.core.transforms.remat import remat
from tests.core.models import Configured, Counter, Scale, Tied, call, total

ONE = jnp.float32(1)
MEAN_3 = jnp.array([[2.0], [4.0]])


def by_functional(model, x):
    apply, params, buffers = mk.functional(model)
    _, buffers = jax.jit(apply)(params, buffers, jax.random.key(0), x)
    mk.update(model, params, buffers)


def in_trainer(loss):
    return lambda model, x: mk.Trainer(model, optax.sgd(0.1), loss).step(x)


CARRYING = {
    "eager": call,
    "holder": lambda m, x: mk.ModuleHolder(m)(x),
    "trainer": in_trainer(total),
    "grad": mk.grad(total),
    "grad of the input": mk.value_and_grad(total, argnums=1),
    "vmap": lambda m, x: mk.vmap(m)(jnp.stack([x - 1, x + 1])),
    "remat": remat(call),
    "remat in a trainer": in_trainer(remat(total)),
    "grad in a trainer": in_trainer(lambda m, x: mk.grad(total, 1)(m, x).sum()),
    "vmap in a trainer": in_trainer(lambda m, x: mk.vmap(m)(x[None]).sum()),
    "functional": by_functional,
}
BARE = {
    "jit closure": lambda m, x: jax.jit(lambda x: m(x))(x),
    "jit argument": jax.jit(call),
    "jit of a holder": lambda m, x: jax.jit(mk.ModuleHolder(m))(x),
    "grad": lambda m, x: jax.grad(total, 1)(m, x),
    "vmap": lambda m, x: jax.vmap(m)(x[None]),
    "scan": lambda m, x: jax.lax.map(m, x[None]),
    "mk.grad under jit": lambda m, x: jax.jit(lambda x: mk.grad(total)(m, x))(x),
    "checkpoint in a trainer": in_trainer(lambda m, x: jax.checkpoint(m)(x).sum()),
}


@pytest.mark.parametrize("way", CARRYING)
def test_running_statistics_move_once(way):
    norm = nn.BatchNorm1d(1)
    CARRYING[way](norm, MEAN_3)
    assert norm.running_mean.value.tolist() == pytest.approx([0.3])
    assert norm.num_batches_tracked.value == 1


@pytest.mark.parametrize("way", BARE)
@pytest.mark.parametrize(
    ("layer", "what"), [(lambda: nn.BatchNorm1d(1), "writing"), (nn.Dropout, "a random draw")]
)
def test_a_bare_transform_refuses_state_and_names_the_layer(way, layer, what):
    model = nn.Sequential(nn.Linear(1, 1), layer())
    with pytest.raises(mk.StateError, match=rf"^1 \(\w+\): {what}.* mk\.ModuleHolder.* mk\.vmap"):
        BARE[way](model, MEAN_3)
    assert jax.tree.leaves(BARE[way](model.eval(), MEAN_3))


@pytest.mark.parametrize("way", sorted({*BARE, *CARRYING} - {"eager"}))
def test_setting_an_attribute_under_any_transform_is_refused(way):
    class Counts(Scale):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x

    model = Counts()
    with pytest.raises(mk.StateError, match=r"setting Counts\.calls"):
        (BARE | CARRYING)[way](model, MEAN_3)
    assert model.calls == 0


def test_editing_a_list_in_compiled_code_is_refused_and_undone():
    class Keeps(Configured):
        def forward(self, x):
            self.config.nested["offsets"].append(x)

    model = Keeps()
    with pytest.raises(mk.StateError, match=r"changing 'config\.nested\.offsets'"):
        mk.ModuleHolder(model)(ONE)
    assert model.config.nested == {"offsets": [0.0]}


def test_a_layer_without_weights_may_be_built_in_compiled_code():
    holder = mk.ModuleHolder(Scale())
    assert holder.compiled(lambda m, x: nn.Dropout(1.0).eval()(m(x)))(ONE) == 1
    with pytest.raises(mk.StateError, match="Build the layer in __init__"):
        holder.compiled(lambda m, x: nn.Linear(1, 1)(x[None]))(ONE)


def test_evaluating_works_inside_a_loss():
    teacher = Configured()

    def loss(model, x):
        with mk.evaluating(teacher):
            return model(x) + teacher(x)

    assert mk.Trainer(Scale(), optax.sgd(0.0), loss).step(ONE) == 103
    assert teacher.training


@pytest.mark.parametrize("around", [lambda f: f, jax.jit])
def test_bare_grad_refuses_what_is_not_trained(around):
    with pytest.raises(mk.StateError, match=r"frozen parameter 'a\.w'.* mk\.grad"):
        jax.grad(around(call))(Tied().freeze(), ONE)
    with pytest.raises(mk.StateError, match="buffer 'total'"):
        jax.grad(around(lambda m: m.w.value))(Counter())
    assert jax.grad(around(call), argnums=1)(Tied().freeze(), ONE) == 3


def test_a_tied_weight_takes_one_step_under_plain_jit():
    optimizer = optax.sgd(0.1)

    @jax.jit
    def step(model):
        updates, _ = optimizer.update(jax.grad(call)(model, ONE), optimizer.init(model))
        return optax.apply_updates(model, updates)

    model = step(Tied())
    assert model.a.w is model.b.w
    assert model.a.w.value == pytest.approx(0.7)


def test_a_gradient_is_a_module_with_none_for_what_is_not_trained():
    model = Counter()
    (value, aux), (grads, slope) = mk.value_and_grad(
        lambda m, x, k: (k * m(x), "aux"), argnums=(0, 1), has_aux=True
    )(model, 3 * ONE, k=2)
    assert (value, aux, grads.w.value, grads.total.value, slope) == (6, "aux", 6, None, 2)


def test_has_aux_refuses_a_lone_value():
    with pytest.raises(mk.ArgumentTypeError, match=r"returns \(value, aux\)"):
        mk.grad(lambda m: m(ONE), has_aux=True)(Scale())


def test_grad_takes_a_closed_over_model_as_a_constant():
    model = Scale(3.0)
    assert mk.grad(lambda m: m(ONE) * model(ONE))(model).w.value == 3


def test_vmap_over_an_ensemble_writes_each_members_buffers():
    ensemble = jax.tree.map(lambda *leaves: jnp.stack(leaves), Counter(), Counter())
    mk.vmap(call)(ensemble, jnp.array([1.0, 2.0]))
    assert ensemble.total.value.tolist() == [1, 2]


def test_vmap_refuses_to_choose_between_the_examples_writes():
    model = Counter()
    with pytest.raises(mk.StateError, match="averaged=True"):
        mk.vmap(call, in_axes=(None, 0))(model, jnp.ones(2))
    mk.vmap(lambda x: model(ONE) * x)(jnp.ones(2))
    assert model.total.value == 1


def test_per_example_gradients():
    grads = mk.vmap(mk.grad(call), in_axes=(None, 0))(Tied(), jnp.array([1.0, 2.0]))
    assert grads.a.w.value.tolist() == [3, 6]


def test_functional_is_pure_and_trains_only_what_is_trainable():
    model = nn.Sequential(Counter(), Scale(2.0).freeze())
    apply, params, buffers = mk.functional(mk.ModuleHolder(model))
    assert (list(params), list(buffers)) == (["0.w"], ["0.total", "1.w"])
    model[1].w.value = 9.0
    out, moved = apply({"0.w": 3 * ONE}, buffers, None, ONE)
    assert (out, moved, model[0].total.value) == (6, {"0.total": 1, "1.w": 2}, 0)


def test_functional_and_update_check_their_arrays():
    model = Counter()
    apply, params, buffers = mk.functional(model)
    with pytest.raises(mk.ArgumentError, match=r"missing \['w'\], unexpected \['total'\]"):
        apply(buffers, params, None, ONE)
    with pytest.raises(mk.ShapeError, match=r"total has shape \(\), got \(2,\)"):
        mk.update(model, {"w": 2 * ONE}, {"total": jnp.ones(2)})
    assert model.w.value == 1


def scanned(model, x):
    return scan_layers(list(model), x)


def test_a_scan_over_layers_traces_one_and_carries_each_ones_state():
    model = nn.ModuleList(Counter() for _ in range(3))
    for weight, layer in enumerate(model, 1):
        layer.w.value = float(weight)
    assert "scan" in str(jax.make_jaxpr(scanned)(nn.ModuleList([Scale(), Scale()]), ONE))
    trainer = mk.Trainer(model, optax.sgd(0.5), scanned)
    assert trainer.step(ONE) == 6
    assert [(m.total.value, m.w.value) for m in model] == [(1, -2), (1, 0.5), (2, 2)]


def test_a_scan_over_unlike_or_shared_layers_is_still_right():
    shared = Counter()
    for layers, expected in ([Configured(), Configured().eval()], 104), ([shared] * 3, 1):
        assert mk.ModuleHolder(nn.ModuleList(layers)).compiled(scanned)(ONE) == expected
    assert shared.total.value == 3


IDS = jnp.array([[0, 1], [5, 2]])
LOOKUPS = {
    "plain": call,
    "mk.vmap": lambda m, ids: mk.vmap(m)(ids),
    "jax.vmap": lambda m, ids: jax.vmap(jax.vmap(m))(ids),
    "lax.map": lambda m, ids: jax.lax.map(m, ids),
    "jax.checkpoint": lambda m, ids: jax.checkpoint(m)(ids),
    "remat": remat(call),
}


@pytest.mark.parametrize("way", LOOKUPS)
def test_a_bad_id_is_raised_through_any_transform(way):
    model = nn.Sequential(nn.Embedding(3, 2))
    before = model.state_dict()["0.weight"]
    lookup = mk.ModuleHolder(model).compiled(LOOKUPS[way])
    trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, ids: LOOKUPS[way](m, ids).sum())
    for run in lookup, lambda ids: (trainer.step(ids), trainer.check()):
        with pytest.raises(IndexError, match=r"^0 \(Embedding\) .*0 to 2, got 5"):
            run(IDS)
        np.testing.assert_array_equal(model[0].weight.value, before)
        run(IDS % 3)
    assert trainer.steps == 1


def test_a_bad_id_under_the_users_own_jit_gives_nan():
    rows = jax.jit(call)(nn.Embedding(3, 2), IDS)
    assert np.isnan(rows).all(-1).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize("way", ["eager", "holder", "trainer", "grad", "remat in a trainer", "jit"])
def test_a_hook_sees_every_call_on_concrete_arrays(way):
    model, seen = Tied(), []
    run = {
        "holder": mk.ModuleHolder(model),
        "trainer": mk.Trainer(model, optax.sgd(0.0), call).step,
        "remat in a trainer": mk.Trainer(model, optax.sgd(0.0), remat(call)).step,
        "grad": lambda x: mk.grad(call)(model, x),
        "jit": lambda x: jax.jit(call)(model, x),
        "eager": model,
    }[way]
    run(ONE)
    with model.b.register_forward_hook(lambda m, args, y: seen.append((float(*args), float(y)))):
        run(2 * ONE), run(3 * ONE)
        jax.effects_barrier()
    run(ONE)
    assert seen == [(2, 2), (3, 3)]


def test_a_hook_cannot_replace_the_output():
    model = Scale()
    model.register_forward_hook(lambda module, args, output: output * 2)
    with pytest.raises(mk.StateError, match="only observe"):
        model(ONE)


def test_a_weight_tied_between_two_arguments_has_one_gradient():
    model = Tied()
    a, b = mk.grad(lambda a, b: a(ONE) + 2 * b(ONE), argnums=(0, 1))(model.a, model.b)
    assert a.w.value == b.w.value == 3
