"""Connectionist temporal classification.

Optax has this loss, but it normalises its input again and never gives infinity for a target that
cannot be aligned, so its numbers are not PyTorch's.
"""

import jax.numpy as jnp
from jax import Array, lax

from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check, check_range
from modkit.errors import IndexRangeError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.reduction import Reduction, chosen_reduction, reduced
from modkit.nn.inputs import Lengths, floating, indices, integral, lengths_of, widened

_OP = "ctc_loss"
# Stands for log(0). Minus infinity would make the gradients NaN.
_NEVER = -1e30


def ctc_loss(
    log_probs: Operand,
    targets: Operand,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Array:
    """Minus the log-probability of all alignments of each target with its input.

    ``log_probs`` is ``(T, N, C)``, or ``(T, C)`` for one example. ``targets`` is ``(N, S)``, padded
    with anything, or all targets end to end. ``"mean"`` first divides each loss by its target's
    length. A target that cannot be aligned gives infinity, or 0 with ``zero_infinity``.
    """
    how = chosen_reduction(reduction, op=_OP)
    check_int("blank", blank, 0, op=_OP)
    log_probs = floating(log_probs, op=_OP)
    if log_probs.ndim not in (2, 3):
        raise ShapeError(f"takes an input (T, N, C) or (T, C), got {log_probs.shape}", op=_OP)
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    steps, batch, classes = scores.shape
    if blank >= classes:
        raise ShapeError(f"has blank {blank}, but only {classes} classes in its input", op=_OP)
    frames = _lengths(input_lengths, batch, "input_lengths")
    lengths = _lengths(target_lengths, batch, "target_lengths")
    labels, valid = _padded(indices(integral(targets, "targets", op=_OP)), lengths, steps, blank)
    valid = valid & check_range(frames, steps + 1, "input lengths", op=_OP)
    valid = valid & check_range(labels, classes, "labels", op=_OP).all(axis=1)

    live = jnp.arange(steps)[:, None] < frames[None]
    likelihood = _log_likelihood(scores, live, labels, lengths, blank)
    # PyTorch's gradient has that of the total probability added. After a log-softmax that is
    # constant, so this changes only the gradient with respect to unnormalised input.
    mass = jnp.exp(jnp.where(live[..., None], scores, -jnp.inf)).sum(axis=(0, 2))
    terms = mass - lax.stop_gradient(mass) - likelihood
    hopeless = (likelihood < _NEVER / 2) | (lengths > frames)
    terms = jnp.where(valid, jnp.where(hopeless, 0 if zero_infinity else jnp.inf, terms), jnp.nan)
    if how == "mean":
        terms = terms / jnp.maximum(lengths, 1)
    return reduced(terms.reshape(log_probs.shape[1:-1]), how, log_probs.dtype)


def _lengths(given: Lengths, batch: int, name: str) -> Array:
    lengths = lengths_of(given, name, op=_OP)
    if lengths.ndim > 1 or lengths.size != batch:
        raise ShapeError(f"takes {name} of shape {(batch,)}, got {lengths.shape}", op=_OP)
    return lengths.reshape((batch,))


def _padded(targets: Array, lengths: Array, steps: int, blank: int) -> tuple[Array, Array]:
    """The targets as rows padded with ``blank``, and which rows have a sound length."""
    if targets.ndim == 1:
        valid = (lengths >= 0) & (lengths.sum() == targets.size)
        message = f"takes target_lengths that add up to its {targets.size} targets"
        check(valid.all(), IndexRangeError(message, op=_OP))
        # No target longer than the input can be aligned, which bounds the width.
        columns = jnp.arange(min(targets.size, steps))
        starts = jnp.cumsum(lengths) - lengths
        rows = jnp.append(targets, blank)[
            jnp.minimum(starts[:, None] + columns[None], targets.size)
        ]
    elif targets.ndim == 2 and targets.shape[0] == lengths.size:
        valid = check_range(lengths, targets.shape[1] + 1, "target lengths", op=_OP)
        rows = targets
    else:
        raise ShapeError(
            f"takes targets ({lengths.size}, S), or end to end, got {targets.shape}", op=_OP
        )
    return jnp.where(jnp.arange(rows.shape[1])[None] < lengths[:, None], rows, blank), valid


def _log_likelihood(scores: Array, live: Array, labels: Array, lengths: Array, blank: int) -> Array:
    """The forward algorithm, over states that are the labels with blanks around and between."""
    batch, width = labels.shape[0], 2 * labels.shape[1] + 1
    states = jnp.full((batch, width), blank, labels.dtype).at[:, 1::2].set(labels)
    may_skip = states != _shifted(states, 2, blank)
    emitted = jnp.take_along_axis(scores, states[None], axis=2, mode="clip")
    emitted = jnp.maximum(jnp.where(live[..., None], emitted, 0), _NEVER)

    def step(reached: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        emission, is_live = frame
        skipped = jnp.where(may_skip, _shifted(reached, 2, _NEVER), _NEVER)
        arrived = jnp.logaddexp(jnp.logaddexp(reached, _shifted(reached, 1, _NEVER)), skipped)
        return jnp.where(is_live[:, None], jnp.maximum(arrived + emission, _NEVER), reached), None

    start = jnp.full((batch, width), _NEVER, scores.dtype).at[:, 0].set(0)
    reached, _ = lax.scan(step, start, (emitted, live))
    finished = jnp.logaddexp(reached, _shifted(reached, 1, _NEVER))
    return jnp.take_along_axis(finished, 2 * lengths[:, None], axis=1, mode="clip").reshape(batch)


def _shifted(rows: Array, by: int, fill: float) -> Array:
    return jnp.pad(rows, ((0, 0), (by, 0)), constant_values=fill)[:, : rows.shape[1]]
