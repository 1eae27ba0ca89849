"""Modules that hold other modules, in order or by name."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, SupportsIndex, TypeAlias, cast, overload

from typing_extensions import TypeVar

from modkit.core.holder import ModuleHolder
from modkit.core.module.base import Module
from modkit.core.module.error_hints import lacking, not_a_module
from modkit.core.state.cells import Parameter
from modkit.errors import ArgumentError, ArgumentTypeError, IndexRangeError
from modkit.nn.arguments import check_int

Layer: TypeAlias = Module | ModuleHolder[Module]

M = TypeVar("M", bound=Layer | Parameter | None, default=Any)
In = TypeVar("In", contravariant=True, default=Any)
Out = TypeVar("Out", covariant=True, default=Any)


def check_layer(layer: object, *, op: str) -> None:
    """Refuse anything but a module or a holder."""
    if isinstance(layer, (Module, ModuleHolder)):
        return
    hint = ": unpack it with *" if isinstance(layer, (list, tuple)) else ""
    raise ArgumentTypeError(f"takes modules, got {not_a_module(layer)}{hint}", op=op)


class _Container(Module, Generic[M]):
    """Named layers, each of which is also an attribute. Every edit makes a new ``_layers``."""

    _unnamed = ("_layers",)
    _layers: dict[str, M] = {}  # noqa: RUF012 - replaced, never changed
    _takes_none: ClassVar[bool] = False

    def add_module(self, name: str, module: M) -> None:
        """Put ``module`` under ``name``: at the end, or in the place of the layer of that name."""
        op = type(self).__name__
        module = self._checked(module)
        if not isinstance(name, str):
            raise ArgumentTypeError(f"needs strings for names, got {name!r}", op=op)
        if name == "" or "." in name:
            raise ArgumentError(f"needs names that are not empty and have no '.': {name!r}", op=op)
        if name not in self._layers and hasattr(self, name):
            raise ArgumentError(f"already has an attribute {name!r}", op=op)
        self._layers = {**self._layers, name: module}

    def __len__(self) -> int:
        return len(self._layers)

    def __getattr__(self, name: str) -> Any:
        if name in self._layers:
            return self._layers[name]
        cure = lacking(self, name)
        raise AttributeError(f"{type(self).__name__} has no attribute or layer {name!r}{cure}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Module, ModuleHolder)) or name in self._layers:
            self.add_module(name, cast(M, value))
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._layers:
            self._layers = {key: layer for key, layer in self._layers.items() if key != name}
        else:
            super().__delattr__(name)

    def _checked(self, layer: M) -> M:
        if layer is not None or not self._takes_none:
            check_layer(layer, op=type(self).__name__)
        return layer


class Ordered(_Container[M]):
    """The list methods. A layer that was given no name is named by its position."""

    def append(self, module: M) -> Self:
        """Add a layer at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[M]) -> Self:
        """Add layers at the end."""
        self._renumber([*self._layers.items(), *[("0", module) for module in modules]])
        return self

    def insert(self, index: int, module: M) -> Self:
        """Add a layer before position ``index``."""
        items = list(self._layers.items())
        self._renumber([*items[:index], ("0", module), *items[index:]])
        return self

    def pop(self, index: int = -1) -> M:
        """Remove the layer at ``index``, and return it."""
        layer = self._layers[self._name_at(index)]
        del self[index]
        return layer

    def __iter__(self) -> Iterator[M]:
        return iter(self._layers.values())

    def __reversed__(self) -> Iterator[M]:
        return reversed(self._layers.values())

    def __setitem__(self, index: SupportsIndex, module: M) -> None:
        self.add_module(self._name_at(index), module)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        gone = list(self._layers)[index] if isinstance(index, slice) else [self._name_at(index)]
        self._renumber([(name, layer) for name, layer in self._layers.items() if name not in gone])

    def __iadd__(self, modules: Iterable[M]) -> Self:
        return self.extend(modules)

    def _name_at(self, index: SupportsIndex) -> str:
        if isinstance(index, (str, slice)):
            hint = ": a named layer is an attribute" if isinstance(index, str) else ""
            raise ArgumentTypeError(
                f"takes a position here, got {index!r}{hint}", op=type(self).__name__
            )
        names, position = list(self._layers), operator.index(index)
        if not -len(names) <= position < len(names):
            raise IndexRangeError(
                f"has {len(names)} layers, and none at {position}", op=type(self).__name__
            )
        return names[position]

    def _renumber(self, items: list[tuple[str, M]]) -> None:
        self._layers = {
            str(position) if name.isdigit() else name: self._checked(layer)
            for position, (name, layer) in enumerate(items)
        }


