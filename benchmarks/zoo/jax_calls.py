"""How the JAX peers run: a plain ``jax.jit`` on leaves that are flattened once.

That leaves their libraries no work between calls.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.cases import RATE, Case

ADAM = optax.adam(RATE)


def initialising_key() -> jax.Array:
    """Initialisers compile for each shape, several times faster with this generator.

    Dropout keeps the default one, which runs faster.
    """
    return jax.random.key(0, impl="rbg")


def cross_entropy(logits: jax.Array, labels: jax.Array, axis: int = -1) -> jax.Array:
    logits = logits.astype(np.float32)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels, axis).mean()


def for_products(tree: Any, case: Case) -> Any:
    """The tree with its floats in the dtype in which the case multiplies."""
    dtype = jnp.bfloat16 if case.mixed else np.float32
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype == np.float32 else a, tree)


def takes_cudnn(query: jax.Array) -> bool:
    """Whether JAX has cuDNN's attention for this ``(..., tokens, heads, width)`` array."""
    even = query.shape[-3] % 2 == 0  # which its backward pass needs
    return jax.default_backend() == "gpu" and query.dtype == jnp.bfloat16 and even


def in_order(weights: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """A state dict's floats. The peers list their layers in the same order."""
    return (array for array in weights.values() if array.dtype == np.float32)


def threaded(step: Callable[..., Any], state: Any, batch: tuple[Any, ...]) -> Callable[[], Any]:
    """Passes ``state`` from one ``step(state, *batch) -> (state, loss)`` to the next."""

    def run() -> Any:
        nonlocal state
        state, loss = step(state, *batch)
        return loss

    return run


def stepping(
    objective: Callable[..., Any], params: Any, rest: Any, batch: tuple[Any, ...]
) -> Callable[[], Any]:
    """A donating Adam step on ``objective(params, rest, *batch) -> (loss, rest)``."""
    (params, params_tree), (rest, rest_tree) = map(jax.tree.flatten, (params, rest))

    def on_leaves(params: Any, rest: Any, *batch: Any) -> Any:
        loss, rest = objective(params_tree.unflatten(params), rest_tree.unflatten(rest), *batch)
        return loss, jax.tree.leaves(rest)

    def step(state: Any, *batch: Any) -> Any:
        params, rest, moments = state
        (loss, rest), grads = jax.value_and_grad(on_leaves, has_aux=True)(params, rest, *batch)
        updates, moments = ADAM.update(grads, moments, params)
        return (optax.apply_updates(params, updates), rest, moments), loss

    return threaded(jax.jit(step, donate_argnums=0), (params, rest, ADAM.init(params)), batch)


def calling(forward: Callable[[Any, Any], Any], arrays: Any, x: jax.Array) -> Callable[[], Any]:
    leaves, tree = jax.tree.flatten(arrays)
    compiled = jax.jit(lambda leaves, x: forward(tree.unflatten(leaves), x))
    return lambda: compiled(leaves, x)
