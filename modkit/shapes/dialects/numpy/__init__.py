"""NumPy: the functions that it shares with ``jax.numpy``, and its random numbers."""

from __future__ import annotations

import math

from modkit.shapes.dialects.jax import CONSTANTS
from modkit.shapes.dialects.jax.random import population
from modkit.shapes.dialects.numpy import files
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import ANY_FLOAT, ANY_INT, DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import Text
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Scalar, Value
from modkit.shapes.eval import sequences
from modkit.shapes.eval.native import implements
from modkit.shapes.rules.dispatch import Receiver
from modkit.shapes.rules.op import GiveUp, Op, sequence, sizes
from modkit.shapes.rules.table import RULES, Rule, rule
from modkit.shapes.state.machine import Machine

__all__ = ["DIALECT", "files"]

_SHARED = """
    zeros ones empty full zeros_like ones_like empty_like full_like array asarray arange linspace
    logspace eye identity tri tril triu diag meshgrid indices hanning hamming shape ndim size
    dtype iinfo finfo broadcast_shapes float16 float32 float64 int8 int16 int32 int64 uint8 uint32
    reshape ravel transpose swapaxes moveaxis expand_dims broadcast_to concatenate stack hstack
    vstack split tile repeat pad outer matmul dot maximum minimum sum mean std var max min
    argmax argmin cumsum cumprod sin cos tanh exp log log1p sqrt abs floor ceil square power sign
    clip sinc flip argsort squeeze isfinite isnan all any log2 log10 deg2rad take
    column_stack dstack array_split append roll fliplr flipud rot90 sort diff einsum nan_to_num isin
    median percentile quantile nanmean nanstd nansum logical_and logical_or logical_not add subtract
    multiply divide arctan2 take_along_axis atleast_1d atleast_2d linalg.norm fft.fft
    fft.rfft searchsorted amax amin ptp nanmax nanmin rint exp2 expm1
    hypot mod floor_divide isclose isinf cross inner tensordot nonzero flatnonzero argwhere kron
    interp digitize resize convolve fft.rfftfreq
"""
for _name in _SHARED.split():
    rule(np=_name)(RULES[f"jax.numpy.{_name}"])


rule(np="ascontiguousarray asanyarray copy")(RULES["jax.numpy.asarray"])


@rule(np="prod")
def product(op: Op, a: Value, *args: Value, **named: Value) -> Value:
    # Code uses this to multiply the sizes of a shape.
    is_shape = isinstance(a, tuple | list) and a and all(isinstance(size, Dim) for size in a)
    if is_shape and not args and named.keys() <= {"dtype"}:
        return math.prod(map(op.size, sequence(a)))
    return RULES["jax.numpy.prod"](op, a, *args, **named)


@rule(np="random.default_rng random.RandomState")
def generator(op: Op, seed: Value = None) -> Value:
    # The older generator has the functions of numpy.random as its methods.
    return Receiver("numpy.random" if op.name == "RandomState" else "numpy.random.Generator")


def _drawn(op: Op, size: Value, parameters: list[Value], dtype: DType) -> Value:
    shape = op.broadcast(*(op.array(value).shape for value in parameters))
    if size is not None:
        op.broadcast_to(shape, shape := op.new_shape(size))
    elif not shape:
        return dims.unknown_int() if dtype.kind in "iu" else Scalar(float)
    return Array(shape, dtype)


def _sampler(default: DType, *parameters: str) -> Rule:
    def sample(op: Op, *args: Value, **named: Value) -> Value:
        given = dict(zip(parameters, args, strict=False), **named)
        size, dtype = given.pop("size", None), op.dtype(given.pop("dtype", None), default)
        return _drawn(op, size, [value for value in given.values() if value is not None], dtype)

    return sample


rule(generator="normal", np="random.normal")(_sampler(ANY_FLOAT, "loc", "scale", "size"))
rule(generator="uniform", np="random.uniform")(_sampler(ANY_FLOAT, "low", "high", "size"))
rule(generator="integers", np="random.randint")(_sampler(ANY_INT, "low", "high", "size", "dtype"))
rule(generator="random standard_normal", np="random.random random.standard_normal")(
    _sampler(dtypes.ANY_FLOAT, "size", "dtype")
)


rule(generator="binomial", np="random.binomial")(_sampler(ANY_INT, "n", "p", "size"))
rule(generator="poisson", np="random.poisson")(_sampler(ANY_INT, "lam", "size"))
rule(generator="exponential", np="random.exponential")(_sampler(ANY_FLOAT, "scale", "size"))
rule(generator="beta", np="random.beta")(_sampler(ANY_FLOAT, "a", "b", "size"))


rule(generator="gamma", np="random.gamma")(_sampler(ANY_FLOAT, "shape", "scale", "size"))
rule(generator="standard_t", np="random.standard_t")(_sampler(ANY_FLOAT, "df", "size"))
rule(np="random.random_sample")(_sampler(ANY_FLOAT, "size"))
for _name in ("laplace", "logistic", "gumbel"):
    rule(generator=_name, np=f"random.{_name}")(_sampler(ANY_FLOAT, "loc", "scale", "size"))
rule(generator="lognormal", np="random.lognormal")(_sampler(ANY_FLOAT, "mean", "sigma", "size"))


@rule(generator="dirichlet", np="random.dirichlet")
def vectors(op: Op, alpha: Value, size: Value = None) -> Array:
    batch = () if size is None else sizes(op.new_shape(size))
    return Array((*batch, *op.ranked(op.array(alpha), 1)), ANY_FLOAT)


@rule(generator="multivariate_normal", np="random.multivariate_normal")
def normal_vectors(op: Op, mean: Value, cov: Value, size: Value = None) -> Array:
    return vectors(op, mean, size)


