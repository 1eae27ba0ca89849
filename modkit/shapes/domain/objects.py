"""The interpreted program's own objects, and the values that stand for several possibilities."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias, TypeGuard

from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dialect import ModuleLibrary
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.libraries import ArrayLibrary
from modkit.shapes.domain.sources import Definition, Source
from modkit.shapes.domain.values import Custom, Scalar, Unknown, Value


class Marker:
    """A sentinel of the checker's own, such as ``ABSENT``."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


ABSENT: Final = Marker("absent")
"""The value of a variable or an attribute that is not set."""
OPEN: Final = "<unknown keys>"
"""The key under which a dict or an instance keeps what was stored under unknown keys."""

CONSTANTS: Final = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
SIZES: Final = frozenset({int, bool, Sym})
PLAIN_NUMBERS: Final = frozenset({int, float})
"""Types that are surely numbers. A `Sym` may be only a guess at an unannotated parameter."""

Fact: TypeAlias = tuple[Value, Value, bool]
"""Two values, and whether they are equal."""


class Maybe(Scalar):
    """A boolean that cannot be decided, with the facts that hold if it is true and if false."""

    __slots__ = ("if_false", "if_true")

    def __init__(self, if_true: tuple[Fact, ...] = (), if_false: tuple[Fact, ...] = ()) -> None:
        super().__init__(bool)
        self.if_true, self.if_false = if_true, if_false


Truth: TypeAlias = bool | Maybe


class Text(Scalar):
    """A string with unknown parts, which can still be shown in a message."""

    __slots__ = ("text",)

    def __init__(self, text: str = "?") -> None:
        super().__init__(str)
        self.text = text


class Many:
    """A run: any number of items of a list or a tuple, each described by ``element``.

    ``optional`` means that the items come from a branch that may not have been taken. ``count`` is
    their number. If it is None, it becomes a symbol when the length is first needed.
    """

    __slots__ = ("count", "element", "optional")

    def __init__(self, element: Value, optional: bool = False, count: Dim | None = None) -> None:
        self.element, self.optional, self.count = element, optional, count


RUNS: Final = frozenset({Many, Variadic})


class Either:
    """One of a few values that have no common description, such as a layer and None."""

    __slots__ = ("options",)

    def __init__(self, options: tuple[Value, ...]) -> None:
        self.options = options


class OptionalEntries(Unknown):
    """Under ``OPEN``: the entries that a dict has on some paths only. It has no others."""

    def __init__(self, entries: dict[Value, Value]) -> None:
        self.entries = entries


def may_hide(entries: dict[Any, Value], key: Value) -> bool:
    """Whether a key may be among those of a dict that are not known to be there."""
    rest = entries.get(OPEN, ABSENT)
    return key in rest.entries if type(rest) is OptionalEntries else rest is not ABSENT


class Members(list[Value]):
    """A set. Its order means nothing."""


class Row(tuple[Value, ...]):
    """An instance of a named tuple."""

    cls: Class


def row(cls: Class, items: list[Value]) -> Row:
    """An instance of the named tuple ``cls``."""
    result = Row(items)
    result.cls = cls
    return result


Watch: TypeAlias = Callable[[int], bool]
"""Given how many items an iterator has given, whether what the rest came from has changed."""


class Iterator:
    """An iterator, with the items that it has yet to give.

    ``failure`` is raised if it is read to its end, or with ``before_first``, on the first read.
    The items are worked out when it is made, and hold only while none of its ``watches`` is true.
    """

    __slots__ = ("before_first", "failure", "items", "watches")

    def __init__(
        self, items: list[Value], failure: Exception | None = None, before_first: bool = False
    ) -> None:
        self.items, self.failure, self.before_first = items, failure, before_first
        self.watches: tuple[Watch, ...] = ()


class Store(dict[Any, Value]):
    """A dict of variables or attributes, whose writes the heap can undo.

    ``birth`` is the heap's clock when the store was made, or -1 if its writes are always logged.
    """

    __slots__ = ("birth",)
    birth: int


class Scope(Store):
    """The variables of a module, a class body, a call or a comprehension."""

    __slots__ = ("module", "outer", "owner", "parent")

    def __init__(self, module: Namespace, parent: Scope | None) -> None:
        self.module, self.parent = module, parent
        self.owner: Class | None = None
        """The class whose body this is."""
        self.outer: dict[str, Scope] | None = None
        """Where the names that are declared ``global`` or ``nonlocal`` live."""


class Namespace:
    """A module whose source is read. Its globals are computed when they are first needed."""

    def __init__(self, name: str, source: Source, is_library: bool) -> None:
        self.name, self.source, self.is_library = name, source, is_library
        self.scope = Scope(self, None)
        self.scope.birth = -1
        self.loading: set[str] = set()
        self.executed: set[ast.stmt] = set()
        self.arrays: ArrayLibrary | None = None
        """The cached result of ``likely_arrays``."""


class Function:
    """A function with its defining scope. ``owner`` is the class whose body defined it."""

    __slots__ = ("defaults", "module", "name", "node", "owner", "scope")

    def __init__(
        self, node: Definition, scope: Scope, defaults: dict[str, Value], owner: Class | None = None
    ) -> None:
        self.node, self.scope, self.defaults, self.module = node, scope, defaults, scope.module
        self.name = "lambda" if isinstance(node, ast.Lambda) else node.name
        self.owner = owner


