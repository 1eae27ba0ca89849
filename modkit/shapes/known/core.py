"""What the checker knows of modkit's core, whose source is about tracing and not about shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes import dtypes
from modkit.shapes.arrays import Array, show, unknown_array
from modkit.shapes.interpreter import attributes, calls, passing, sequences, trees
from modkit.shapes.interpreter.failures import Failure, named_children, named_modules
from modkit.shapes.interpreter.objects import (
    ABSENT,
    OPEN,
    RUNS,
    Cell,
    Class,
    Either,
    Error,
    Function,
    Instance,
    Many,
    Maybe,
    Namespace,
    Partial,
    Text,
    is_module,
)
from modkit.shapes.known import kinds, outside, python
from modkit.shapes.known.registry import Builtin, identity, ignore, implements, method
from modkit.shapes.rules.dispatch import Receiver
from modkit.shapes.rules.op import Op, read_dtype
from modkit.shapes.sources import Source
from modkit.shapes.values import UNKNOWN, Value

if TYPE_CHECKING:
    from modkit.shapes.interpreter.machine import Machine

core = partial(implements, "modkit")

_WRAPPERS = frozenset({"modkit.ModuleHolder", "modkit.AnyModule"})

core("check seed save load update", spread=True)(ignore)
core("next_key")(lambda m: Array((), dtypes.KEY))
core("host_generator")(lambda m: Receiver("numpy.random.Generator"))
core("remat shard")(identity)


def _transform(name: str, m: Machine, /, *args: Value, **kwargs: Value) -> Value:
    return outside.call_external(m, f"jax.{name}", list(args), kwargs)


for _name in ("grad", "value_and_grad", "vmap"):
    core(_name)(partial(_transform, _name))


@core("as_array")
def as_array(m: Machine, value: Value) -> Value:
    """The JAX array that an operand stands for."""
    if type(value) is Cell:
        return value.array
    if type(value) is Array:
        return value.replace(dtype=value.dtype.canonical, host=False) if value.host else value
    if type(value) is Either:
        return m.each_option(value, partial(as_array, m))
    if isinstance(value, tuple | list) and any(type(item) in (Array, tuple) for item in value):
        parts = [_array_shape(item) for item in value]
        if len(set(parts)) > 1:
            message = f"takes an array, got a {type(value).__name__} of {len(value)}"
            raise m.failure(Error(None, message, op="it"))
    converted = outside.call_external(m, "jax.numpy.asarray", [value], {})
    return converted if type(converted) is Array else unknown_array()


def _array_shape(value: Value) -> Value:
    return value.rank if type(value) is Array else type(value)


def _new_cell(kind: str, m: Machine, value: Value, /, *args: Value, **kwargs: Value) -> Cell:
    array = as_array(m, value)
    array = array if type(array) is Array else unknown_array()
    if kind == "Parameter" and array.dtype.kind in "biu":
        m.fail(f"a Parameter holds floats, got {array.dtype}")
    # Broadcasting against a parameter is how parameters are used.
    return Cell(Array(array.shape, array.dtype.strong, deliberate=True), kind)


for _name in ("Parameter", "Buffer"):
    core(_name)(partial(_new_cell, _name))


def cell_attribute(m: Machine, cell: Cell, name: str) -> Value:
    """``cell.name``."""
    if name in ("shape", "dtype", "ndim", "size"):
        return attributes.get(m, cell.array, name)
    return cell.array if name == "value" else UNKNOWN


def write_cell(m: Machine, cell: Cell, name: str, value: Value) -> None:
    """``cell.name = value``. A new array must have the old one's shape."""
    if name == "value" and type(value) is Array:
        op = Op(m, f"a {cell.kind} of shape {show(cell.array.shape)}")
        need = f"a value of that shape, and not {show(value.shape)}"
        outside.run(m, lambda m, new: op.same_shape(cell.array.shape, new.shape, need), value)


