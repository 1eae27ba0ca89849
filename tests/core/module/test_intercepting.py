import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn

X = jnp.array([1.0, 2.0])


class Times(mk.Module):
    def __init__(self, factor=2.0):
        self.w = mk.Parameter(factor)

    def forward(self, x):
        return self.w.value * x


def chain():
    return nn.Sequential(Times(2.0), Times(3.0))


STACKS = {
    "plain": lambda: nn.Sequential(Times(), Times()),
    "remat": lambda: nn.Remat(nn.Sequential(nn.Remat(Times()), Times())),
    "repeat": lambda: nn.Repeat(Times, 2),
}


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_capture_gives_outputs_or_inputs_and_sees_patches(wrap):
    model = wrap(chain())
    with (
        mk.capture(model, "?") as outputs,
        mk.capture(model, "1", inputs=True) as inputs,
        mk.patch(model, {"0": lambda y: y + 1}),
    ):
        assert model(X).tolist() == [9, 15]
    assert {name: y.tolist() for name, y in outputs.items()} == {"0": [3, 5], "1": [9, 15]}
    assert inputs["1"][0].tolist() == [3, 5]
    assert model(X).tolist() == [6, 12]
    assert outputs["1"].tolist() == [9, 15]


def test_a_second_block_compiles_nothing_and_gets_its_own_values():
    traces = []

    class Counted(Times):
        def forward(self, x):
            traces.append(1)
            return x

    holder, found = mk.ModuleHolder(nn.Sequential(Counted())), []
    for x in X, -X:
        with mk.capture(holder, "0") as seen:
            holder(x)
        found.append((seen, len(traces)))
    assert [seen["0"][0] for seen, _ in found] == [1, -1]
    assert found[0][1] == found[1][1]


@pytest.mark.parametrize("stack", STACKS)
def test_a_loss_differentiates_what_it_captured_and_patched(stack):
    def loss(model, x):
        with mk.capture(model, "0") as seen, mk.patch(model, {"?": lambda y: 10 * y}):
            y = model(x)
        return (y + seen["0"]).sum()  # (100 * w0 * w1 + 10 * w0) * 3

    model = STACKS[stack]()
    assert mk.Trainer(model, optax.sgd(1), loss).gradients(X) == {"0.w": 630, "1.w": 600}
    assert jax.tree.leaves(mk.grad(loss)(model, X)) == [630, 600]


def test_a_patch_follows_the_model_into_a_transform_and_ends_for_copies():
    model = chain()
    with mk.patch(model, {"0": lambda y: 0 * y}):
        assert mk.grad(lambda m: m(X).sum())(model)[1].w.value == 0
        twin = model.clone()
    assert twin(X).tolist() == [6, 12]
    assert list(twin.state_dict()) == ["0.w", "1.w"]


def test_a_gradient_flows_to_a_patched_in_value():
    model = chain()

    def total(shift):
        with mk.patch(model, {"0": lambda y: y + shift}):
            return model(X).sum()

    assert jax.grad(total)(0.0) == 6


def test_vmap_and_scan_add_their_axes_to_what_is_captured():
    model = chain()
    with mk.capture(model, "0") as seen:
        mk.vmap(lambda x: mk.scan(lambda y, _: (model(y), None), x, length=3)[0])(X)
    np.testing.assert_array_equal(seen["0"], [[2, 12, 72], [4, 24, 144]])


def test_other_threads_see_neither_a_patch_nor_evaluation_mode():
    holder, found = mk.ModuleHolder(nn.Sequential(Times(), nn.Dropout(1.0))), []
    with mk.evaluating(holder), mk.patch(holder, {"1": lambda y: y + 1}):
        assert holder(X).tolist() == [3, 5]
        thread = threading.Thread(target=lambda: found.extend([holder.training, *holder(X)]))
        thread.start()
        thread.join()
        assert holder(X).tolist() == [3, 5]
    assert found == [True, 0, 0]


def test_what_cannot_be_captured_is_refused():
    model = chain()
    with pytest.raises(mk.ArgumentError, match=r"no layer's name matches \['2'\]"):
        mk.capture(model, "0", "2").__enter__()
    with pytest.raises(mk.ArgumentTypeError, match="patterns to functions"):
        mk.patch(model, {"0": X}).__enter__()
    with mk.capture(model, "0") as seen:
        with pytest.raises(mk.StateError, match="bare JAX transform"):
            jax.jit(lambda x: model(x))(X)
        with pytest.raises(mk.StateError, match=r"cannot see into mk\.cond"):
            mk.cond(True, model, model, X)
        with pytest.raises(KeyError, match="opens the block itself"):
            mk.grad(lambda m: m(X).sum() + seen["0"].sum())(model)
        model(X)
        with pytest.raises(mk.StateError, match="inside the loss function"):
            mk.grad(lambda m: m(X).sum() + seen["0"].sum())(model)


@pytest.mark.parametrize("compiled", [False, True])
def test_grad_refuses_a_loss_that_reads_what_a_hook_collects(compiled):
    model, outputs = chain(), []
    model[0].register_forward_hook(lambda layer, args, y: outputs.append(y))

    def slope(loss):
        run = mk.ModuleHolder(model).compiled if compiled else lambda f: lambda: f(model)
        return run(lambda m: mk.grad(loss)(m)[0].w.value)()

    with pytest.raises(mk.StateError, match="'outputs', which a forward hook fills"):
        slope(lambda m: m(X).sum() + sum(y.sum() for y in outputs))
    assert slope(lambda m: m(X).sum()) == 9


def test_a_pattern_that_matches_only_a_list_of_layers_is_refused():
    model = nn.ModuleDict({"blocks": nn.ModuleList([nn.ReLU()])})
    for block in mk.patch(model, {"blocks": abs}), mk.capture(model, "blocks"):
        with pytest.raises(mk.ArgumentError, match=r"never called.*'blocks\.0'"), block:
            pass


def test_a_loss_that_finds_a_hooks_dict_empty_is_pointed_to_capture():
    model, seen = nn.Linear(1, 1), {}
    model.register_forward_hook(lambda layer, args, output: seen.update(output=output))
    with pytest.raises(KeyError, match=r"mk\.capture"):
        mk.grad(lambda m: m(jnp.ones(1)).sum() + seen["output"].sum())(model)


def test_a_block_around_a_trainer_lasts_for_its_steps_alone():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), np.ones((1, 2), np.float32)
    trainer = mk.Trainer(model, optax.sgd(0.0), lambda m, x: m(x).sum())
    plain = trainer.step(x)
    with mk.patch(model, {"1": jnp.negative}), mk.capture(model, "0") as seen:
        np.testing.assert_allclose(trainer.step(x), -plain, rtol=1e-6)
    np.testing.assert_allclose(seen["0"], model[0](x), rtol=1e-5)
    assert trainer.step(x) == plain
