"""``torch.distributions`` whose events are single numbers."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.torch.tensors import INT64, TORCH
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, Variadic, variadic_at
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.rules.dispatch import Record

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def _distribution(batch: Value, dtype: DType) -> Value:
    """A distribution for each element of ``batch``, with samples of this dtype."""
    if type(batch) is not Array:
        return UNKNOWN
    each = Array(batch.shape, dtypes.ANY_FLOAT, library=TORCH, deliberate=batch.deliberate)

    def sample(m: Machine, sample_shape: Value = ()) -> Value:
        made = m.call(External("torch.empty"), sample_shape)
        front = made.shape if type(made) is Array else (Variadic(),)
        known = variadic_at(front) is None
        return each.replace((*front, *each.shape), dtype) if known else UNKNOWN

    def log_prob(m: Machine, value: Value) -> Value:
        return m.call(External("torch.add"), each, value)

    draw, entropy = Builtin(sample), Builtin(lambda m: each)
    return Record(sample=draw, rsample=draw, log_prob=Builtin(log_prob), entropy=entropy)


def _elementwise(m: Machine, *args: Value, validate_args: Value = None, **named: Value) -> Value:
    given = [each for each in (*args, *named.values()) if each is not None] or [UNKNOWN]
    batch = m.call(External("torch.add"), given[0], given[-1])
    return _distribution(batch, dtypes.ANY_FLOAT)


def _categorical(m: Machine, probs: Value = None, logits: Value = None, **options: Value) -> Value:
    scores = logits if probs is None else probs
    return _distribution(m.call(External("torch.amax"), scores, -1), INT64)


_define = partial(implements, "torch.distributions")
_define("Normal Bernoulli Beta Gamma Laplace LogNormal Uniform")(_elementwise)
_define("Categorical")(_categorical)