class Partial:
    """A function with its first arguments fixed: a bound method, or ``functools.partial``."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(self, function: Value, /, *args: Value, **kwargs: Value) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs


class Coroutine(Partial):
    """A call of an ``async def``, which runs when it is awaited."""

    __slots__ = ()


class Descriptor:
    """A function under ``property``, ``staticmethod`` or ``classmethod``, named by ``kind``."""

    __slots__ = ("function", "kind", "setter")

    def __init__(self, kind: str, function: Value, setter: Value = None) -> None:
        self.kind, self.function, self.setter = kind, function, setter


class Field:
    """A field of a dataclass or a named tuple."""

    def __init__(self, default: Value = ABSENT, factory: Value = ABSENT) -> None:
        self.default, self.factory = default, factory
        self.in_init, self.keyword_only = True, False
        self.is_static = False
        """Whether it belongs to a pytree's structure, and not to its children."""
        self.annotation: tuple[ast.expr, Scope] | None = None


class Class:
    """A class whose definition was read.

    ``outside`` names its ancestors that were not. An ``opaque`` class has an ancestor or a hook
    that could change anything, so nothing is known of its instances.
    """

    def __init__(self, name: str, scope: Scope, ancestors: list[Class], outside: set[str]) -> None:
        self.name, self.scope, self.outside = name, scope, outside
        self.mro = [self, *ancestors]
        self.node: ast.ClassDef | None = None
        self.fields: dict[str, Field] | None = None
        self.pytree: tuple[Value, Value] | None = None
        """The flatten and unflatten functions that JAX has for it. A subclass has its own."""
        self.frozen: bool = any(cls.frozen for cls in ancestors)
        self.opaque: bool = any(cls.opaque for cls in ancestors)
        self.held: Value = next((cls.held for cls in ancestors if cls.held), None)
        """The class of module that a holder class holds."""
        self.protocol: ModuleLibrary | None = next(
            (cls.protocol for cls in ancestors if cls.protocol), None
        )

    @property
    def is_module(self) -> bool:
        """Whether its instances are some library's layers."""
        return self.protocol is not None and not self.protocol.is_wrapper

    @property
    def is_holder(self) -> bool:
        """Whether each instance stands in for a layer that it wraps."""
        return self.protocol is not None and self.protocol.is_wrapper

    def find(self, name: str, after: Class | None = None) -> Value:
        """A class attribute, from the first class in the order that has it."""
        for cls in self.mro[self.mro.index(after) + 1 :] if after else self.mro:
            if name in cls.scope:
                return cls.scope[name]
        return ABSENT


class Site(NamedTuple):
    """An expression or a statement in a user's file."""

    path: str
    node: ast.expr | ast.stmt


class Instance:
    """An object whose construction was seen."""

    __slots__ = ("arguments", "attrs", "cls", "origin")

    def __init__(self, cls: Class, attrs: Store, origin: Site | None = None) -> None:
        self.cls, self.attrs, self.origin = cls, attrs, origin
        self.arguments: dict[Class, dict[str, Dim]] = {}
        """What each class's constructor was given, which annotations may name."""


class Super:
    """The result of ``super()`` in a method of ``cls``."""

    def __init__(self, cls: Class, receiver: Value) -> None:
        self.cls, self.receiver = cls, receiver


class Box(Custom):
    """A parameter or a buffer. Writes keep its shape and dtype, so it never changes.

    Each module library has a subclass. ``kind`` names its class there, or is empty if unknown.
    """

    acts_as_array = False
    """Whether operators and array functions accept it in place of its array."""

    def __init__(self, array: Array, kind: str) -> None:
        self.array, self.kind = array, kind

    def is_a(self, name: str) -> Truth:
        """Whether it is an instance of its library's class of this name."""
        return name == self.kind if self.kind else Maybe()

    def holding(self, array: Array) -> Box:
        """A copy of this parameter or buffer that holds another array."""
        return type(self)(array, self.kind)


class Error:
    """An exception of the program. ``kind`` is its nearest base class in Python or modkit."""

    def __init__(self, kind: type[BaseException] | None, message: str = "", op: str = "") -> None:
        self.kind, self.message, self.op = kind, message, op


class Generic:
    """A type with arguments, such as ``Float[Array, "n"]``. A union's origin is None."""

    __slots__ = ("args", "origin")

    def __init__(self, origin: Value, args: tuple[Value, ...]) -> None:
        self.origin, self.args = origin, args


def is_sequence(value: Value) -> TypeGuard[Sequence[Value]]:
    """Whether this is a plain tuple or list, and not a named tuple or a set."""
    return type(value) is tuple or type(value) is list


def same_kind(model: Value, items: Iterable[Value]) -> Sequence[Value]:
    """A list of these items if ``model`` is one, and otherwise a tuple."""
    return list(items) if isinstance(model, list) else tuple(items)


def has_run(items: Sequence[Value]) -> bool:
    """Whether a sequence has a run, and so an unknown length."""
    return not RUNS.isdisjoint(map(type, items))


def run_positions(items: Sequence[Value]) -> list[int]:
    """The positions of a sequence's runs."""
    return [position for position, item in enumerate(items) if type(item) in RUNS]


def is_exact_index(items: Sequence[Value], index: int) -> bool:
    """Whether an index picks a known item: no run lies between it and the end it counts from."""
    return not has_run(items[: index + 1] if index >= 0 else items[index:])


def is_module(value: Value) -> TypeGuard[Instance]:
    """Whether this is a layer or a model of some library."""
    return type(value) is Instance and value.cls.is_module


def is_entry(function: Function, receiver: Value) -> bool:
    """Whether this is the method that runs when the layer ``receiver`` is called."""
    protocol = receiver.cls.protocol if is_module(receiver) else None
    return protocol is not None and function.name == protocol.entry


def unboxed(value: Value) -> Value:
    """The array in a box that acts as one. Any other value is returned as it is."""
    return value.array if isinstance(value, Box) and value.acts_as_array else value
