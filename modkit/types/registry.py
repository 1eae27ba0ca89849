"""Kinds: tags that say what sort of tensor, device or storage an object is."""

import threading
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeGuard, TypeVar

from typing_extensions import TypeIs

from modkit.errors import ArgumentError, ArgumentTypeError

T = TypeVar("T")
K = TypeVar("K", bound="type[Kind]")


@dataclass(frozen=True, eq=False)
class TypeInfo:
    """A registered kind. There is one instance for each."""

    name: str
    id: int
    """Its place in its base's registry, where 0 is unknown. Only the name is the same in every
    process, so a pickle stores that."""
    kind: "type[Kind] | None" = None

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "UNKNOWN" if self.kind is None else (kind_named, (self.kind._base, self.name))


UNKNOWN = TypeInfo("Unknown", 0)

_registries: "dict[type[Kind], list[TypeInfo]]" = {}
_registering = threading.Lock()


class Kind:
    """A class whose instances are of one kind. ``class B(Kind, base=True)`` starts a registry.

    A subclass keeps its parent's kind, unless it is given to `register_kind`.
    """

    _base: "ClassVar[type[Kind]]"
    _info: ClassVar[TypeInfo] = UNKNOWN

    def __init_subclass__(cls, base: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if base:
            cls._base, cls._info = cls, UNKNOWN
            _registries[cls] = [UNKNOWN]

    @classmethod
    def classof(cls, value: object, /) -> TypeIs[Self]:
        """Whether ``value`` is of this kind, or of one derived from it. It narrows under mypy."""
        is_base = cls in _registries
        return _info_in(cls, value) is not UNKNOWN if is_base else isinstance(value, cls)

    @classmethod
    def matches(cls, value: object, /) -> bool:
        """Whether ``value`` may be of this kind. Of several that match, the latest has it."""
        return isinstance(value, cls)


class Tag(Kind, Generic[T]):
    """A kind for objects of type ``T`` that a library already has. It defines ``matches``."""

    @classmethod
    def classof(cls, value: object, /) -> TypeGuard[T]:  # type: ignore[override]
        """Whether ``value`` is of this kind, or of one derived from it. It narrows under mypy."""
        kind = _info_in(cls._base, value).kind
        return kind is not None and issubclass(kind, cls._info.kind or cls)


def register_kind(kind: K) -> K:
    """Gives a class a kind of its own, under the class's name. Use it as a decorator."""
    if not (isinstance(kind, type) and issubclass(kind, Kind) and hasattr(kind, "_base")):
        bases = ", ".join(base.__name__ for base in _registries)
        raise ArgumentTypeError(f"a kind is a subclass of a base ({bases}), got {kind!r}")
    with _registering:
        registry = _registries[kind._base]
        if any(info.name == kind.__name__ for info in registry):
            raise ArgumentError(f"{kind._base.__name__} already has a kind named {kind.__name__!r}")
        kind._info = TypeInfo(kind.__name__, len(registry), kind)
        registry.append(kind._info)
    return kind


def kinds(base: type[Kind]) -> tuple[TypeInfo, ...]:
    """The kinds of a base, in the order of their ids."""
    if base not in _registries:
        bases = ", ".join(each.__name__ for each in _registries)
        raise ArgumentTypeError(f"expected a base of kinds ({bases}), got {base!r}")
    return tuple(_registries[base])


def kind_named(base: type[Kind], name: str) -> TypeInfo:
    """The kind that a stored name stands for."""
    known = {info.name: info for info in kinds(base)}
    if name not in known:
        raise ArgumentError(f"{base.__name__} has no kind {name!r}; it has {', '.join(known)}")
    return known[name]


def type_info(value: object, /) -> TypeInfo:
    """The kind of an object, or of a kind's own class. Anything else is unknown, with id 0."""
    if isinstance(value, Kind) or (isinstance(value, type) and issubclass(value, Kind)):
        return value._info
    found = (_info_in(base, value) for base in list(_registries))
    return next((info for info in found if info is not UNKNOWN), UNKNOWN)


def _info_in(base: type[Kind], value: object) -> TypeInfo:
    if isinstance(value, base):
        return value._info
    latest_first = reversed(_registries[base])
    return next((info for info in latest_first if info.kind and info.kind.matches(value)), UNKNOWN)
