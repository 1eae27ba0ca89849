"""NumPy: the functions that it shares with ``jax.numpy``, and its random numbers."""

from __future__ import annotations

from modkit.shapes.dialects.jax import CONSTANTS
from modkit.shapes.dialects.jax.random import population
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import ANY_FLOAT, ANY_INT, DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.dispatch import Receiver
from modkit.shapes.rules.op import GiveUp, Op
from modkit.shapes.rules.table import RULES, Rule, rule

_SHARED = """
    zeros ones empty full zeros_like ones_like empty_like full_like array asarray arange linspace
    logspace eye identity tri tril triu diag meshgrid indices hanning hamming shape ndim size
    dtype iinfo finfo broadcast_shapes float16 float32 float64 int8 int16 int32 int64 uint8 uint32
    reshape ravel transpose swapaxes moveaxis expand_dims broadcast_to concatenate stack hstack
    vstack split tile repeat pad outer matmul dot where maximum minimum sum mean std var max min
    argmax argmin cumsum cumprod sin cos tanh exp log log1p sqrt abs floor ceil square power sign
    clip sinc flip argsort squeeze isfinite isnan all any log2 log10 deg2rad take
"""
for _name in _SHARED.split():
    rule(np=_name)(RULES[f"jax.numpy.{_name}"])


@rule(np="prod")
def product(op: Op, a: Value, *args: Value, **named: Value) -> Value:
    # Code uses this to multiply the sizes of a shape.
    is_shape = isinstance(a, tuple | list) and a and all(isinstance(size, Dim) for size in a)
    if is_shape and not args and named.keys() <= {"dtype"}:
        return dims.product(a)
    return RULES["jax.numpy.prod"](op, a, *args, **named)


@rule(np="random.default_rng")
def generator(op: Op, seed: Value = None) -> Value:
    return Receiver("numpy.random.Generator")


def _drawn(op: Op, size: Value, parameters: list[Value], dtype: DType) -> Array:
    shape = op.broadcast(*(op.array(value).shape for value in parameters))
    if size is not None:
        op.broadcast_to(shape, shape := op.new_shape(size))
    elif not shape:
        # One draw is a Python number.
        raise GiveUp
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


@rule(np="random.rand random.randn")
def by_sizes(op: Op, *sizes: Value) -> Value:
    return _drawn(op, sizes or None, [], ANY_FLOAT)


@rule(generator="permuted")
def permuted(op: Op, x: Value, *, axis: Value = None) -> Array:
    return op.array(x)


@rule(generator="permutation", np="random.permutation")
def permutation(op: Op, x: Value) -> Array:
    return population(op, x)


DIALECT = Dialect(
    arrays=NUMPY,
    array_types={"numpy.ndarray": NUMPY, "numpy.typing.NDArray": NUMPY},
    constants={f"numpy.{name}": value for name, value in CONSTANTS.items()},
    read_only=("numpy.",),
    objects=("numpy.",),
    generic_types=("numpy.ndarray", "numpy.typing."),
)
