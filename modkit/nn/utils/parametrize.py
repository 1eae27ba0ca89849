"""Computes a layer's weight from other parameters, as ``torch.nn.utils.parametrize`` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from jax import Array

from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.state.abstract import extending
from modkit.core.state.cells import Buffer, Cell, Parameter, as_array
from modkit.core.state.computed import Computed
from modkit.core.state.ownership import SCOPE, is_eager, level
from modkit.errors import ArgumentError, ShapeError, StateError
from modkit.nn.containers import ModuleDict, ModuleList, check_layer
from modkit.types import type_of

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

Model = TypeVar("Model", bound=Module | ModuleHolder[Module])

_CACHE: ContextVar[list[tuple[object, Array]] | None] = ContextVar("cache", default=None)


class ParametrizationList(ModuleList[Any]):
    """The parametrizations of one weight, which apply in order, and what they start from.

    That is ``original``, or ``original0``, ``original1``, ... if the first one takes several.
    """

    def __init__(self, first: Module, weight: Cell) -> None:
        self.append(first)
        self._shape = weight.shape
        start = _inverse(first, weight.value, required=False)
        if not isinstance(start, Sequence):
            self._names: tuple[str, ...] = ("original",)
            self.original = weight if start.shape == weight.shape else _cell_like(weight, start)
            self.original.value = start
            return
        self._names = tuple(f"original{index}" for index in range(len(start)))
        for name, array in zip(self._names, start, strict=True):
            setattr(self, name, _cell_like(weight, array))

    def forward(self) -> Array:
        values = [cell.value for cell in self._originals()]
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]

    def right_inverse(self, value: Array) -> None:
        """Set the originals so that the weight is ``value``, or the nearest that it can be."""
        start: Any = value
        for parametrization in reversed(self):
            start = _inverse(parametrization, start, required=True)
        arrays = start if isinstance(start, Sequence) else [start]
        for cell, array in zip(self._originals(), arrays, strict=True):
            cell.value = array

    def cell(self) -> Cell:
        """What the layer's attribute gives.

        :meta private:
        """
        return Computed(self._shape, self._originals(), self._weight, self.right_inverse)

    def _originals(self) -> list[Cell]:
        return [getattr(self, name) for name in self._names]

    def _weight(self) -> Array:
        cache = _CACHE.get()
        if cache is None:
            return self()
        key = self, SCOPE.get(), level()  # a traced weight is of use only in its own trace
        if not any(key == found for found, _ in cache):
            cache.append((key, self()))
        return next(weight for found, weight in cache if key == found)


def _inverse(parametrization: Any, value: Array, required: bool) -> Any:
    try:
        if hasattr(parametrization, "right_inverse"):
            return parametrization.right_inverse(value)
    except NotImplementedError:
        pass
    if required:
        raise StateError(
            f"{type(parametrization).__name__} has no right_inverse for this, so the weight "
            "cannot be assigned. Write to the original in layer.parametrizations."
        )
    return value


def _cell_like(cell: Cell, array: Array) -> Cell:
    if isinstance(cell, Buffer):
        return Buffer(array, cell.persistent)
    return Parameter(array, frozen=cell.frozen)


@contextmanager
def parametrizing(module: Module | ModuleHolder[Module], name: str, *, op: str) -> Iterator[Cell]:
    """A block that gives the weight to parametrize. For an abstract one, it builds abstractly."""
    layer = module_of(module)
    if not is_eager():
        raise StateError("must be called outside of any transform", op=op)
    weight = getattr(layer, name, None)
    if not isinstance(weight, Cell):
        raise ArgumentError(f"finds no parameter {name!r} in {type(layer).__name__}", op=op)
    if isinstance(weight, Computed) and name not in layer._parametrized:
        raise ArgumentError("cannot take a layer with an adapter: call merge_lora first", op=op)
    with extending() if weight.is_abstract else nullcontext():
        yield weight


def register_parametrization(
    module: Model, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Model:
    """Make ``module.<tensor_name>`` be ``parametrization(original)``, computed on each use.

    The original moves to ``parametrizations.<tensor_name>.original``. If the parametrization has
    a method ``right_inverse(weight)``, that gives the original's first value, and lets the weight
    be assigned. Unless ``unsafe``, the result must keep the weight's shape and dtype. A second
    parametrization applies to the result of the first. Returns ``module``.
    """
    with parametrizing(module, tensor_name, op="register_parametrization") as weight:
        _register(module_of(module), tensor_name, weight, parametrization, unsafe)
    return module


def _register(
    layer: Module, tensor_name: str, weight: Cell, parametrization: Module, unsafe: bool
) -> None:
    op = "register_parametrization"
    check_layer(parametrization, op=op)
    parametrization.train(layer.training)
    chained, before = tensor_name in layer._parametrized, weight.value
    chain: Any = _chains(layer)[tensor_name] if chained else None
    if not chained:
        chain = ParametrizationList(parametrization, weight)
        chain.training = layer.training
    try:
        after = as_array(parametrization(before) if chained else chain())
        if not unsafe and (after.shape, after.dtype) != (before.shape, before.dtype):
            raise ShapeError(
                f"needs a parametrization that keeps {type_of(before)}, got {type_of(after)}. To "
                "allow that, pass unsafe=True",
                op=op,
            )
    except Exception:
        if not chained:
            weight.value = before
        raise
    chain._shape = after.shape
    if chained:
        chain.append(parametrization)
        return
    if not layer._parametrized:
        layer._set("parametrizations", ModuleDict().train(layer.training))
    _chains(layer)[tensor_name] = chain
    delattr(layer, tensor_name)
    layer._set("_parametrized", (*layer._parametrized, tensor_name))


def _chains(layer: Module) -> ModuleDict[ParametrizationList]:
    chains: ModuleDict[ParametrizationList] = vars(layer)["parametrizations"]
    return chains


def is_parametrized(module: Module | ModuleHolder[Module], tensor_name: str | None = None) -> bool:
    """Whether the module's attribute of this name is parametrized; with no name, whether any is."""
    parametrized = module_of(module)._parametrized
    return bool(parametrized) if tensor_name is None else tensor_name in parametrized


def remove_parametrizations(
    module: Model, tensor_name: str, leave_parametrized: bool = True
) -> Model:
    """Make the attribute a plain parameter again, and return ``module``.

    It keeps the value that it has now, or without ``leave_parametrized`` takes the original's.
    """
    op, layer = "remove_parametrizations", module_of(module)
    if tensor_name not in layer._parametrized:
        raise ArgumentError(f"finds no parametrized {tensor_name!r} in the module", op=op)
    chain = _chains(layer)[tensor_name]
    weight, *others = chain._originals()
    if leave_parametrized:
        value = chain()
        if others or (value.shape, value.dtype) != (weight.shape, weight.dtype):
            weight = _cell_like(weight, value)
        weight.value = value
    elif others:
        raise ArgumentError(f"cannot go back to one original of {len(others) + 1}", op=op)
    layer._set("_parametrized", tuple(n for n in layer._parametrized if n != tensor_name))
    del _chains(layer)[tensor_name]
    layer._set(tensor_name, weight)
    if not layer._parametrized:
        delattr(layer, "parametrizations")
        delattr(layer, "_parametrized")
    return module


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized weight only once in the block, however often it is read."""
    outer = _CACHE.get()
    token = _CACHE.set([] if outer is None else outer)
    try:
        yield
    finally:
        _CACHE.reset(token)
