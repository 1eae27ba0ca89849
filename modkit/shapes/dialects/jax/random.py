"""``jax.random``."""

from __future__ import annotations

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic, unknown_array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import BOOL, FLOAT32, INT32, KEY, UINT32, DType
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.layout import joined
from modkit.shapes.rules.op import GiveUp, Op, count
from modkit.shapes.rules.table import Rule, rule


def _key(op: Op, value: Value) -> Array:
    """One key: a typed one has no axes, and a raw one is a vector of integers."""
    key = op.array(value, "ku")
    op.operands.clear()
    if key.dtype.kind in "ku":
        op.require(key.rank in (None, int(key.dtype is not KEY)), "a single key", key)
    return key


@rule(random="key")
def new_key(op: Op, seed: Value) -> Array:
    op.ranked(op.array(seed), 0)
    return Array((), KEY)


@rule(random="PRNGKey")
def raw_key(op: Op, seed: Value) -> Array:
    new_key(op, seed)
    return Array((2,), UINT32)


@rule(random="split")
def split(op: Op, key: Value, num: Value = 2) -> Array:
    source = _key(op, key)
    return Array(joined(op.new_shape(num), source.shape), source.dtype)


@rule(random="fold_in")
def fold_in(op: Op, key: Value, data: Value) -> Array:
    source = _key(op, key)
    op.ranked(op.array(data), 0)
    return source


def _sampler(default: DType, *parameters: str) -> Rule:
    """``parameters`` follow the key, in order. All but ``shape`` and ``dtype`` broadcast."""
    kinds = {FLOAT32: "f", INT32: "ui", UINT32: "u", BOOL: ""}[default]

    def sample(op: Op, key: Value, *args: Value, **named: Value) -> Array:
        given = dict(zip(parameters, args, strict=False), **named)
        if len(args) > len(parameters) or given.keys() - set(parameters):
            raise GiveUp
        _key(op, key)
        shape, dtype = given.pop("shape", None), op.dtype(given.pop("dtype", None), default)
        shapes = [op.array(value).shape for value in given.values()]
        # Those whose shape comes first, or is required, never take it from their parameters.
        if shape is None and parameters[0] not in ("shape", "minval"):
            return Array(op.broadcast(*shapes), dtype)
        target = op.new_shape(() if shape is None else shape)
        for one in shapes:
            op.broadcast_to(one, target)
        return op.of_kind(Array(target, dtype), kinds + "c" * (op.name == "normal"))

    return sample


_SIZED = ("shape", "dtype")
rule(random="normal exponential gumbel laplace logistic cauchy")(_sampler(FLOAT32, *_SIZED))
rule(random="uniform")(_sampler(FLOAT32, *_SIZED, "minval", "maxval"))
rule(random="randint")(_sampler(INT32, "shape", "minval", "maxval", "dtype"))
rule(random="bits")(_sampler(UINT32, *_SIZED))
rule(random="bernoulli")(_sampler(BOOL, "p", "shape"))
rule(random="truncated_normal")(_sampler(FLOAT32, "lower", "upper", *_SIZED))
rule(random="gamma loggamma")(_sampler(FLOAT32, "a", *_SIZED))
rule(random="beta")(_sampler(FLOAT32, "a", "b", *_SIZED))
rule(random="chisquare")(_sampler(FLOAT32, "df", *_SIZED))
rule(random="poisson")(_sampler(INT32, "lam", *_SIZED))


@rule(random="rademacher")
def rademacher(op: Op, key: Value, shape: Value = (), dtype: Value = None) -> Array:
    _key(op, key)
    return Array(op.new_shape(shape), op.dtype(dtype, INT32))


def _batch(op: Op, batch: Shape, shape: Value) -> Shape:
    if shape is None:
        return batch
    target = op.new_shape(shape)
    op.broadcast_to(batch, target)
    return target


@rule(random="categorical")
def categorical(op: Op, key: Value, logits: Value, axis: Value = -1, shape: Value = None) -> Array:
    _key(op, key)
    before, _, after = op.axis(op.array(logits, "f"), axis)
    return Array(_batch(op, before + after, shape), INT32)


@rule(random="dirichlet")
def dirichlet(op: Op, key: Value, alpha: Value, shape: Value = None, dtype: Value = None) -> Array:
    _key(op, key)
    batch, last = op.last(op.array(alpha), 1)
    return Array(_batch(op, batch, shape) + last, op.dtype(dtype, FLOAT32))


@rule(random="orthogonal")
def orthogonal(op: Op, key: Value, n: Value, shape: Value = (), dtype: Value = None) -> Array:
    _key(op, key)
    return Array(op.new_shape(shape) + op.new_shape((n, n)), op.dtype(dtype, FLOAT32))


def population(op: Op, value: Value) -> Array:
    """What is drawn from: an array, or for an integer, its range."""
    array = op.array(value)
    if isinstance(value, Dim):
        return Array((value,), INT32)
    if array.rank == 0:
        return Array((dims.unknown_size(),), dtypes.ANY_INT)
    return unknown_array() if array.rank is None and len(array.shape) == 1 else array


@rule(random="permutation")
def permutation(op: Op, key: Value, x: Value, axis: Value = 0, independent: Value = False) -> Array:
    _key(op, key)
    array = population(op, x)
    op.axis(array, axis)
    return array


@rule(random="choice")
def choice(
    op: Op,
    key: Value,
    a: Value,
    shape: Value = (),
    replace: Value = True,
    p: Value = None,
    axis: Value = 0,
) -> Array:
    _key(op, key)
    array, drawn = population(op, a), op.new_shape(shape)
    before, size, after = op.axis(array, axis)
    if p is not None:
        op.same_shape(op.array(p).shape, (size,), "a probability for each choice")
    if replace is False and not any(isinstance(n, Variadic) for n in drawn):
        op.require(dims.less_equal(count(drawn), size), "enough to draw without replacement", size)
    return Array(joined(before, drawn, after), array.dtype)


@rule(random="multivariate_normal")
def multivariate_normal(op: Op, key: Value, mean: Value, cov: Value, shape: Value = None) -> Array:
    _key(op, key)
    centre, spread = op.array(mean), op.array(cov)
    (batch, (n,)), (others, square) = op.last(centre, 1), op.last(spread, 2)
    op.same_shape(square, (n, n), "a covariance that fits the mean")
    dtype = FLOAT32 if centre.dtype is spread.dtype is FLOAT32 else dtypes.ANY_FLOAT
    return Array((*_batch(op, op.broadcast(batch, others), shape), n), dtype)
