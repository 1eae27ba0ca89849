"""Runs the models in Equinox: partitioned once, under a donating ``jax.jit``."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox import nn

from benchmarks.zoo import equinox_networks, jax_calls
from benchmarks.zoo.cases import Case

Model = tuple[nn.Sequential, nn.State]


def build(case: Case) -> Model:
    keys = map(partial(jax.random.fold_in, jax_calls.initialising_key()), count())
    return nn.make_with_state(getattr(equinox_networks, case.family))(keys, **case.sizes)


def load(model: Model, weights: dict[str, np.ndarray]) -> Model:
    (network, state), arrays = model, jax_calls.in_order(weights)

    def put(array: np.ndarray) -> jax.Array:
        return jax.device_put(array.copy())

    def filled(node: Any) -> Any:
        nonlocal state
        match node:
            case jax.Array():
                return put(next(arrays).reshape(node.shape))
            case nn.ConvTranspose():
                weight = put(next(arrays).swapaxes(0, 1)[..., ::-1, ::-1])
                return eqx.tree_at(lambda f: (f.weight, f.bias), node, (weight, filled(node.bias)))
            case nn.BatchNorm():
                node = jax.tree.map(filled, node)
                state = state.set(node.batch_state_index, (put(next(arrays)), put(next(arrays))))
            case nn.LSTMCell():
                parts = next(arrays), next(arrays), next(arrays) + next(arrays)
                return jax.tree.structure(node).unflatten(map(put, parts))
        return node

    special = nn.ConvTranspose | nn.BatchNorm | nn.LSTMCell
    network = jax.tree.map(filled, network, is_leaf=lambda node: isinstance(node, special))
    return network, state


def _batched(network: Any, x: jax.Array, state: nn.State, keys: jax.Array | None) -> Any:
    def one(x: jax.Array, key: jax.Array | None) -> Any:
        return network(x, state, key=key)

    return jax.vmap(one, out_axes=(0, None), axis_name="batch")(x, keys)


def training(model: Model, case: Case) -> Callable[[], Any]:
    network, state = model
    params, static = eqx.partition(network, eqx.is_array)
    axis = -1 if case.takes_tokens else 1

    def objective(params: Any, rest: Any, x: jax.Array, y: jax.Array) -> Any:
        (state, key), keys = rest, None
        params, x = jax_calls.for_products((params, x), case)
        if key is not None:
            key, subkey = jax.random.split(key)
            keys = jax.random.split(subkey, len(x))
        logits, state = _batched(eqx.combine(params, static), x, state, keys)
        return jax_calls.cross_entropy(logits, y, axis), (state, key)

    key = jax.random.key(0) if case.sizes.get("dropout") else None
    batch = tuple(map(jnp.asarray, case.data(case.batch)))
    return jax_calls.stepping(objective, params, (state, key), batch)


def inference(model: Model, case: Case, batch: int) -> Callable[[], Any]:
    network, state = model
    params, static = eqx.partition(nn.inference_mode(network), eqx.is_array)

    def forward(arrays: Any, x: jax.Array) -> jax.Array:
        params, state = arrays
        return _batched(eqx.combine(params, static), x, state, None)[0]

    return jax_calls.calling(forward, (params, state), jnp.asarray(case.data(batch)[0]))


to_numpy = np.asarray