class ModuleList(Ordered[M]):
    """A list of modules, named ``0``, ``1``, ... in the state dict. It has no ``forward``.

    ``None`` keeps the place of a layer that is left out.
    """

    _takes_none = True

    @overload
    def __init__(self, modules: Iterable[M] | None = None) -> None: ...
    # Holders beside modules have no common class for M to be.
    @overload
    def __init__(self: "ModuleList[Any]", modules: Iterable[Layer | None]) -> None: ...
    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        if modules is not None:
            self.extend(modules)

    @overload
    def __getitem__(self, index: SupportsIndex) -> M: ...
    @overload
    def __getitem__(self, index: slice) -> "ModuleList[M]": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "M | ModuleList[M]":
        if isinstance(index, slice):
            return ModuleList(list(self._layers.values())[index])
        return self._layers[self._name_at(index)]

    def __add__(self, modules: Iterable[M]) -> "ModuleList[M]":
        return ModuleList([*self._layers.values(), *modules])


class Sequential(Ordered[Any], Generic[In, Out]):
    """Runs layers in order, each on the result of the one before.

    It takes the layers, or one dict of them by name. A slice shares its layers, and keeps their
    names. A module that is assigned as an attribute joins the end of the chain.
    """

    @overload
    def __init__(self, *layers: Layer) -> None: ...
    @overload
    def __init__(self, named: Mapping[str, Layer], /) -> None: ...
    def __init__(self, *layers: Any) -> None:
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self.add_module(name, layer)
        else:
            self.extend(layers)

    def forward(self, x: In) -> Out:
        result: Any = x
        for layer in self._layers.values():
            result = layer(result)
        return cast(Out, result)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._layers.items())[index]))
        return self._layers[self._name_at(index)]

    def __add__(self, layers: Iterable[Layer]) -> "Sequential":
        return Sequential(*self._layers.values(), *layers)

    def __mul__(self, times: int) -> "Sequential":
        """The same layers, with the same weights, run ``times`` times over."""
        check_int("the number of repeats", times, op="Sequential")
        return Sequential(*list(self._layers.values()) * times)

    def __rmul__(self, times: int) -> "Sequential":
        return self * times

    def _stages(self) -> list[Layer]:
        return list(self._layers.values())


class Keyed(_Container[M]):
    """The dict methods."""

    def update(self, modules: "Mapping[str, M] | Keyed[M] | Iterable[tuple[str, M]]") -> None:
        """Add or replace the given items."""
        for name, module in dict(modules).items():
            self.add_module(name, module)

    def pop(self, name: str) -> M:
        """Remove the item called ``name``, and return it."""
        layer = self._layers[name]
        delattr(self, name)
        return layer

    def clear(self) -> None:
        """Remove every item."""
        self._layers = {}

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._layers.keys()

    def values(self) -> ValuesView[M]:
        """The items, without their names."""
        return self._layers.values()

    def items(self) -> ItemsView[str, M]:
        """Each name with its item."""
        return self._layers.items()

    def __getitem__(self, name: str) -> M:
        return self._layers[name]

    def __setitem__(self, name: str, module: M) -> None:
        self.add_module(name, module)

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __contains__(self, name: object) -> bool:
        return name in self._layers


class ModuleDict(Keyed[M]):
    """Modules by name, in the order of insertion. ``d["fc"]`` is also ``d.fc``."""

    _takes_none = True

    @overload
    def __init__(
        self, modules: Mapping[str, M] | Iterable[tuple[str, M]] | None = None
    ) -> None: ...
    @overload
    def __init__(self: "ModuleDict[Any]", modules: Mapping[str, Layer | None]) -> None: ...
    def __init__(self, modules: Any = None) -> None:
        if modules is not None:
            self.update(modules)
