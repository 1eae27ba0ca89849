"""Reading and writing attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes import rules
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    Class,
    Descriptor,
    Either,
    Error,
    Function,
    Generic,
    Instance,
    Namespace,
    Partial,
    Row,
    Super,
    Text,
)
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Unknown, Value
from modkit.shapes.eval import (
    classes,
    container_methods,
    external,
    imports,
    sequences,
    unknown_values,
)
from modkit.shapes.eval.native import Builtin
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.joins import join_all, options_of
from modkit.shapes.state.modules import likely_arrays
from modkit.shapes.state.unknowns import NamedUnknown

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_MOST_VIEWS = 8


def get(m: Machine, value: Value, name: str) -> Value:
    """``value.name``. An attribute that seems to be missing is unknown, and is left to mypy."""
    found = find(m, value, name)
    if found is ABSENT:
        if isinstance(value, tuple | list) and _is_for_arrays(m, name):
            kind = "tuple" if isinstance(value, tuple) else "list"
            m.fail(f"needs an array for .{name}, got a {kind} of {len(value)}")
        if m.frame.catching:
            raise m.failure(Error(AttributeError), reportable=False)
        return UNKNOWN
    if type(found) is Either and any(option is ABSENT for option in found.options):
        return join_all(option for option in found.options if option is not ABSENT)
    return found


def _is_for_arrays(m: Machine, name: str) -> bool:
    any_array = Array((1, 1), library=likely_arrays(m.frame.scope.module))
    # A shape is a tuple to the checker, and PyTorch's has numel. An annotated list is one too.
    return (
        name not in ("numel", "copy", "sort") and rules.attribute(m, any_array, name) is not UNKNOWN
    )


def find(m: Machine, value: Value, name: str) -> Value:
    """``value.name``, with ``ABSENT`` on each path where that would raise AttributeError."""
    match value:
        case Instance():
            found = _of_instance(m, value, name)
            return found if m.frame.is_library else exposed(m, value, found)
        case Array():
            if name == "ndim":
                return sequences.length(m, value.shape)
            return external.run(m, rules.attribute, value, name)
        case External():
            return external.attribute(m, value, name)
        case Namespace():
            found = imports.member(m, value, name)
            return UNKNOWN if found is ABSENT else found
        case Unknown():
            return unknown_values.attribute(m, value, name)
        case Custom():
            return value.attribute(m, name)
        case Row():
            return _of_row(m, value, name)
        case tuple() | list() | dict() | str() | Text() | slice() | range():
            return container_methods.attribute(value, name)
        case Class():
            return _of_class(m, value, name)
        case Super():
            return _of_super(m, value, name)
        case Either():
            return m.each_option(value, lambda option: find(m, option, name))
        case Generic():
            return find(m, value.origin, name)
        case Descriptor() if name == "setter":
            return Builtin(lambda m, f: Descriptor(value.kind, value.function, f))
        case Function() if name == "__name__":
            return value.name
    return external.run(m, rules.attribute, value, name)


def exposed(m: Machine, layer: Instance, value: Value) -> Value:
    """Convert a value from a layer's library source to what the layer's users see."""
    protocol = layer.cls.protocol
    return protocol.expose(m, value) if protocol and protocol.expose else value


def special(m: Machine, value: Value, name: str) -> Value:
    """A special method, which Python looks up on the class, or ``ABSENT``."""
    if type(value) is not Instance:
        return ABSENT
    return _bound(m, value.cls.find(name), value, value.cls)


def _of_instance(m: Machine, instance: Instance, name: str) -> Value:
    if m.attribute_reads is not None and not m.frame.is_library:
        m.attribute_reads.append((instance.attrs, name))
    own = instance.attrs.get(name, ABSENT)
    if own is not ABSENT and not (type(own) is Either and ABSENT in own.options):
        return own
    inherited = _inherited(m, instance, name)
    if own is ABSENT or inherited is ABSENT:
        return inherited if own is ABSENT else own
    return join_all(inherited if option is ABSENT else option for option in options_of(own))


def _inherited(m: Machine, instance: Instance, name: str) -> Value:
    found = instance.cls.find(name)
    if OPEN in instance.attrs and type(found) not in (Function, Descriptor):
        return UNKNOWN
    if found is not ABSENT:
        return _bound(m, found, instance, instance.cls)
    if name == "__class__":
        return instance.cls
    if name == "__dict__":
        return variables_of(m, instance)
    if name in ("__getattr__", "__setattr__", "__delattr__"):
        return Partial(External(f"builtins.{name.strip('_')}"), instance)
    fallback = special(m, instance, "__getattr__")
    try:
        return ABSENT if fallback is ABSENT else m.call(fallback, name)
    except Failure as failure:
        if failure.error.kind not in (AttributeError, KeyError):
            raise
        return ABSENT


def variables_of(m: Machine, value: Value) -> Value:
    """``vars(value)``: a copy of a plain object's attributes, which is kept in step with it."""
    if type(value) is NamedUnknown:
        return value
    if type(value) is not Instance or value.cls.protocol is not None:
        return escape(m, value)
    entries = m.heap.new(dict(value.attrs))
    m.views[id(entries)] = (entries, value)
    m.views_of[value] = [*m.views_of.get(value, ()), entries][-_MOST_VIEWS:]
    return entries


