"""Runs one call twice, through its rule and for real, and compares the outcomes."""

import operator
import pkgutil
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from modkit.shapes import rules
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic, variadic_at
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.libraries import JAX, NUMPY
from modkit.shapes.domain.values import UNKNOWN, External, Native, Scalar
from modkit.shapes.rules.dispatch import Receiver, Record
from tests.shapes.rules.cases import Call

_NEED_VALUES = ("jax.Array.item", "jax.Array.block_until_ready")
_CHECKED_WHEN_LOWERED = ("jax.lax.reshape", "jax.numpy.empty", "jax.random.uniform")


def walk(function, value):
    """Apply a function to everything in the arguments that is not a container."""
    if isinstance(value, Call):
        parts = (value.args, value.kwargs, value.then)
        return Call(*(part and walk(function, part) for part in parts))
    if isinstance(value, dict):
        return {key: walk(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [walk(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


class Interpreter:
    """The least that a rule needs. A test's own functions run on `Traced` arrays."""

    def __init__(self):
        self.suspects = []

    def call(self, function, /, *args, **kwargs):
        if isinstance(function, Native):
            return function.function(self, *args, **kwargs)
        if not callable(function):
            return UNKNOWN
        args, kwargs = walk(lambda x: Traced(self, x), (args, kwargs))
        return untraced(function(*args, **kwargs))

    def require_equal(self, a, b, message):
        if dims.equal(a, b) is False:
            raise Mismatch(message)
        return b if isinstance(b, int) else a

    def broadcast(self, a, b, message):
        fixed = [size for size in (a, b) if dims.equal(size, 1) is False]
        if len(fixed) == 2:
            return self.require_equal(a, b, message)
        return fixed[0] if fixed else dims.unknown_size()

    def is_never_one(self, size):
        return dims.equal(size, 1) is False

    def expose_axes(self, axes, before, after):
        sizes = [dims.unknown_size() for _ in range(before + after)]
        return (*sizes[:before], Variadic(), *sizes[before:])

    def suspect(self, message):
        self.suspects.append(message)

    def join(self, a, b):
        return a if a == b else UNKNOWN

    def flatten_object(self, value):
        return None

    def map_leaves(self, function, tree, *rest):
        return UNKNOWN if rest else walk(lambda x: None if x is None else function(x), tree)


def untraced(value):
    return walk(lambda x: x.value if isinstance(x, Traced) else x, value)


class Traced:
    """An abstract value with Python's syntax."""

    def __init__(self, context, value):
        self.context, self.value = context, value

    def _wrap(self, value):
        plain = isinstance(value, int | dims.Sym)
        if isinstance(value, tuple | list):
            return type(value)(map(self._wrap, value))
        return value if plain else Traced(self.context, value)

    def __getattr__(self, name):
        return self._wrap(rules.attribute(self.context, self.value, name))

    def __getitem__(self, key):
        return self._wrap(rules.index(self.context, self.value, untraced(key)))

    def __call__(self, *args, **kwargs):
        return self._wrap(self.context.call(self.value, *untraced(args), **untraced(kwargs)))


def _overload(name, symbol):
    def method(self, other):
        return self._wrap(rules.binary(self.context, symbol, self.value, untraced(other)))

    setattr(Traced, f"__{name}__", method)


for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "matmul": "@", "lt": "<"}.items():
    _overload(_name, _symbol)


def _invoke(name, case, lookup, attribute, index, apply):
    """Spell the call as a program would, given how each piece of syntax is evaluated."""
    home, _, last = name.rpartition(".")
    args = case.args
    if last == "__getitem__":
        return index(*args)
    if home == "jax.Array":
        function, args = attribute(args[0], last), args[1:]
    elif home == "jax.Array.at":
        function, args = attribute(index(attribute(args[0], "at"), args[1]), last), args[2:]
    elif home == "numpy.random.Generator":
        function = attribute(apply(lookup("numpy.random.default_rng"), 0), last)
    else:
        function = lookup(name)
    result = apply(function, *args, **case.kwargs)
    if case.then is None:
        return result
    # These cannot be called until they have a derivative, which is never used here.
    if isinstance(result, jax.custom_jvp):
        result.defjvp(operator.add)
    elif isinstance(result, jax.custom_vjp):
        result.defvjp(operator.add, operator.add)
    if name == "jax.vjp" and isinstance(result, tuple):
        return result[0], apply(result[1], *case.then.args)
    return apply(result, *case.then.args, **case.then.kwargs)


def predict(name, case):
    """The rule's result, or its `Mismatch`."""
    context = Interpreter()
    if name.startswith("numpy."):
        case = walk(lambda x: x.replace(library=NUMPY) if isinstance(x, Array) else x, case)
    try:
        return _invoke(
            name,
            case,
            rules.function,
            lambda value, attribute: rules.attribute(context, value, attribute),
            lambda value, key: rules.index(context, value, key),
            context.call,
        )
    except Mismatch as error:
        return error


def truth(name, case):
    """What really happens: the result, with abstract arrays in it, or the exception."""
    arrays, results = [], []
    walk(lambda x: isinstance(x, Array) and arrays.append(x), case)

    def run(*values):
        supply = iter(values)

        def real(x):
            if isinstance(x, External):
                return pkgutil.resolve_name(x.name)
            if isinstance(x, dtypes.DType):
                return jnp.dtype(x.name)
            return next(supply) if isinstance(x, Array) else x

        syntax = (pkgutil.resolve_name, getattr, operator.getitem, operator.call)
        result = _invoke(name, walk(real, case), *syntax)
        results.append(walk(_abstract, result))
        return result if name in _CHECKED_WHEN_LOWERED else None

    try:
        with warnings.catch_warnings(action="ignore"):
            if name.startswith("numpy."):
                run(*(np.ones(x.shape, x.dtype.name) for x in arrays))
            elif name in _NEED_VALUES:
                run(*(jax.device_put(np.ones(x.shape, x.dtype.name)) for x in arrays))
            elif name in _CHECKED_WHEN_LOWERED:
                jax.jit(run).lower(*map(_struct, arrays))
            else:
                jax.eval_shape(run, *map(_struct, arrays))
    except Exception as error:
        return error
    return results[0]


def _struct(array):
    if array.dtype is dtypes.KEY:
        return jax.ShapeDtypeStruct(array.shape, jax.eval_shape(jax.random.key, 0).dtype)
    return jax.ShapeDtypeStruct(array.shape, array.dtype.name)


def _abstract(x):
    if isinstance(x, np.dtype):
        return dtypes.NAMED[x.name]
    if not isinstance(x, jax.Array | np.ndarray | np.generic):
        return x
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return Array(x.shape, dtypes.KEY)
    dtype = dtypes.NAMED[x.dtype.name]
    if isinstance(x, jax.Array) and jax.typeof(x).weak_type:
        weak = (dtypes.WEAK_INT, dtypes.WEAK_FLOAT, dtypes.WEAK_COMPLEX)
        dtype = next((one for one in weak if one.strong is dtype), dtype)
    return Array(x.shape, dtype, library=JAX if isinstance(x, jax.Array) else NUMPY)


def agrees(predicted, real, exact, values=None):
    """Whether a prediction is true of the real result and, if ``exact``, gives every size."""
    if isinstance(predicted, Record):
        return all(
            agrees(value, _abstract(getattr(real, name)), exact)
            for name, value in predicted.fields.items()
        )
    if predicted is UNKNOWN or isinstance(predicted, Scalar | Receiver):
        return not exact
    if isinstance(predicted, dict):
        keys = sorted(predicted)
        return keys == sorted(real) and all(
            agrees(predicted[k], real[k], exact, values) for k in keys
        )
    if isinstance(predicted, tuple | list):
        if not isinstance(real, tuple | list):
            return False
        if (at := variadic_at(predicted)) is not None:
            gap = len(real) - len(predicted) + 1
            filled = (*predicted[:at], *[UNKNOWN] * gap, *predicted[at + 1 :])
            return gap >= 0 and not exact and agrees(filled, real, exact, values)
        pairs = zip(predicted, real, strict=False)
        return len(predicted) == len(real) and all(agrees(p, r, exact, values) for p, r in pairs)
    if isinstance(predicted, Array):
        return (
            isinstance(real, Array)
            and agrees(predicted.shape, real.shape, exact, values)
            and agrees(predicted.dtype, real.dtype, exact)
        )
    if isinstance(predicted, dtypes.DType):
        return predicted is real or predicted in (dtypes.ANY, dtypes.loosen(real))
    if isinstance(predicted, dims.Sym):
        size = dims.substitute(predicted, values or {})
        return not exact and (isinstance(real, Array) or dims.equal(size, real) is not False)
    if isinstance(real, Array):
        return real.shape == () and isinstance(predicted, int)
    return predicted == real


def blurred(draw, case):
    """The same call with less known about it, and the values of the symbols in it."""
    values, by_size = {}, {}

    def size(n):
        if type(n) is not int or n < 1 or draw.random() < 0.4:
            return n
        if draw.random() < 0.2:
            return dims.unknown_size()
        symbol = by_size.setdefault(n, dims.symbol(f"s{n}")) if draw.flag() else dims.symbol("t")
        values[symbol] = n
        return symbol

    def blur(x):
        if draw.random() < 0.04:
            return UNKNOWN
        if isinstance(x, slice):
            return slice(size(x.start), size(x.stop), x.step)
        if not isinstance(x, Array):
            return size(x) if draw.flag() else x
        shape = [size(n) for n in x.shape]
        if draw.random() < 0.35:
            start = draw.randint(0, len(shape)) * draw.flag()
            shape[start : draw.randint(start, len(shape))] = [Variadic()]
        return Array(shape, draw.one(x.dtype, x.dtype, dtypes.loosen(x.dtype), dtypes.ANY))

    return walk(blur, case), values
