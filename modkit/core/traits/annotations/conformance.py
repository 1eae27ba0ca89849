"""Whether a value is of the type that an annotation declares."""

from collections import abc
from typing import Any, Literal, TypeVar, Union

import jax
import numpy as np
from typing_extensions import is_protocol, is_typeddict

from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.hints import Hint
from modkit.core.traits.annotations.subtyping import (
    PROMOTIONS,
    fields,
    has_methods,
    is_standard,
    is_subtype,
    widest,
)

# A compiled call turns NumPy's arrays into JAX's, so the eager call takes them as well.
_ALSO_ACCEPTED: dict[Hint, tuple[type, ...]] = {**PROMOTIONS, jax.Array: (np.ndarray, np.generic)}


def conforms(value: object, hint: Hint) -> bool:
    """Whether ``value`` is a ``hint``, item by item. What cannot be told is accepted."""
    kind, args = hints.split(hint)
    if kind is Union:
        return any(conforms(value, option) for option in args)
    if kind is Literal:
        return any(type(value) is type(option) and value == option for option in args)
    if isinstance(kind, TypeVar) or widest(kind) is not kind:
        return conforms(value, widest(kind))
    if kind is Any or not isinstance(kind, type):
        return True
    if is_typeddict(kind):
        return isinstance(value, dict) and _has_entries(value, kind)
    if is_protocol(kind):
        return has_methods(type(value), kind)
    if isinstance(value, _ALSO_ACCEPTED.get(kind, ())):
        return True
    return isinstance(value, kind) and (not args or _items_conform(value, kind, args))


def _items_conform(value: Any, kind: type, args: tuple[Hint, ...]) -> bool:
    if kind is type:
        return is_subtype(value, widest(args[0]))
    if kind is tuple and ... not in args:
        if any(hints.unpacked(arg) is not None for arg in args):
            return True
        return len(value) == len(args) and all(map(conforms, value, args))
    if not is_standard(kind):
        return True
    if issubclass(kind, abc.Mapping) and len(args) == 2:
        return all(conforms(k, args[0]) and conforms(v, args[1]) for k, v in value.items())
    # Looking into an iterator would use it up, and into an array would compute.
    if issubclass(kind, abc.Iterable) and isinstance(value, abc.Sequence | abc.Set):
        return all(conforms(item, args[0]) for item in value)
    return True


def _has_entries(value: dict[Any, Any], kind: Any) -> bool:
    declared = fields(kind)
    return kind.__required_keys__ <= value.keys() and all(
        conforms(item, declared.get(key, Any)) for key, item in value.items()
    )
