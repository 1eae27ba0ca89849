"""NumPy: the functions that it shares with ``jax.numpy``, and its random numbers."""

from __future__ import annotations

import os
from collections.abc import Mapping

from modkit.shapes.dialects.jax import CONSTANTS
from modkit.shapes.dialects.jax.random import population
from modkit.shapes.dialects.python import files
from modkit.shapes.domain import array_files, dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import ANY_FLOAT, ANY_INT, DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import has_run
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import UNKNOWN, Custom, Scalar, Value
from modkit.shapes.eval import attributes, unknown_values
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.rules.dispatch import Receiver
from modkit.shapes.rules.op import GiveUp, Op, read_dtype, sizes
from modkit.shapes.rules.table import RULES, Rule, rule
from modkit.shapes.state.joins import join_all
from modkit.shapes.state.machine import Machine

_SHARED = """
    zeros ones empty full zeros_like ones_like empty_like full_like array asarray arange linspace
    logspace eye identity tri tril triu diag meshgrid indices hanning hamming shape ndim size
    dtype iinfo finfo broadcast_shapes float16 float32 float64 int8 int16 int32 int64 uint8 uint32
    reshape ravel transpose swapaxes moveaxis expand_dims broadcast_to concatenate stack hstack
    vstack split tile repeat pad outer matmul dot where maximum minimum sum mean std var max min
    argmax argmin cumsum cumprod sin cos tanh exp log log1p sqrt abs floor ceil square power sign
    clip sinc flip argsort squeeze isfinite isnan all any log2 log10 deg2rad take
    column_stack dstack array_split append roll fliplr flipud rot90 sort diff einsum nan_to_num isin
    median percentile quantile nanmean nanstd nansum logical_and logical_or logical_not add subtract
    multiply divide arctan2 take_along_axis atleast_1d atleast_2d linalg.norm fft.fft
    fft.rfft searchsorted amax amin ptp nanmax nanmin round around rint exp2 expm1
    hypot mod floor_divide isclose isinf cross inner tensordot nonzero flatnonzero argwhere
"""
for _name in _SHARED.split():
    rule(np=_name)(RULES[f"jax.numpy.{_name}"])


rule(np="ascontiguousarray asanyarray copy")(RULES["jax.numpy.asarray"])


@rule(np="prod")
def product(op: Op, a: Value, *args: Value, **named: Value) -> Value:
    # Code uses this to multiply the sizes of a shape.
    is_shape = isinstance(a, tuple | list) and a and all(isinstance(size, Dim) for size in a)
    if is_shape and not args and named.keys() <= {"dtype"}:
        return dims.product(a)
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


class _Archive(Custom):
    """An open ``.npz`` file."""

    def __init__(self, arrays: Mapping[str, Value]) -> None:
        self.arrays = arrays

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "__enter__":
            return Builtin(lambda m: self)
        if name in ("items", "keys", "values"):
            return attributes.get(m, {key: self.subscript(m, key) for key in self.arrays}, name)
        return list(self.arrays) if name == "files" else unknown_values.read_only(m, name)

    def subscript(self, m: Machine, key: Value) -> Value:
        return (self.arrays.get(key) if type(key) is str else None) or UNKNOWN


@implements("numpy", "load")
def _load(m: Machine, file: Value, *args: Value, **options: Value) -> Value:
    """The arrays that the program saved there, or else those that the file's header describes."""
    spelt = files.text_of(file)
    contents = None
    if type(spelt) is str and "\0" not in spelt and spelt.endswith((".npy", ".npz")):
        contents = m.settings.roots.get(f"<saved {spelt}>") or _described(m, spelt)
    if type(contents) is dict:
        return _Archive(contents)
    return contents if type(contents) is Array else unknown_values.read_only(m, "load")


def _described(m: Machine, spelt: str) -> Value:
    path = files.find(m, spelt)
    if path is None or not os.path.isfile(path):
        return None
    try:
        contents = array_files.load(path)
    except ValueError as error:
        m.settings.problems[path] = Note(path, 1, f"its shapes cannot be read: {error}")
        return None
    m.settings.used(spelt, path, 1, "shapes are taken from this file")
    return contents


def _remember(m: Machine, file: Value, suffix: str, contents: Value) -> None:
    if type(spelt := files.text_of(file)) is str:
        key = f"<saved {spelt.removesuffix(suffix)}{suffix}>"
        m.settings.roots[key] = join_all((m.settings.roots.get(key, contents), contents))


def _stored(array: Value) -> Value:
    return NUMPY.adopt(array) if type(array) is Array else UNKNOWN


@implements("numpy", "save")
def _save(m: Machine, file: Value, arr: Value, **options: Value) -> None:
    _remember(m, file, ".npy", _stored(arr))


@implements("numpy", "savez savez_compressed", spread=True)
def _save_archive(m: Machine, file: Value, *args: Value, **named: Value) -> None:
    _remember(m, file, ".npz", {name: _stored(array) for name, array in named.items()})


@implements("numpy", "loadtxt genfromtxt")
def _read_table(m: Machine, file: Value, dtype: Value = "float64", **options: Value) -> Value:
    kind, columns = read_dtype(dtype), options.get("usecols", ())
    if kind is dtypes.ANY or options.keys() & {"unpack", "names"}:
        return UNKNOWN
    rows = m.facts.new_length("rows")
    if type(columns) in (tuple, list, range) and not has_run(columns) and len(columns) > 1:
        return Array((rows, len(columns)), kind, library=NUMPY)
    if options.get("ndmin") == 2:
        return Array((rows, *m.facts.new_sizes("?")), kind, library=NUMPY)
    # A file of one row or one column gives a vector.
    return Array((m.facts.new_axes(most=2),), kind, library=NUMPY)


@implements("numpy", "fromfile frombuffer fromiter")
def _read_vector(
    m: Machine, source: Value, dtype: Value = "float64", count: Value = -1, **options: Value
) -> Value:
    length = count if type(count) is int and count >= 0 else m.facts.new_length("length")
    return _of_numbers((length,), dtype)


@implements("numpy", "memmap")
def _map_file(
    m: Machine,
    file: Value,
    dtype: Value = "uint8",
    mode: Value = None,
    offset: Value = 0,
    shape: Value = None,
) -> Value:
    return _of_numbers(
        (m.facts.new_length("length"),) if shape is None else Op(m, "memmap").shape(shape), dtype
    )


def _of_numbers(shape: Shape, dtype: Value) -> Value:
    """A dtype that is not known may be a record's, which adds axes."""
    kind = read_dtype(dtype)
    return UNKNOWN if kind is dtypes.ANY else Array(shape, kind, library=NUMPY)


@implements("numpy", "unique bincount")
def _distinct(m: Machine, array: Value, /, *, minlength: Value = 0) -> Array:
    return Array((m.facts.new_length("classes"),), library=NUMPY)


DIALECT = Dialect(
    arrays=NUMPY,
    array_types={"numpy.ndarray": NUMPY, "numpy.typing.NDArray": NUMPY},
    constants={f"numpy.{name}": value for name, value in CONSTANTS.items()},
    read_only=("numpy.",),
    objects=("numpy.",),
    generic_types=("numpy.ndarray", "numpy.typing."),
)
