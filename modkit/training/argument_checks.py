"""Catches a Trainer's arguments and losses that cannot be meant, when it is built or traced."""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.walk import Structure
from modkit.core.holder import module_of
from modkit.core.module.base import Module
from modkit.core.objects import ARRAYS
from modkit.core.state.cells import Cell
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError

_CRITERIA = ("modkit.nn.", "optax.", "torch.")
"""Where losses of a prediction and a target come from."""


def check_optimizer(optimizer: object) -> None:
    if isinstance(optimizer, type) or not (
        hasattr(optimizer, "init") and hasattr(optimizer, "update")
    ):
        name = getattr(optimizer, "__name__", None)
        uncalled = name and str(getattr(optimizer, "__module__", "")).startswith("optax.")
        got = f"optax.{name} itself: call it" if uncalled else f"{optimizer!r:.60}".split("\n")[0]
        raise ArgumentTypeError(
            f"a Trainer takes an Optax optimizer, such as optax.adam(1e-3), got {got}"
        )


def check_loss_fn(loss_fn: object) -> None:
    if not callable(loss_fn) or str(getattr(loss_fn, "__module__", "")).startswith(_CRITERIA):
        name = getattr(loss_fn, "__name__", type(loss_fn).__name__)
        criterion = f"your {name}" if callable(loss_fn) else f"a loss from nn; got {loss_fn!r:.40}"
        raise ArgumentTypeError(
            "loss_fn is given the model and the batch: pass `lambda model, x, y: "
            f"criterion(model(x), y)`, where criterion is {criterion}"
        )


def blame_batch(
    raised: Exception, loss_fn: Callable[..., Any], batch: tuple[Any, ...], named: Mapping[str, Any]
) -> None:
    """Raise a clearer error if a call failed because the batch does not fit the loss function."""
    if type(raised) is not TypeError:
        return
    signature = inspect.signature(loss_fn, follow_wrapped=False)
    try:
        signature.bind(None, *batch, **named)
    except TypeError as error:
        cure = ""
        if len(batch) == 1 and isinstance(batch[0], tuple | list):
            cure = ". Spread the batch: step(*batch)"
        elif len(batch) == 1 and isinstance(batch[0], Mapping):
            cure = ". A dict is one argument: take it whole, or call step(**batch)"
        raise ArgumentTypeError(
            f"the loss is called as loss_fn(model, *batch), here with a batch of {len(batch)}, but "
            f"it takes ({', '.join(signature.parameters)}): {error}{cure}"
        ) from None


def check_differentiable(loss: jax.Array) -> None:
    """Under ``jax.grad``, refuse a loss that no trained parameter has a slope on."""
    sloped = False

    @jax.custom_jvp
    def probe(value: jax.Array) -> jax.Array:
        return value

    @probe.defjvp
    def rule(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        nonlocal sloped
        sloped = True  # JAX asks for this rule only if the value has a tangent
        return primals[0], tangents[0]

    probe(loss)
    if not sloped:
        raise ArgumentError(
            "the loss has no gradient for any trainable parameter, so a step would learn nothing. "
            "Compute it from the model that loss_fn is given, and not through argmax, a "
            "comparison or stop_gradient."
        )


def warn_of_drift(model: Any, written: Collection[Cell], warned: set[str]) -> None:
    """Warn, once for each layer, if a step changes the running statistics of a frozen one."""
    drifting = [
        f"{name} ({type(layer).__name__})"
        for name, layer in module_of(model).named_modules()
        if {parameter.frozen for parameter in layer.parameters()} == {True}
        and any(buffer.averaged and buffer in written for buffer in layer.buffers(recurse=False))
    ]
    if fresh := [layer for layer in drifting if layer not in warned]:
        warned.update(fresh)
        others = f", like {len(fresh) - 1} more," if len(fresh) > 1 else ""
        warnings.warn(
            f"{fresh[0]}{others} is frozen but in training mode, so steps still change its running "
            "statistics. To keep them, call .eval() on the frozen part, after any .train().",
            stacklevel=2,
        )


def loss_of(result: Any) -> jax.Array:
    """Check what a loss function returned: a loss, or a loss and a dict of metrics."""
    paired = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
    loss, metrics = result if paired else (result, {})
    if not isinstance(loss, jax.Array):
        raise ShapeError(
            "the loss function must return an array, or an array and a dict of metrics, got "
            f"{type(loss).__name__}"
        )
    if loss.shape != () or not jnp.issubdtype(loss.dtype, jnp.floating):
        raise ShapeError(
            f"the loss function must return one float, got {loss.dtype} of shape {loss.shape}"
            + (". Take its .mean()." if loss.shape else "")
        )
    for name, metric in metrics.items():
        if name == "loss" or np.shape(metric) != ():
            raise ShapeError(
                f"a metric is one number, not named 'loss'; got {name!r} of shape "
                f"{np.shape(metric)}"
            )
    return loss


def check_batches(batches: Iterable[Any], passes: int = 1) -> Iterable[Any]:
    one_batch = isinstance(batches, tuple) and any(isinstance(part, ARRAYS) for part in batches)
    if one_batch or isinstance(batches, (*ARRAYS, Mapping)):
        raise ArgumentTypeError(
            "expected an iterable of batches, such as [(x1, y1), (x2, y2)], got the arrays "
            "themselves. For one batch, pass [(x, y)]."
        )
    if inspect.isroutine(batches):
        raise ArgumentTypeError("expected an iterable of batches, got a function: call it")
    if passes > 1 and isinstance(batches, Iterator):
        raise ArgumentError(
            f"a {type(batches).__name__} is used up after one epoch, but {passes} were asked for. "
            "Pass a list, or an object whose __iter__ starts afresh."
        )
    return batches


def warn_of_hidden_layers(model: Module) -> None:
    for path, node in Structure(model).opaque:
        if isinstance(node, Module) and not all(p.frozen for p in node.parameters()):
            warnings.warn(
                f"the {type(node).__name__} at {path!r} is inside a function or a plain object, so "
                "it is neither trained nor saved. Make it an attribute too, or freeze it.",
                stacklevel=2,
            )
