"""How a trace or a summary shows a value."""

import dataclasses
import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import singledispatch
from itertools import groupby, islice
from typing import Any

from modkit.types import DistTensor, SelectedRows, TensorType, Type, type_of

_MOST_ITEMS = 12
_MOST_CHARACTERS = 60


@singledispatch
def text(value: object) -> str:
    """A short text for a value: a tensor's type, and never its numbers.

    ``@text.register`` gives a type of your own its text, as with ``functools.singledispatch``.
    """
    if isinstance(kind := value if isinstance(value, Type) else type_of(value), TensorType):
        return f"{kind}{_placement(value)}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _record(value)
    if type(value).__repr__ is object.__repr__:  # which holds an address
        return type(value).__name__
    shown = attempted(lambda: repr(value)) or type(value).__name__
    return shown if len(shown) <= _MOST_CHARACTERS else f"{shown[: _MOST_CHARACTERS - 3]}..."


def attempted(describe: Callable[[], str]) -> str:
    """A user's own text, or none if it fails, as one that shows a traced array's numbers does."""
    try:
        return describe()
    except Exception:
        return ""


def _placement(tensor: Any) -> str:
    if not DistTensor.classof(tensor):
        return ""
    sharding = tensor.sharding
    piece = list(sharding.shard_shape(tensor.shape))
    return f" (DistTensor, {piece} on each of {sharding.num_devices} devices)"


@text.register
def _selected_rows(value: SelectedRows) -> str:
    return f"{type_of(value)} ({value.rows.shape[0]} rows)"


@text.register(list)
@text.register(tuple)
@reprlib.recursive_repr()
def _sequence(value: Any) -> str:
    if hasattr(value, "_fields"):
        return _named(type(value), zip(value._fields, value, strict=True))
    parts = []
    for shown, run in groupby(map(text, value)):
        count = len(list(run))
        parts += [f"{count} × {shown}"] if count > 2 else [shown] * count
    if isinstance(value, list):
        return f"[{_joined(parts)}]"
    return f"({_joined(parts)}{',' if len(value) == 1 else ''})"


@text.register(Mapping)
@reprlib.recursive_repr()
def _mapping(value: Mapping[Any, Any]) -> str:
    return "{" + _joined(f"{text(key)}: {text(item)}" for key, item in value.items()) + "}"


@reprlib.recursive_repr()
def _record(value: Any) -> str:
    names = (field.name for field in dataclasses.fields(value) if field.repr)
    return _named(type(value), ((name, getattr(value, name, None)) for name in names))


def _named(kind: type, fields: Iterable[tuple[str, object]]) -> str:
    return f"{kind.__name__}({_joined(f'{name}={text(item)}' for name, item in fields)})"


def _joined(parts: Iterable[str]) -> str:
    first = list(islice(parts, _MOST_ITEMS + 1))
    return ", ".join([*first[:_MOST_ITEMS], "..."] if len(first) > _MOST_ITEMS else first)


def arguments_text(args: Iterable[object], kwargs: Mapping[str, object]) -> str:
    """A call's arguments, as they stand between its brackets."""
    return ", ".join([*map(text, args), *(f"{name}={text(v)}" for name, v in kwargs.items())])


def printable(line: str) -> str:
    """The text with each control character spelt out, so that it cannot move a cursor."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
