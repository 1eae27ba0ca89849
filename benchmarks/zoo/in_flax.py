"""Runs the models in Flax NNX: split once, under a donating ``jax.jit``."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from benchmarks.zoo import flax_networks, jax_calls
from benchmarks.zoo.cases import Case


def build(case: Case) -> Any:
    rngs = nnx.Rngs(jax_calls.initialising_key(), dropout=0)
    return getattr(flax_networks, case.family)(rngs, **case.sizes)


def _paired(layer: Any, arrays: Iterator[np.ndarray]) -> Iterator[tuple[Any, np.ndarray]]:
    """Each variable under ``layer``, with the next of PyTorch's arrays in Flax's layout."""
    match layer:
        case nnx.Param():
            yield layer, next(arrays)
        case flax_networks.FlatLinear():
            weight = next(arrays).reshape(layer.out_features, layer.channels, -1)
            yield layer.kernel, weight.T.reshape(layer.kernel.shape)
            yield layer.bias, next(arrays)
        case nnx.Linear():
            yield from ((layer.kernel, next(arrays).T), (layer.bias, next(arrays)))
        case nnx.Conv():
            yield layer.kernel, next(arrays).transpose(2, 3, 1, 0)
            yield from _paired(layer.bias, arrays)
        case nnx.ConvTranspose():
            yield layer.kernel, next(arrays).transpose(2, 3, 0, 1)[::-1, ::-1]
            yield layer.bias, next(arrays)
        case nnx.BatchNorm():
            yield from zip((layer.scale, layer.bias, layer.mean, layer.var), arrays, strict=False)
        case nnx.OptimizedLSTMCell():
            yield layer.dense_i.kernel, next(arrays).T
            yield layer.dense_h.kernel, next(arrays).T
            yield layer.dense_h.bias, next(arrays) + next(arrays)
        case nnx.Module():
            for child in layer if isinstance(layer, nnx.List) else vars(layer).values():
                yield from _paired(child, arrays)


def load(model: Any, weights: dict[str, np.ndarray]) -> Any:
    for variable, array in _paired(model, jax_calls.in_order(weights)):
        variable[...] = jax.device_put(array.copy())
    return model


def _data(case: Case, batch: int) -> tuple[jax.Array, jax.Array]:
    x, y = case.data(batch)
    return jnp.asarray(np.moveaxis(x, 1, -1) if case.takes_images else x), jnp.asarray(y)


def training(model: Any, case: Case) -> Callable[[], Any]:
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    def objective(params: Any, rest: Any, x: jax.Array, y: jax.Array) -> Any:
        params, x = jax_calls.for_products((params, x), case)
        model = nnx.merge(graph, params, rest, copy=True)
        return jax_calls.cross_entropy(model(x), y), nnx.state(model, nnx.Not(nnx.Param))

    return jax_calls.stepping(objective, params, rest, _data(case, case.batch))


def inference(model: Any, case: Case, batch: int) -> Callable[[], Any]:
    model.eval()
    graph, state = nnx.split(model)
    x, _ = _data(case, batch)
    return jax_calls.calling(lambda state, x: nnx.merge(graph, state)(x), state, x)


def to_numpy(output: jax.Array) -> np.ndarray:
    array = np.asarray(output)
    return np.moveaxis(array, -1, 1) if array.ndim == 4 else array
