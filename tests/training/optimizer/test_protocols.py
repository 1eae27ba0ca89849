"""Optimizers that ask for more than a gradient work, or are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import modkit as mk
from tests.checkpoints.test_format import FOLDER
from tests.core.models import Scale

START = {"w": jnp.float32(1)}


def bowl(w):
    return (w - 3) ** 4 / 10


def trained(optimizer, steps=4, **options):
    trainer = mk.Trainer(Scale(), optimizer, lambda m: bowl(m.w.value), **options)
    trainer.fit([()] * steps, progress=False)
    return trainer


def by_hand(optimizer, steps=4, **extras):
    @jax.jit
    def step(params, state):
        grads = jax.grad(lambda p: bowl(p["w"]))(params)
        updates, state = optimizer.update(grads, state, params, **extras)
        return optax.apply_updates(params, updates), state

    params, state = START, optimizer.init(START)
    for _ in range(steps):
        params, state = step(params, state)
    return params, state


@pytest.mark.sweep
@pytest.mark.parametrize(
    "optimizer",
    [
        contrib.schedule_free_adamw(0.1),
        contrib.schedule_free_sgd(0.1),
        optax.chain(optax.clip(1.0), contrib.schedule_free_sgd(0.1)),
    ],
)
def test_a_schedule_free_model_holds_the_evaluation_weights(optimizer):
    params, state = by_hand(optimizer)
    state = state if isinstance(state, contrib.ScheduleFreeState) else state[1]
    expected, trainer = (
        contrib.schedule_free_eval_params(state, params)["w"].item(),
        trained(optimizer),
    )
    assert trainer.model.w.value == pytest.approx(expected, rel=1e-5)
    assert trainer.evaluate([()])["loss"] == pytest.approx(bowl(expected), rel=1e-4)
    assert trainer.gradients()["w"] == pytest.approx(jax.grad(bowl)(params["w"]).item(), rel=1e-4)


def test_an_earlier_file_with_the_training_weights_is_converted():
    optimizer = contrib.schedule_free_sgd(0.1)
    trainer = mk.Trainer(Scale(), optimizer, lambda m: bowl(m.w.value))
    mk.load(trainer, FOLDER / "schedule_free.safetensors")  # after three steps
    trainer.step()
    params, state = by_hand(optimizer)
    expected = contrib.schedule_free_eval_params(state, params)["w"].item()
    assert trainer.model.w.value == pytest.approx(expected, rel=1e-5)


SAM = optax.sgd(0.1), optax.chain(contrib.normalize(), optax.sgd(0.5))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("optimizer", "extras"),
    [
        (
            contrib.sam(*SAM, opaque_mode=True),
            {"grad_fn": lambda params, _: {"w": jax.grad(bowl)(params["w"])}},
        ),
        (contrib.sophia(0.1), {"obj_fn": lambda params: bowl(params["w"])}),
    ],
)
def test_an_optimizer_that_runs_the_loss_again_equals_a_loop_by_hand(optimizer, extras):
    expected = by_hand(optimizer, **extras)[0]["w"].item()
    assert trained(optimizer).model.w.value == pytest.approx(expected, rel=1e-5)
    with pytest.raises(mk.ArgumentError, match="cannot be used with accumulate"):
        trained(optimizer, accumulate=2)


def test_a_monitors_measurements_can_be_read():
    optimizer = optax.chain(optax.monitor({"norm": optax.tree.norm}), optax.sgd(0.1))
    state = trained(optimizer, 1).optimizer_state
    assert state[0].measurements["norm"] == pytest.approx(3.2)


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [
        (contrib.dpsgd(1.0, 1.0, 0.0, 0), "dpsgd"),
        (optax.MultiSteps(contrib.dpsgd(1.0, 1.0, 0.0, 0), 2), "dpsgd"),
        (optax.lookahead(optax.sgd(0.1), 2, 0.5), "lookahead"),
        (contrib.sam(*SAM), "sam .* opaque_mode=True"),
    ],
)
def test_what_a_trainer_cannot_give_is_refused(optimizer, name):
    with pytest.raises(mk.ArgumentError, match=name):
        trained(optimizer)


def test_the_state_is_a_copy_and_hyperparameters_are_set_without_compiling():
    traces, optimizer = [], optax.inject_hyperparams(optax.sgd)(0.5, momentum=0.0)
    trainer = mk.Trainer(Scale(), optimizer, lambda m: traces.append(1) or 2 * m.w.value)
    trainer.step()
    state, traced = trainer.optimizer_state, len(traces)
    trainer.hyperparameters["learning_rate"] = 0.25
    trainer.step()
    assert dict(trainer.hyperparameters) == {"learning_rate": 0.25, "momentum": 0}
    assert (trainer.model.w.value, trainer.gradient_norm, len(traces)) == (-0.5, 2, traced)
    assert (state.count, state.hyperparams["learning_rate"]) == (1, 0.5)


def test_hyperparameters_of_groups_and_schedules():
    sgd = optax.inject_hyperparams(optax.sgd)
    groups = {"body": sgd(0.5), "head": sgd(optax.constant_schedule(0.25))}
    rates = trained(optax.partition(groups, {"w": "body"}), 1).hyperparameters
    assert dict(rates) == {"body/learning_rate": 0.5, "head/learning_rate": 0.25}
    for name, value, error, message in [
        ("head/learning_rate", 1.0, mk.ArgumentError, "follows a schedule"),
        ("body/learning_rate", "1e-3", mk.ArgumentTypeError, "takes a number"),
        ("body/learning_rate", np.nan, mk.ArgumentError, "cannot be nan"),
        ("lr", 1.0, KeyError, "It has .*body/learning_rate"),
    ]:
        with pytest.raises(error, match=message):
            rates[name] = value


@pytest.mark.parametrize("between", ["nothing", "a save", "a cast"])
def test_a_schedule_free_optimizer_starts_from_weights_that_are_written_late(between, tmp_path):
    def build(w):
        return mk.Trainer(Scale(w), contrib.schedule_free_sgd(0.1), lambda m: bowl(m.w.value))

    late, early = build(1.0), build(4.0)
    late.evaluate([()])
    late.model.w.value = 4.0
    if between == "a save":
        mk.save(late, tmp_path / "run")
        mk.load(late := build(0.0), tmp_path / "run")
    if between == "a cast":
        late.model.to(jnp.bfloat16)
    for trainer in late, early:
        trainer.fit([()] * 3, progress=False)
    assert np.isclose(float(late.model.w.value), early.model.w.value, rtol=1e-2)
