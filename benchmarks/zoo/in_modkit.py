"""Runs the models in modkit, with a Trainer and a holder."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

import modkit as mk
from benchmarks.zoo import networks
from benchmarks.zoo.cases import RATE, Case
from modkit import nn

LIBRARY = networks.Library(
    nn, mk.Module, mk.Parameter, lambda p: p.value, jnp.concatenate, jnp.split, jnp.broadcast_to
)


def build(case: Case) -> Any:
    return networks.build(LIBRARY, case)


def weights(case: Case) -> dict[str, np.ndarray]:
    """What every library starts from."""
    mk.seed(0)
    arrays = {name: np.asarray(array) for name, array in build(case).state_dict().items()}
    # Under the initial statistics the input fades with depth, and a wrong model would agree.
    rng = np.random.default_rng(0)
    for name, array in arrays.items():
        if name.endswith("running_mean"):
            arrays[name] = rng.normal(0.0, 0.1, array.shape).astype(np.float32)
        elif name.endswith("running_var"):
            arrays[name] = rng.uniform(0.2, 0.4, array.shape).astype(np.float32)
    return arrays


def load(model: Any, weights: dict[str, np.ndarray]) -> Any:
    model.load_state_dict(weights)
    return model


def training(model: Any, case: Case) -> Callable[[], Any]:
    precision = "bfloat16" if case.mixed else None
    trainer = mk.Trainer(model, optax.adam(RATE), networks.loss(LIBRARY, case), precision=precision)
    x, y = map(jnp.asarray, case.data(case.batch))
    return lambda: trainer.step(x, y)


def inference(model: Any, case: Case, batch: int) -> Callable[[], Any]:
    holder, x = mk.ModuleHolder(model).eval(), jnp.asarray(case.data(batch)[0])
    return lambda: holder(x)


to_numpy = np.asarray