@core("check_range")
def _check_range(m: Machine, ids: Value, /, *args: Value, **kwargs: Value) -> Array:
    return Array(ids.shape, dtypes.BOOL) if type(ids) is Array else unknown_array(dtypes.BOOL)


@core("take_rows")
def _take_rows(m: Machine, table: Value, ids: Value) -> Value:
    return outside.call_external(m, "jax.numpy.take", [as_array(m, table), ids], {"axis": 0})


@implements("modkit.kernels.dispatching", "dispatch", spread=True)
def _dispatch(m: Machine, op: Value, /, *operands: Value) -> Value:
    shape, dtype = attributes.get(m, op, "out_shape"), attributes.get(m, op, "out_dtype")

    def result(*form: Value) -> Value:
        return outside.call_external(m, "jax.numpy.empty", list(form), {})

    if isinstance(shape, tuple) and isinstance(dtype, tuple):
        return tuple(map(result, shape, dtype))
    return result(shape, dtype)


@core("scan_layers", spread=True)
def _scan_layers(m: Machine, layers: Value, x: Value, /, *args: Value, **kwargs: Value) -> Value:
    def step(x: Value, layer: Value) -> Value:
        return m.call(layer, x, *args, **kwargs)

    return python.folded(m, step, sequences.items_of(m, layers), x)


@core("functional")
def _functional(m: Machine, model: Value) -> Value:
    def apply(
        m: Machine, params: Value, buffers: Value, key: Value, /, *args: Value, **kwargs: Value
    ) -> Value:
        return m.call(model, *args, **kwargs), UNKNOWN

    return Builtin(apply), UNKNOWN, UNKNOWN


@core("evaluating")
def _evaluating(m: Machine, model: Value) -> Value:
    _train(m, _unwrapped(model), Maybe())
    return UNKNOWN


def _unwrapped(value: Value) -> Value:
    wraps = type(value) is Instance and not _WRAPPERS.isdisjoint(value.cls.outside)
    return value.attrs.get("_module", UNKNOWN) if wraps else value


def _all_modules(root: Value) -> list[Instance]:
    return [module for _, module in named_modules(root)] if is_module(root) else []


def _train(m: Machine, self: Value, mode: Value = True) -> Value:
    modules = _all_modules(self)
    if any(type(module.cls.find("train")) is Function for module in modules):
        mode = Maybe()
    for module in modules:
        m.heap.set(module.attrs, "training", mode)
    return self


