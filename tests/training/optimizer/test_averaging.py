import jax.numpy as jnp
import optax
import pytest

import modkit as mk
from modkit import nn
from tests.core.models import Counter, Scale, Tied, call

ONE = jnp.float32(1)


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_the_average_follows_the_weights_and_buffers_are_copied(wrap):
    trainer = mk.Trainer(wrap(Counter()), optax.sgd(1.0), call, ema=0.75)
    average = trainer.ema_model
    first = average.w.value
    trainer.step(ONE), trainer.step(ONE)
    assert (first, average.w.value, average.total.value) == (1, 0.75 * 0.75 - 0.25, 2)
    assert (average.training, trainer.model.training) == (False, True)
    assert average(ONE) == average.w.value
    assert trainer.ema_model is average


def test_it_still_follows_the_model_after_a_first_step_that_failed():
    trainer = mk.Trainer(Scale(jnp.nan), optax.sgd(1.0), call, ema=0.5)
    with pytest.raises(mk.NonFiniteError):
        trainer.step(ONE), trainer.step(ONE), trainer.check()
    trainer.model.w.value = 3.0
    trainer.step(ONE)
    assert trainer.ema_model.w.value == 2.5


def test_it_moves_only_with_an_update():
    trainer = mk.Trainer(Tied(), optax.sgd(1.0), call, ema=0.5, accumulate=2, on_nonfinite="skip")
    trainer.step(ONE)
    assert trainer.ema_model.a.w.value == 1
    trainer.fit([ONE, ONE * jnp.nan, ONE * jnp.nan], progress=False)
    assert trainer.ema_model.b.w.value == (1 - 2) / 2


def test_it_starts_from_weights_loaded_into_the_model_or_into_itself():
    model = nn.ModuleList([Scale(), Scale()])
    trainer = mk.Trainer(model, optax.sgd(0.0), lambda m: m[0](m[1](ONE)), ema=0.5)
    trainer.ema_model[1].w.value = 7.0
    model.load_state_dict({"0.w": 3 * ONE, "1.w": 3 * ONE})
    trainer.step()
    assert [layer.w.value for layer in trainer.ema_model] == [3, 5]


def test_small_changes_add_up_in_bfloat16():
    model = Scale(1.0).to(jnp.bfloat16)
    trainer = mk.Trainer(model, optax.sgd(0.0), lambda m: m(ONE), ema=0.999)
    trainer.step()
    model.w.value = 2.0
    trainer.fit([()] * 200, progress=False)
    assert float(trainer.ema_model.w.value) == pytest.approx(2 - 0.999**200, abs=0.005)


def test_a_loss_can_use_it_as_a_teacher():
    def loss(model, x):
        return model(x) * trainer.ema_model(x)

    trainer = mk.Trainer(Scale(), optax.sgd(0.5), loss, ema=0.5)
    assert [trainer.step(ONE) for _ in range(3)] == [1, 0.5 * 0.75, 0.125 * 0.4375]


def test_it_follows_layers_that_are_frozen_or_added():
    model = nn.ModuleList([Scale(0.0)])
    trainer = mk.Trainer(model, optax.sgd(1.0), lambda m: sum(layer(ONE) for layer in m), ema=0.5)
    trainer.step()
    model[0].freeze(), model.append(Scale(4.0))
    trainer.step()
    assert [layer.w.value for layer in trainer.ema_model] == [-0.75, 3.5]
