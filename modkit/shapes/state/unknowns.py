"""Unknown values that keep their identity, so that one use of them can contradict another.

``cfg.width`` gives the same symbol each time that it is read, and an array from a file takes on
the sizes that its first uses demand.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.libraries import UNSURE
from modkit.shapes.domain.objects import ABSENT, Either, Maybe, Site, Store
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.state.facts import Origin, Role
from modkit.shapes.state.joins import is_vague

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_MAY_BE_ZERO = re.compile(
    r"pad|(^|_)(id|idx|index|axis|layer)$|offset|start|skip|extra|past|prefix|shift|overlap|seed",
    re.IGNORECASE,
)
_DEEPEST = 8


class NamedUnknown(Unknown):
    """An unknown value that a variable, a field or a key refers to.

    ``role`` is that of its symbol: ``setting`` for a key of a config, and otherwise ``field``.
    """

    def __init__(
        self, m: Machine, name: str, role: Role = "field", parent: NamedUnknown | None = None
    ) -> None:
        self.m, self.name, self.role, self.parent = m, name, role, parent
        self.path: str = f"{parent.path}.{name}".lstrip(".") if parent else ""
        """The keys that lead to it from the outermost unknown object."""
        self.site: Site | None = parent.site if parent else None
        """The line that made the outermost object."""
        self.is_config: bool = parent is not None and parent.is_config
        self.read_only: bool = parent is not None and parent.read_only
        """Whether its methods leave their arguments unchanged."""
        self.varies: bool = parent.varies if parent else m.summarising > 0
        """Whether it stands for a different value in each round of a loop."""
        self.size: Dim | None = None
        self.is_product = False
        """Whether ``size`` multiplies two unknowns, of which one may be a fraction."""
        self.array: Array | None = None
        self.length: Dim | None = None
        self.truth, self.is_none = Maybe(), Maybe()
        self._fields: dict[Value, Value] = {}
        self._written = Store()
        self._written.birth = -1

    def as_size(self) -> Dim:
        if self.size is None:
            if self.parent is None or self.varies:
                # Nothing says that this is a size, so it may be zero or negative.
                self.size = dims.symbol(self.name, Origin("varying", varies=True), None)
            else:
                name = self.path if self.path[0] != "[" else self.parent.name + self.path
                self.size = dims.symbol(name, Origin(self.role), _least(name))
        return self.m.facts.resolve(self.size)

    def as_array(self) -> Array:
        if self.array is None:
            axes = self.m.facts.new_axes()
            self.array = Array((axes,), library=UNSURE)
            self.m.findings.calls.sources[axes] = self.site
            self.m.findings.calls.outside.add(self.site)
        array: Array = self.m.facts.resolve(self.array)
        return array

    def field(self, key: Value, default: Value = ABSENT) -> Value:
        """The attribute or item of this name. A config with no value for it takes ``default``."""
        if key in self._written:
            return UNKNOWN if type(self._written[key]) is Either else self._written[key]
        if key not in self._fields:
            name = key if type(key) is str else f"[{key}]"
            child = NamedUnknown(self.m, name, self.role, self)
            if child.path.count(".") > _DEEPEST:
                return UNKNOWN
            child.path = child.path.replace(".[", "[")
            found = self.m.settings.given(child.path)
            found = default if found is ABSENT else found
            self._fields[key] = child if found is ABSENT else _frozen(found)
        return self._fields[key]

    def attribute(self, m: Machine, name: str) -> Value:
        return self.field(name)

    def subscript(self, m: Machine, key: Value) -> Value:
        return self.field(key) if type(key) in (str, int) else UNKNOWN

    def store(self, m: Machine, key: Value, value: Value) -> None:
        if type(key) in (str, int):
            m.heap.set(self._written, key, value)
        elif self.is_config:
            self.forget()

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.store(m, name, value)

    def forget(self) -> None:
        """Forget its fields and length, because code that is not followed may change them."""
        self.length = None
        if not self.is_config:
            self._fields = {}
            for key in list(self._written):
                self.m.heap.set(self._written, key, ABSENT)


def _least(name: str) -> int | None:
    return None if _MAY_BE_ZERO.search(name.rpartition(".")[2]) else 1


def _frozen(value: Value) -> Value:
    if type(value) is list:
        return tuple(map(_frozen, value))
    return value


def new_config(m: Machine, name: str, has_values: bool = False) -> NamedUnknown:
    """A new config with unknown contents. ``has_values`` means that its keys have defaults."""
    config = NamedUnknown(m, name, "field" if has_values else "setting")
    config.is_config = config.read_only = True
    config.varies, config.site = False, m.site()
    return config


def shared_config(m: Machine, source: str, name: str, has_values: bool = False) -> NamedUnknown:
    """A config whose contents are not known, which is the same each time that it is read."""
    config = m.settings.roots.get(source)
    if type(config) is not NamedUnknown:
        config = m.settings.roots[source] = new_config(m, name, has_values)
    return config


def named(m: Machine, name: str, value: Value) -> Value:
    """Prepare a value for a variable: its unknown parts get an identity that facts can use."""
    if value is UNKNOWN:
        unknown = NamedUnknown(m, name)
        unknown.site = m.site()
        return unknown
    return _pinned(m, value, {}) if type(value) in (Array, tuple) else value


def kept(m: Machine, name: str, value: Value) -> Value:
    """Like `named`, for an attribute set outside any loop. A lost integer also gets a symbol."""
    if type(value) is Sym and is_vague(value):
        return dims.symbol(name, Origin("field"), _least(name))
    return named(m, name, value)


def _pinned(m: Machine, value: Value, fresh: dict[Dim | Variadic, Dim | Variadic]) -> Value:
    """Replace lost sizes with new symbols. The parts of a tuple keep their sizes in common."""
    if type(value) is tuple:
        items = [_pinned(m, item, fresh) for item in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else tuple(items)
    if type(value) is not Array:
        return value
    lost = [
        size
        for size in value.shape
        if (not m.facts.is_open(size) if type(size) is Variadic else is_vague(size))
    ]
    for size in lost:
        if size in fresh:
            continue
        if type(size) is Variadic:
            fresh[size] = m.facts.new_axes(size.name, size.most)
        else:
            (fresh[size],) = m.facts.new_sizes("?")
        m.findings.calls.sources[fresh[size]] = m.site()
    return value.replace(fresh.get(size, size) for size in value.shape) if lost else value