def _call(m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> Value:
    return calls.call(m, attributes.get(m, self, "forward"), list(args), kwargs)


def _to(m: Machine, self: Value, device: Value = None, dtype: Value = None) -> Value:
    if dtype is None and (device is None or type(device) is str):
        return self
    target = read_dtype(device if dtype is None else dtype).canonical
    target = target if target.kind == "f" else dtypes.ANY_FLOAT

    def cast(value: Value) -> Value:
        if type(value) is Cell and value.array.dtype.kind == "f":
            return Cell(value.array.replace(dtype=target), value.kind)
        if type(value) is Either:
            return Either(tuple(map(cast, value.options)))
        if type(value) is list and any(type(item) is Cell for item in value):
            m.heap.edit(value)
            value[:] = map(cast, value)
        return value

    for module in _all_modules(self):
        for name, value in list(module.attrs.items()):
            m.heap.set(module.attrs, name, cast(value))
    return self


def _listed(walk: Callable[[Instance], Value], named: bool, m: Machine, self: Value) -> Value:
    pairs = list(walk(self)) if is_module(self) else []
    exact = is_module(self) and all(_is_exact(module) for module in _all_modules(self))
    items = [(name if exact else Text(), module) if named else module for name, module in pairs]
    return python.iterator(
        m, items if exact else [Many(sequences.any_item([*items, UNKNOWN]), True)]
    )


def _is_exact(module: Instance) -> bool:
    """Whether it is known which children a module has."""
    pending = list(module.attrs.values())
    for value in pending:
        if value is UNKNOWN or type(value) in RUNS or (type(value) is dict and OPEN in value):
            return False
        if type(value) is Either and any(type(option) is Instance for option in value.options):
            return False
        if type(value) in (tuple, list, dict) and len(pending) < sequences.LONGEST:
            pending += value.values() if type(value) is dict else value
    return True


def _cells(named: bool, kind: str, m: Machine, self: Value, recurse: Value = True) -> Value:
    cell = Cell(unknown_array(), kind)
    return python.iterator(m, [Many((Text(), cell) if named else cell, optional=True)])


def _apply(m: Machine, self: Value, function: Value) -> Value:
    exact = all(map(_is_exact, _all_modules(self)))
    for module in reversed(_all_modules(self)):
        m.branch(exact or Maybe(), partial(m.call, function, module), lambda: None)
    return self


def _downcast(m: Machine, self: Value, kind: Value) -> Value:
    return m.branch(kinds.is_instance(m, self, kind), lambda: self, lambda: None)


def _hook(m: Machine, self: Value, hook: Value) -> Value:
    return calls.escape(m, hook)


def _hold(m: Machine, self: Instance, /, *args: Value, **kwargs: Value) -> None:
    held, given = self.cls.held, _unwrapped(args[0]) if len(args) == 1 and not kwargs else ABSENT
    wraps = held is None or (given is not ABSENT and kinds.is_instance(m, given, held))
    module = m.branch(wraps, lambda: given, lambda: calls.call(m, held, list(args), kwargs))
    m.heap.set(self.attrs, "_module", UNKNOWN if module is ABSENT else module)


def _reset(m: Machine, self: Instance, module: Value = UNKNOWN) -> None:
    m.heap.set(self.attrs, "_module", _unwrapped(module))


def _holder_attribute(m: Machine, self: Instance, name: str) -> Value:
    module = _unwrapped(self)
    found = attributes.find(m, module, name)
    if found is ABSENT:
        raise m.failure(Error(AttributeError), reportable=False)
    if type(found) is not Partial:
        return found

    def forwarded(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        result = calls.call(m, found, list(args), kwargs)
        return self if result is module else result

    return Builtin(forwarded, spread=True)


def _holder_special(
    name: str, m: Machine, self: Instance, /, *args: Value, **kwargs: Value
) -> Value:
    return calls.call(m, attributes.get(m, _unwrapped(self), name), list(args), kwargs)


def _start_training(
    m: Machine,
    self: Instance,
    model: Value,
    optimizer: Value,
    loss_fn: Value,
    *mesh: Value,
    **options: Value,
) -> None:
    m.heap.set(self.attrs, "model", model)
    m.heap.set(self.attrs, "_loss", Partial(loss_fn, _unwrapped(model)))
    if type(loss_fn) is Function:
        arguments = passing.general_arguments(m, loss_fn, [model])
        mark = m.heap.branch()
        try:
            _loss(m, self, *arguments.args, **arguments.kwargs)
        except Failure as failure:
            if failure.reportable:
                raise
        m.heap.rewind(mark)


def _loss(m: Machine, self: Instance, /, *batch: Value, **named: Value) -> Value:
    loss = calls.call(m, attributes.get(m, self, "_loss"), list(batch), named)
    loss = loss[0] if type(loss) is tuple and loss else loss  # The rest are metrics.
    if type(loss) is Array and loss.shape and loss.rank is not None:
        m.fail(f"a Trainer's loss must have shape (), got {show(loss.shape)}")
    return Array((), dtypes.ANY_FLOAT)


def _gradients(m: Machine, self: Instance, /, *batch: Value, **named: Value) -> Value:
    _loss(m, self, *batch, **named)
    return UNKNOWN


def _fit(m: Machine, self: Instance, batches: Value, *args: Value, **options: Value) -> Value:
    _each_batch(m, self, batches)
    return _evaluate(m, self, options.get("validation", ()))


def _evaluate(m: Machine, self: Instance, batches: Value) -> Value:
    mark = m.heap.branch()
    try:
        _train(m, _unwrapped(attributes.get(m, self, "model")), False)
        _each_batch(m, self, batches)
    finally:
        m.heap.rewind(mark)
    return UNKNOWN


def _each_batch(m: Machine, self: Instance, batches: Value) -> None:
    distinct = {repr(item): item for item in sequences.items_of(m, batches)}
    for item in list(distinct.values())[:8]:
        batch = sequences.any_item([item])
        if batch is not UNKNOWN and type(batch) is not Either and not python.is_optional(item):
            _loss(m, self, *(batch if isinstance(batch, tuple | list) else [batch]))


def _opaque(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN


_MODULE: dict[str, Callable[..., Value]] = {
    "__call__": _call,
    "__init__": ignore,
    "train": _train,
    "eval": lambda m, self: _train(m, self, False),
    "to": _to,
    "apply": _apply,
    "as_": _downcast,
    "clone": lambda m, self: trees.copy(m, self),
    "register_forward_hook": _hook,
    **dict.fromkeys(("freeze", "unfreeze"), identity),
    **dict.fromkeys(("state_dict", "load_state_dict", "extra_repr"), _opaque),
    "modules": partial(_listed, named_modules, False),
    "named_modules": partial(_listed, named_modules, True),
    "children": partial(_listed, named_children, False),
    "named_children": partial(_listed, named_children, True),
    "parameters": partial(_cells, False, "Parameter"),
    "named_parameters": partial(_cells, True, "Parameter"),
    "buffers": partial(_cells, False, "Buffer"),
    "named_buffers": partial(_cells, True, "Buffer"),
}
_HOLDER: dict[str, Callable[..., Value]] = {
    "__init__": _hold,
    "__getattr__": _holder_attribute,
    "__setattr__": lambda m, self, name, value: attributes.put(m, _unwrapped(self), name, value),
    "__bool__": lambda m, self: is_module(_unwrapped(self)) or Maybe(),
    "get": lambda m, self: _unwrapped(self),
    "is_empty": _opaque,
    "reset": _reset,
    "clone": lambda m, self: trees.copy(m, self),
    "compiled": lambda m, self, function: Partial(function, _unwrapped(self)),
    **{
        name: partial(_holder_special, name)
        for name in (
            "__call__",
            "__contains__",
            "__getitem__",
            "__iter__",
            "__len__",
            "__setitem__",
        )
    },
}
_ANY_MODULE: dict[str, Callable[..., Value]] = {
    "__init__": _reset,
    "forward": partial(_holder_special, "__call__"),
    "get": lambda m, self, *kind: _unwrapped(self),
}
_TRAINER: dict[str, Callable[..., Value]] = {
    "__init__": _start_training,
    "step": _loss,
    "gradients": _gradients,
    "fit": _fit,
    "evaluate": _evaluate,
    "check": ignore,
}
CLASSES = {
    "Module": _MODULE,
    "ModuleHolder": _HOLDER,
    "AnyModule": _ANY_MODULE,
    "Trainer": _TRAINER,
}


def class_named(m: Machine, name: str) -> Class:
    """One of the core's classes, as a class that the program's own can derive from."""
    made = m.modules.core_classes
    if name not in made:
        scope = Namespace("modkit", Source("modkit", b""), built_in=True).scope
        scope.update({member: method(function) for member, function in CLASSES[name].items()})
        ancestors = [class_named(m, "Module")] if name == "AnyModule" else []
        made[name] = Class(
            name, scope, ancestors, {f"modkit.{cls.name}" for cls in ancestors} | {f"modkit.{name}"}
        )
        scope.update({"training": True} if name == "Module" else {"_unnamed": ("_module",)})
    return made[name]
