"""The optimizers that ask for more than a gradient: what each is given, and which are refused.

An Optax optimizer is a pair of closures, so it is recognised by the classes in its state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from modkit.errors import ArgumentError
from modkit.training.optimizer.paths import nodes_of

Named = dict[str, jax.Array]
Optimizer = optax.GradientTransformationExtraArgs

_BY_HAND = "Write the loop by hand, with mk.functional."
_REFUSED = {
    contrib.DifferentiallyPrivateAggregateState: (
        "optax.contrib.dpsgd (differentially_private_aggregate) needs each example's gradient, and "
        f"a Trainer computes only the batch's. {_BY_HAND}"
    ),
    optax.LookaheadState: (
        "optax.lookahead needs a fast and a slow copy of the weights, and a Trainer has one. "
        f"{_BY_HAND}"
    ),
}


class Loss(NamedTuple):
    """For optimizers that look at the loss. The functions take the parameters to try."""

    value: jax.Array
    at: Callable[[Named], jax.Array]
    smooth_at: Callable[[Named], jax.Array]
    """``at``, with kernels that can be differentiated twice."""
    gradient_at: Callable[[Named], Named]


def taking_extras(optimizer: Any) -> Optimizer:
    """The optimizer in a form that may be given the loss, whether it needs it or not."""
    if type(optimizer).__name__ == "Aggregator":
        raise ArgumentError(f"an Optax Aggregator needs each example's gradient. {_BY_HAND}")
    takes = isinstance(optimizer, Optimizer | optax.MultiSteps)

    def update(updates: Any, state: Any, params: Any = None, **extras: Any) -> Any:
        return optimizer.update(updates, state, params, **(extras if takes else {}))

    return Optimizer(optimizer.init, update)


def extras(state: Any, grads: Named, loss: Loss) -> dict[str, Any]:
    """The keyword arguments for ``update``."""
    if nodes_of(state, contrib.SAMState):  # it takes no others
        return {"grad_fn": lambda params, index: loss.gradient_at(params)}
    given = {"value": loss.value, "grad": grads, "value_fn": loss.at}
    return given | {"obj_fn": loss.smooth_at} if nodes_of(state, contrib.SophiaState) else given


def first_state(optimizer: Optimizer, params: Named) -> Any:
    """The optimizer's initial state, with the structure that it will have after an update."""
    state = optimizer.init(params)
    for kind, reason in _REFUSED.items():
        if nodes_of(state, kind):
            raise ArgumentError(reason)
    if any(node.cache is not None for _, node in nodes_of(state, contrib.SAMState)):
        raise ArgumentError(
            "optax.contrib.sam would leave the model at its perturbed weights between updates. "
            "Pass it opaque_mode=True: a Trainer then computes the second gradient in each step."
        )
    if any(not isinstance(node.z, dict) for _, node in nodes_of(state, contrib.ScheduleFreeState)):
        raise ArgumentError("a Trainer cannot use a schedule-free optimizer under optax.flatten")
    if not nodes_of(state, optax.MonitorState):
        return state

    def zero(trial: Named) -> jax.Array:
        return jnp.zeros(())

    def after_update(state: Any) -> Any:
        loss = Loss(zero(params), zero, zero, lambda trial: trial)
        return optimizer.update(params, state, params, **extras(state, params, loss))[1]

    def with_measurements(node: Any, later: Any) -> Any:
        if not isinstance(node, optax.MonitorState):
            return node
        return node._replace(measurements=jax.tree.map(jnp.zeros_like, later.measurements))

    later = jax.eval_shape(after_update, state)
    return jax.tree.map(
        with_measurements, state, later, is_leaf=lambda node: isinstance(node, optax.MonitorState)
    )


def is_schedule_free(state: Any) -> bool:
    return bool(nodes_of(state, contrib.ScheduleFreeState))


def _fast_weights(state: Any) -> list[tuple[str, jax.Array, jax.Array]]:
    """For each parameter under a schedule-free optimizer: its name, ``b1`` and ``z``."""
    return [
        (name, node.b1, z)
        for _, node in nodes_of(state, contrib.ScheduleFreeState)
        for name, z in node.z.items()
        if not isinstance(z, optax.MaskedNode)
    ]


def training_weights(params: Named, state: Any) -> Named:
    """Where the optimizer takes gradients.

    A schedule-free optimizer takes them between its averaged weights and its fast ones. The model
    holds the averaged ones, so that whatever evaluates, saves or exports it gets those.
    """
    return params | {n: b1 * params[n] + (1 - b1) * z for n, b1, z in _fast_weights(state)}


def with_fast_weights_moved(state: Any, moves: Named) -> Any:
    """The state with these added to a schedule-free optimizer's fast weights, by name."""
    by_leaf = {id(z): moves[name] for name, _, z in _fast_weights(state) if name in moves}
    return jax.tree.map(
        lambda z: (z + by_leaf[id(z)]).astype(z.dtype) if id(z) in by_leaf else z, state
    )


def evaluation_weights(params: Named, state: Any) -> Named:
    """The inverse of ``training_weights``."""
    return params | {n: (params[n] - (1 - b1) * z) / b1 for n, b1, z in _fast_weights(state)}
