"""Equinox. The installed source of its layers is the rule, and its core is known by name."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.jax.libraries import installed, note_missing_source, set_flags
from modkit.shapes.dialects.jax.trees import is_function
from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect, ModuleLibrary
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import (
    ABSENT,
    CONSTANTS,
    Class,
    Descriptor,
    Field,
    Function,
    Instance,
    Maybe,
    Partial,
    is_module,
)
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, classes, external
from modkit.shapes.eval.native import (
    CLASSES,
    Builtin,
    NativeClass,
    identity,
    implements,
    method,
    opaque,
)
from modkit.shapes.rules.op import sequence
from modkit.shapes.state import trees
from modkit.shapes.state.display import is_literal

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class _Field(Field):
    converter: Value = None


@implements("equinox", "field static_field")
def _field(
    m: Machine, *, default: Value = ABSENT, default_factory: Value = ABSENT, **options: Value
) -> Field:
    field = _Field(default, default_factory)
    field.in_init = options.get("init") is not False
    field.keyword_only = options.get("kw_only") is True
    field.converter = options.get("converter")
    return field


def _on_subclass(m: Machine, cls: Class) -> None:
    """Make a module class a dataclass, keeping an ``__init__`` that it defines or inherits."""
    classes.make_dataclass(m, cls, {"init": type(cls.find("__init__")) is not Function})
    if cls.scope.module.is_library and "_padding_transpose" in cls.scope:
        m.heap.set(cls.scope, "_padding_transpose", method(_transposed_padding))
    fields = cls.fields or {}
    for name, field in list(fields.items()):
        if field.annotation and "AbstractVar" in ast.unparse(field.annotation[0]):
            del fields[name]
        elif isinstance(field, _Field) and field.converter is not None:
            setter = Builtin(partial(_convert, name, field.converter))
            m.heap.set(cls.scope, name, Descriptor("property", Builtin(opaque), setter))


def _transposed_padding(m: Machine, layer: Value) -> Value:
    """Stands in for a method that computes sizes in NumPy arrays, whose values are not followed."""
    names = "kernel_size", "dilation", "stride", "output_padding"
    *settings, padding = (attributes.get(m, layer, name) for name in (*names, "padding"))
    if not is_literal([*settings, padding]):
        return UNKNOWN
    pairs = []
    for axis, (kernel, dilation, stride, extra) in enumerate(zip(*settings, strict=False)):
        reach = dilation * (kernel - 1)
        if padding in ("SAME", "SAME_LOWER"):  # The result is `stride` times as long, less `extra`.
            pairs.append((0, reach + stride - 1 - extra))
        else:
            before, after = (0, 0) if padding == "VALID" else sequence(sequence(padding)[axis])
            pairs.append((reach - before, reach - after + extra))
    return tuple(pairs)


def _convert(name: str, converter: Value, m: Machine, self: Instance, value: Value) -> None:
    m.heap.set(self.attrs, name, m.call(converter, value))


CLASSES["equinox.Module"] = NativeClass(
    {}, protocol=ModuleLibrary("__call__", mode_flag="inference", on_subclass=_on_subclass)
)
CLASSES["equinox.sentinel"] = NativeClass({})  # A class, since `is` can tell classes apart.
CLASSES["equinox.State"] = NativeClass(
    {
        "__init__": opaque,
        "get": lambda m, self, index: attributes.get(m, index, "init"),
        **dict.fromkeys(("set", "substate", "update"), identity),
    }
)


@implements("equinox.nn._stateful", "State")
def _new_state(m: Machine, model: Value = None) -> Value:
    return m.call(external.named(m, "equinox.State"))


@implements("equinox.nn._stateful", "make_with_state")
def _make_with_state(m: Machine, make: Value) -> Value:
    return Builtin(lambda m, /, *args, **kw: (m.call(make, *args, **kw), _new_state(m)), True)


@implements("equinox.nn._inference", "inference_mode")
@implements("equinox", "tree_inference")
def _inference_mode(m: Machine, pytree: Value, value: Value = True) -> Value:
    return set_flags(m, trees.copy(m, pytree), {"inference": value})


@implements("equinox", "is_array is_array_like")
def _is_array(m: Machine, element: Value) -> Value:
    return type(element) is Array or (not is_function(element) and Maybe())


_STATIC = External("equinox.static_half")
_FILTERS = {f"is_{kind}array{like}" for kind in ("", "inexact_") for like in ("", "_like")}


@implements("equinox", "partition")
def _partition(m: Machine, pytree: Value, filter_spec: Value, **options: Value) -> Value:
    """The half with the arrays stands for the whole tree, so that ``lax.scan`` can slice it."""
    by_type = type(filter_spec) is External and filter_spec.name.rpartition(".")[2] in _FILTERS
    return (pytree, _STATIC) if by_type and not options and is_module(pytree) else UNKNOWN


@implements("equinox", "combine")
def _combine(m: Machine, *pytrees: Value) -> Value:
    halves = [tree for tree in pytrees if tree is not _STATIC]
    return halves[0] if len(halves) == 1 else UNKNOWN


@implements("equinox", "filter_vmap")
def _filter_vmap(
    m: Machine,
    fun: Value = ABSENT,
    *,
    in_axes: Value = 0,
    out_axes: Value = 0,
    **options: Value,
) -> Value:
    """``jax.vmap``, except that arguments and results that are not arrays pass through."""
    if fun is ABSENT:
        return Partial(Builtin(_filter_vmap), in_axes=in_axes, out_axes=out_axes, **options)

    def call(m: Machine, /, *args: Value) -> Value:
        kept = {i: a for i, a in enumerate(args) if is_function(a) or type(a) in CONSTANTS}
        results = []

        def body(m: Machine, /, *slices: Value) -> Value:
            results.append(m.call(fun, *(kept.get(i, each) for i, each in enumerate(slices))))
            return results[-1]

        mapped = m.call(External("jax.vmap"), Builtin(body), in_axes, out_axes, **options)
        result = m.call(mapped, *(None if i in kept else arg for i, arg in enumerate(args)))
        return results[-1] if results and is_function(results[-1]) else result

    return Builtin(call)


@implements("equinox", "filter_value_and_grad")
def _value_and_grad(m: Machine, fun: Value = ABSENT, *, has_aux: Value = False) -> Value:
    if fun is ABSENT:
        return Partial(Builtin(_value_and_grad), has_aux=has_aux)
    # The gradients have None for what is not a float array, so nothing is said of them.
    return Builtin(lambda m, /, *args, **kw: (m.call(fun, *args, **kw), UNKNOWN), True)


@implements("equinox", "filter_grad")
def _grad(m: Machine, fun: Value = ABSENT, *, has_aux: Value = False) -> Value:
    if fun is ABSENT:
        return Builtin(_grad)
    return Builtin(lambda m, /, *args, **kw: opaque(m, m.call(fun, *args, **kw)), True)


implements("equinox", "filter_jit filter_checkpoint")(transparent)
implements("equinox", "apply_updates doc_repr error_if")(identity)
implements("equinox", "if_array")(identity)
implements("equinox", "tree_deserialise_leaves")(lambda m, path, like, *_, **__: like)
implements("equinox._misc", "default_floating_dtype")(lambda m: dtypes.FLOAT32)

DIALECT = Dialect(
    arrays=JAX,
    canonical=lambda name: f"equinox.{name.rpartition('.')[2]}" if "." in name else name,
    lookup=partial(note_missing_source, "equinox.nn"),
    source=("equinox.nn.", "equinox._misc."),
    locate=installed,
    device_errors=frozenset({"equinox.EquinoxRuntimeError"}),
    read_only=("equinox.",),
    objects=("equinox.",),
    generic_types=("equinox.",),
)