@rule(np="insert")
def insert(op: Op, arr: Value, obj: Value, values: Value, axis: Value) -> Array:
    array = op.array(arr)
    before, size, after = op.axis(array, axis)
    is_one = type(obj) is int and op.array(values).rank == 0
    return array.replace((*before, size + 1 if is_one else dims.unknown_size(), *after))


@rule(np="round around")
def rounded(op: Op, a: Value, decimals: Value = 0) -> Array:
    array = op.array(a)
    return array.replace(dtype=ANY_FLOAT) if array.dtype.kind == "b" else array


@rule(np="where")
def where(op: Op, *args: Value) -> Value:
    return RULES["jax.numpy.nonzero" if len(args) == 1 else "jax.numpy.where"](op, *args)


@rule(np="delete")
def delete(op: Op, arr: Value, obj: Value, axis: Value) -> Array:
    array = op.array(arr)
    before, size, after = op.axis(array, axis)
    return array.replace((*before, size - 1 if type(obj) is int else dims.unknown_size(), *after))


class _Joiner(Custom):
    """``np.c_`` and ``np.r_``, where they are given arrays."""

    def __init__(self, function: str) -> None:
        self.function = function

    def subscript(self, m: Machine, key: Value) -> Value:
        is_plain = type(key) is tuple and all(type(x) is Array and x.rank in (1, 2) for x in key)
        return m.call(External(self.function), key) if is_plain else UNKNOWN


class _Grid(Custom):
    """``np.mgrid``, and ``np.ogrid`` if it ``is_open``."""

    def __init__(self, is_open: bool) -> None:
        self.is_open = is_open

    def subscript(self, m: Machine, key: Value) -> Value:
        if type(key) is not tuple or not all(type(part) is slice for part in key):
            return UNKNOWN
        shape = [_grid_length(m, part) for part in key]
        if not self.is_open:
            return Array((len(shape), *shape), _grid_dtype(key), library=NUMPY)
        axes = ([n if i == j else 1 for j in range(len(shape))] for i, n in enumerate(shape))
        return tuple(Array(a, _grid_dtype(key), library=NUMPY, deliberate=True) for a in axes)


def _grid_length(m: Machine, part: slice) -> Dim:
    if type(part.step) is complex:
        return int(abs(part.step))
    steps = m.call(External("numpy.arange"), part.start or 0, part.stop, part.step)
    return sizes(steps.shape)[0] if type(steps) is Array and steps.rank else dims.unknown_size()


def _grid_dtype(parts: tuple[slice, ...]) -> DType:
    bounds = [bound for part in parts for bound in (part.start, part.stop, part.step)]
    return ANY_INT if all(isinstance(bound, Dim | None) for bound in bounds) else dtypes.ANY


@rule(generator="choice", np="random.choice")
def choice(op: Op, a: Value, size: Value = None, replace: Value = True, p: Value = None) -> Value:
    items = population(op, a)
    if size is None or (items.rank is None and not isinstance(a, Array)):
        raise GiveUp
    return Array((*op.new_shape(size), *op.axis(items, 0)[2]), items.dtype)


@rule(np="lib.stride_tricks.sliding_window_view")
def windows(op: Op, x: Value, window_shape: Value, axis: Value = None) -> Array:
    array, window = op.array(x), sizes(op.new_shape(window_shape))
    shape, positions = op.axes(array, range(len(window)) if axis is None else axis)
    op.require(len(positions) == len(window), "an axis for each size of the window")
    if axis is None:
        shape = op.ranked(array, len(window))
    result = list(sizes(shape))
    for position, length in zip(positions, window, strict=True):
        op.require(dims.less_equal(length, result[position]), f"room for a window of {length}")
        result[position] -= length - 1
    return Array((*result, *window), array.dtype)


@rule(np="random.rand random.randn")
def by_sizes(op: Op, *shape: Value) -> Value:
    return _drawn(op, shape or None, [], ANY_FLOAT)


@rule(generator="permuted")
def permuted(op: Op, x: Value, *, axis: Value = None) -> Array:
    return op.array(x)


@rule(generator="permutation", np="random.permutation")
def permutation(op: Op, x: Value) -> Array:
    return population(op, x)


@implements("numpy", "unique bincount")
def _distinct(
    m: Machine,
    array: Value,
    /,
    *,
    minlength: Value = 0,
    return_inverse: Value = False,
    return_counts: Value = False,
) -> Value:
    found = Array((m.facts.new_length("classes"),), library=NUMPY)
    if type(return_inverse) is not bool or type(return_counts) is not bool:
        return UNKNOWN
    inverse = m.call(External("numpy.zeros_like"), array, ANY_INT)
    if type(array) is list and isinstance(sequences.any_item(array), str | Text):
        inverse = Array((sequences.length(m, array),), ANY_INT, library=NUMPY)
    more = [inverse] * return_inverse + [found.replace(dtype=ANY_INT)] * return_counts
    return (found, *more) if more else found


_INDEXERS = {
    "c_": _Joiner("numpy.column_stack"),
    "r_": _Joiner("numpy.concatenate"),
    "mgrid": _Grid(is_open=False),
    "ogrid": _Grid(is_open=True),
}
DIALECT = Dialect(
    arrays=NUMPY,
    array_types={"numpy.ndarray": NUMPY, "numpy.typing.NDArray": NUMPY},
    constants={f"numpy.{name}": value for name, value in (CONSTANTS | _INDEXERS).items()},
    read_only=("numpy.",),
    objects=("numpy.",),
    generic_types=("numpy.ndarray", "numpy.typing."),
)
