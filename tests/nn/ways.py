"""The three ways to run a model, so that one test can hold all of them to the same result."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk

# Compiling takes nearly all of a test's time, and its arrays are tiny.
QUICK_COMPILE = {"xla_backend_optimization_level": 0}


class Probe(mk.Module):
    """Keeps what ``model`` returns. Its own parameter gives the Trainer something to train."""

    def __init__(self, model, like):
        self.model, self.gain = model, mk.Parameter(np.float32(1))
        self.seen = mk.Buffer(np.zeros(like.shape, like.dtype))

    def forward(self, *args):
        self.seen.value = out = self.model(*args)
        return (self.gain.value * out.astype(jnp.float32)).sum()


def eagerly(model, *args):
    return model(*args)


def in_a_holder(model, *args):
    return mk.ModuleHolder(model)(*args)


def in_a_trainer(model, *args):
    """A step that moves no weight. It raises if a gradient is not finite."""
    probe = Probe(model, jax.eval_shape(lambda m, *args: m.clone().eval()(*args), model, *args))
    trainer = mk.Trainer(probe, optax.sgd(0.0), lambda probe, *args: probe(*args))
    trainer.step(*args)
    trainer.check()
    return probe.seen.value


every_way = pytest.mark.parametrize("call", [eagerly, in_a_holder, in_a_trainer])