def _bound(m: Machine, found: Value, receiver: Value, cls: Class) -> Value:
    """Bind a class attribute to ``receiver``, which is None for an access on the class."""
    kind = found.kind if type(found) is Descriptor else "method" if type(found) is Function else ""
    function = found.function if type(found) is Descriptor else found
    if kind == "classmethod":
        return Partial(function, cls)
    if not kind or kind == "staticmethod":
        return function
    if receiver is None:
        return function if kind == "method" else found
    return Partial(function, receiver) if kind == "method" else m.call(function, receiver)


def _of_class(m: Machine, cls: Class, name: str) -> Value:
    if name in ("__name__", "__qualname__"):
        return cls.name
    if name == "__dataclass_fields__" and (fields := classes.fields_of(cls)):
        return dict.fromkeys(fields, UNKNOWN)
    found = ABSENT if cls.opaque else cls.find(name)
    return UNKNOWN if found is ABSENT else _bound(m, found, None, cls)


def _of_super(m: Machine, proxy: Super, name: str) -> Value:
    receiver = proxy.receiver
    cls = receiver if type(receiver) is Class else getattr(receiver, "cls", None)
    if cls is None or proxy.cls not in cls.mro:
        return UNKNOWN
    found = cls.find(name, after=proxy.cls)
    if found is ABSENT:
        return Partial(external.attribute(m, External("builtins.object"), name), receiver)
    return _bound(m, found, None if receiver is cls else receiver, cls)


def _of_row(m: Machine, value: Row, name: str) -> Value:
    names = list(classes.fields_of(value.cls) or ())
    if name in names:
        return value[names.index(name)]
    if (found := value.cls.find(name)) is not ABSENT:
        return _bound(m, found, value, value.cls)
    entries = dict(zip(names, value, strict=False))
    match name:
        case "_fields":
            return tuple(names)
        case "_replace":
            return Partial(value.cls, **entries)
        case "_asdict":
            return Partial(External("builtins.dict"), **entries)
    return container_methods.attribute(value, name)


def put(m: Machine, owner: Value, name: Value, value: Value) -> None:
    """``setattr(owner, name, value)``, or with ``ABSENT``, ``delattr``."""
    if type(owner) is Either:
        m.each_option(owner, lambda option: put(m, option, name, value))
    elif value is ABSENT and (hook := special(m, owner, "__delattr__")) is not ABSENT:
        m.call(hook, name)
    elif value is not ABSENT and (hook := special(m, owner, "__setattr__")) is not ABSENT:
        m.call(hook, name, value)
    else:
        put_directly(m, owner, name, value)


def put_directly(m: Machine, owner: Value, name: Value, value: Value) -> None:
    """``object.__setattr__``."""
    if type(name) is not str:
        if type(owner) is Instance and m.frame.is_library:
            m.heap.set(owner.attrs, OPEN, UNKNOWN)  # modkit's layers only add names this way.
        else:
            forget(m, owner, value)
    elif type(owner) is Instance:
        found = owner.cls.find(name)
        if type(found) is Descriptor and found.setter is not None:
            m.call(found.setter, owner, value)
        else:
            m.heap.set(owner.attrs, name, value)
            for view in m.views_of.get(owner, ()):
                m.heap.edit(view)
                view[name] = value
                if value is ABSENT:
                    del view[name]
    elif isinstance(owner, Class | Namespace):
        m.heap.set(owner.scope, name, value)
    elif isinstance(owner, Custom):
        owner.set_attribute(m, name, value)
        if owner is UNKNOWN:
            forget(m, value)
    else:
        forget(m, value)
