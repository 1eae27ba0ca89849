"""Flax NNX. The installed source of its layers is the rule, and its core is known by name."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.jax.libraries import installed, note_missing_source, set_flags
from modkit.shapes.dialects.jax.registration import struct_dataclass
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.dialect import Dialect, ModuleLibrary
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import ABSENT, Box, Maybe, Partial, Truth, is_module, unboxed
from modkit.shapes.domain.sources import UNREADABLE
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Value
from modkit.shapes.eval import attributes, classes, comparisons, imports, operators, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, identity, implements, opaque
from modkit.shapes.state import trees

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_NNX = "flax.nnx"
_LAYERS = ("flax.nnx.nn.", "flax.linen.pooling.")
_MODE_FLAGS = ("deterministic", "use_running_average")


class Variable(Box):
    """``nnx.Param`` and its kin."""

    acts_as_array = True

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "get_value":
            return Builtin(lambda m: self.array)
        return self.array if name in ("value", "raw_value") else attributes.get(m, self.array, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        # NNX lets a write change the shape. Forgetting it is right on every path.
        known = type(value) is Array or self.kind == "Variable"  # A loaded weight keeps its shape.
        if name == "value" and known and getattr(value, "shape", None) != self.array.shape:
            self.array = unknown_array()

    def subscript(self, m: Machine, key: Value) -> Value:
        return operators.subscript(m, self.array, key)

    def is_a(self, name: str) -> Truth:
        return name == "Variable" or super().is_a(name)


def _new_variable(kind: str, m: Machine, value: Value = UNKNOWN, /, **metadata: Value) -> Value:
    if type(value := unboxed(value)) is not Array:
        return UNKNOWN
    return Variable(Array(value.shape, value.dtype, deliberate=True), kind)


_KINDS = ("BatchStat", "Param", "Variable")
for _kind in _KINDS:
    implements(_NNX, _kind)(partial(_new_variable, _kind))


CLASSES[f"{_NNX}.VariableMetadata"] = NativeClass({})  # so that no array is one


def _set_mode(m: Machine, self: Value, /, **flags: Value) -> None:
    set_flags(m, self, dict.fromkeys(_MODE_FLAGS, Maybe()) | flags)


def _set_attributes(m: Machine, self: Value, /, *filters: Value, **flags: Value) -> None:
    set_flags(m, self, dict.fromkeys(flags, UNKNOWN) if filters else flags)


CLASSES[f"{_NNX}.Module"] = NativeClass(
    {"train": _set_mode, "eval": _set_mode, "set_attributes": _set_attributes, "sow": opaque},
    protocol=ModuleLibrary("__call__", mode_flag="deterministic"),
)


def _keep_layers(m: Machine, self: Value, /, *layers: Value) -> None:
    attributes.put(m, self, "layers", m.heap.new(list(layers)))


def _call_in_turn(m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> Value:
    def apply(given: Value, layer: Value) -> Value:
        return m.call(layer, *(given if type(given) is tuple else (given,)))

    layers = sequences.items_of(m, attributes.get(m, self, "layers"))
    return UNKNOWN if kwargs or not layers else python.folded(m, apply, layers, args)


CLASSES[f"{_NNX}.Sequential"] = NativeClass(
    {"__init__": _keep_layers, "__call__": _call_in_turn}, (f"{_NNX}.Module",)
)


def _draw(name: str, m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> Value:
    return m.call(External(f"jax.random.{name}"), Array((), dtypes.KEY), *args, **kwargs)


# One class serves for the streams too.
CLASSES[f"{_NNX}.Rngs"] = NativeClass(
    {
        **dict.fromkeys(("__init__", "__contains__"), opaque),
        **dict.fromkeys(("__getattr__", "__getitem__"), identity),
        "fork": lambda m, self, **split: UNKNOWN if split else self,
        "__call__": lambda m, self: Array((), dtypes.KEY),
        **{name: partial(_draw, name) for name in ("bernoulli", "normal", "randint", "uniform")},
    }
)


@implements(_NNX, "first_from")
def _first_from(m: Machine, first: Value = UNKNOWN, *rest: Value, error_msg: Value = "") -> Value:
    if not rest:
        return first
    is_none = comparisons.identical(first, None)
    return m.branch(is_none, lambda: _first_from(m, *rest), lambda: first)


@implements(_NNX, "grad")
def _grad(m: Machine, f: Value = ABSENT, **options: Value) -> Value:
    if f is ABSENT:
        return Builtin(_grad)
    return Builtin(lambda m, /, *args, **kw: opaque(m, m.call(f, *args, **kw)), True)


@implements(_NNX, "value_and_grad")
def _value_and_grad(m: Machine, f: Value = ABSENT, **options: Value) -> Value:
    if f is ABSENT:
        return Builtin(_value_and_grad)
    return Builtin(lambda m, /, *args, **kw: (m.call(f, *args, **kw), UNKNOWN), True)


class _Part(Custom):
    """The graph or a state that ``split`` gave. Whoever looks inside may change its shapes."""

    def __init__(self, module: Value) -> None:
        self.module = module

    def attribute(self, m: Machine, name: str) -> Value:
        self.module = UNKNOWN
        return UNKNOWN

    def subscript(self, m: Machine, key: Value) -> Value:
        self.module = UNKNOWN
        return UNKNOWN

    def store(self, m: Machine, key: Value, value: Value) -> None:
        self.module = UNKNOWN


@implements(_NNX, "split")
def _split(m: Machine, node: Value, *filters: Value, **options: Value) -> Value:
    module = trees.copy(m, node) if is_module(node) else UNKNOWN
    return tuple(_Part(module) for _ in range(1 + max(len(filters), 1)))


@implements(_NNX, "merge")
def _merge(m: Machine, graph: Value, *states: Value, **options: Value) -> Value:
    module, *others = (part.module if type(part) is _Part else UNKNOWN for part in (graph, *states))
    return trees.copy(m, module) if all(other is module for other in others) else UNKNOWN


implements(_NNX, "cached_partial")(lambda m, f, *args: Partial(f, *args))
implements(_NNX, "jit remat")(transparent)
implements(_NNX, "data static with_metadata with_partitioning")(identity)
implements(_NNX, "List")(lambda m, items=(): m.call(External("builtins.list"), items))
implements(_NNX, "Dict")(lambda m, /, *a, **kw: m.call(External("builtins.dict"), *a, **kw))
implements("flax.core.frozen_dict", "FrozenDict")(identity)
implements(_NNX, "clone")(lambda m, node: trees.copy(m, node))
implements(_NNX, "Optimizer ModelAndOptimizer")(
    lambda m, /, *_, **__: External("optax.Optimizer()")
)


implements("flax.struct", "dataclass")(struct_dataclass)
CLASSES["flax.struct.PyTreeNode"] = NativeClass(
    {}, attributes={classes.ON_SUBCLASS: Builtin(struct_dataclass)}
)


@implements("flax.struct", "field")
def _struct_field(m: Machine, pytree_node: Value = True, **options: Value) -> Value:
    options["metadata"] = {"static": pytree_node is not True}
    return m.call(External("dataclasses.field"), **options)


def _canonical(name: str) -> str:
    """NNX exports its core's names from its top."""
    is_core = name.startswith(f"{_NNX}.") and not f"{name}.".startswith(_LAYERS)
    return f"{_NNX}.{name.rpartition('.')[2]}" if is_core else name


def _exported_layer(m: Machine, name: str) -> Value:
    """What ``flax.nnx`` imports under this name from the source of its layers."""
    home, _, last = name.rpartition(".")
    if home != _NNX:
        return ABSENT
    try:
        bindings = m.modules.provider.parse(installed(_NNX) or "").bindings
    except UNREADABLE:
        return note_missing_source(_NNX, m, name)
    for node in bindings.get(last, ()):
        if isinstance(node, ast.ImportFrom):
            module = f"{_NNX}.{node.module}" if node.level else str(node.module)
            if f"{module}.".startswith(_LAYERS):
                return attributes.get(m, imports.module_value(m, module), last)
    return ABSENT


DIALECT = Dialect(
    arrays=JAX,
    array_types={"flax.typing.Array": JAX},
    box_types=frozenset(f"{_NNX}.{kind}" for kind in _KINDS),
    canonical=_canonical,
    lookup=_exported_layer,
    source=_LAYERS,
    locate=installed,
    read_only=tuple(f"{_NNX}.{name}" for name in ("display", "state", "tabulate", "update")),
    objects=(f"{_NNX}.",),
    generic_types=("flax.",),
)
