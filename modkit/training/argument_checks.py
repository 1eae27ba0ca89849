"""Catches a Trainer's arguments and losses that cannot be meant, when it is built or traced."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.walk import Structure
from modkit.core.module.base import Module
from modkit.core.objects import ARRAYS
from modkit.core.state.host_reports import check
from modkit.core.state.means import Mean
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError

_CRITERIA = ("modkit.nn.", "optax.", "torch.")
"""Where losses of a prediction and a target come from."""
_NUMBERS = (*ARRAYS, int, float, np.number, np.bool_)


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


def check_options(accumulate: object, ema: Any, on_nonfinite: object) -> None:
    if type(accumulate) is bool or not isinstance(accumulate, int | np.integer) or accumulate < 1:
        raise ArgumentError(f"accumulate is a count of batches, 1 or more, got {accumulate!r:.40}")
    is_number = isinstance(ema, int | float | np.floating) and type(ema) is not bool
    if ema is not None and not (is_number and 0 <= ema <= 1):
        raise ArgumentError(f"ema is a decay from 0 to 1, such as 0.999, got {ema!r:.40}")
    if on_nonfinite not in ("raise", "skip"):
        raise ArgumentError(f"on_nonfinite is 'raise' or 'skip', got {on_nonfinite!r}")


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
    """Under ``jax.grad``, refuse a loss whose gradient reaches no trained parameter."""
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


def check_scores(loss: object, metrics: Mapping[str, Any]) -> None:
    """Check the loss and the metrics that a loss function returned."""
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
        if name == "loss" or not isinstance(metric, (*_NUMBERS, Mean)):
            raise ShapeError(
                "a metric is a number, an array or an mk.Mean, not named 'loss'; got "
                f"{type(metric).__name__} for {name!r}"
            )


def check_mean(mean: Mean, what: str) -> None:
    for name, part in ("total", mean.total), ("count", mean.count):
        if not isinstance(part, _NUMBERS) or np.shape(part):
            got = f"shape {np.shape(part)}" if isinstance(part, ARRAYS) else type(part).__name__
            raise ShapeError(f"the {name} of an mk.Mean is one number, got {got} for {what}")
    check(~(jnp.asarray(mean.count) < 0), ArgumentError(f"the count of {what} is negative"))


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
