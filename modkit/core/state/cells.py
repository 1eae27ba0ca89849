"""``Parameter`` and ``Buffer``: the only places where a module keeps arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from modkit.core.objects import ARRAYS, HolderBase, ModuleBase, fields
from modkit.core.state import call_stack, invalidation
from modkit.core.state.abstract import ABSTRACT, Unfilled, is_constructing, is_known
from modkit.core.state.host_arrays import host_copy
from modkit.core.state.ownership import (
    LOCK,
    SCOPE,
    TOP,
    Level,
    advice,
    current_owner,
    is_eager,
    level,
    owns,
    reaches,
)
from modkit.devices.storage import fetched, is_on_host, storage_properties
from modkit.errors import ArgumentTypeError, ShapeError, StateError
from modkit.types import DistTensor, type_of


def _from_pytorch(name: str, cure: str) -> property:
    def refuse(cell: object, *value: object) -> None:
        raise AttributeError(f"a {type(cell).__name__} has no .{name}: {cure}")

    return property(refuse, refuse, doc="PyTorch's name. Its error says what to use here.")


def _not_an_array(cell: object, *operands: object, **options: object) -> NoReturn:
    name = f" ({path})" if (path := call_stack.name_in_caller(cell)) else ""
    raise ArgumentTypeError(f"a {type(cell).__name__}{name} is not an array: use its .value")


@jax.jit
def copies(arrays: list[jax.Array]) -> list[jax.Array]:
    """Copy the arrays in one compiled call, so that the copies can be donated."""
    return [jnp.copy(array) for array in arrays]


@jax.custom_jvp
def _overwritten(old: jax.Array, new: jax.Array) -> jax.Array:
    """Return ``new``, but send its gradient to ``old``, as PyTorch does for an in-place write."""
    return new


_overwritten.defjvps(lambda tangent, result, old, new: tangent, None)


class Cell:
    """A mutable slot for one array, read and written as ``.value``."""

    # `_shared` is set once anybody else may hold `_array`, which then must not be donated.
    __slots__ = ("__weakref__", "_array", "_owner", "_shared", "written")

    if not TYPE_CHECKING:
        data = _from_pytorch("data", "use .value")
        grad = _from_pytorch("grad", "use trainer.gradients(*batch) or mk.grad")
        requires_grad = _from_pytorch("requires_grad", "use .frozen, or the module's freeze()")
        detach = _from_pytorch("detach", "use .value")
        numel = _from_pytorch("numel", "use .size")
        __array__ = __getitem__ = __setitem__ = __neg__ = _not_an_array
        __add__ = __sub__ = __mul__ = __matmul__ = __truediv__ = __pow__ = _not_an_array
        __radd__ = __rsub__ = __rmul__ = __rmatmul__ = __rtruediv__ = __rpow__ = _not_an_array

    def __init__(self, value: ArrayLike) -> None:
        self._start(value, ABSTRACT.get())

    def _start(self, value: ArrayLike, abstract: bool) -> None:
        self._array: jax.Array = _unfilled_like(value) if abstract else _own_array(value)
        self._owner: Level = current_owner()
        self._shared = self._array is value
        self.written = False
        """Whether a value was ever assigned to it, traced or not.

        :meta private:
        """

    @property
    def value(self) -> jax.Array:
        """The array. A new one must have the same shape, and is cast to the same dtype."""
        scope = SCOPE.get()
        if transformed := scope is not None or level() != TOP:
            invalidation.note_use(self, self._owner)
            while scope is not None:
                if self in scope.written:
                    return fetched(scope.written[self])
                if self in scope.values:
                    return fetched(scope.values[self])
                scope = scope.parent
        array: Any
        with LOCK:
            self._shared, array = True, self._array
        if type(array) is Unfilled:
            return self._read_unfilled()
        # Layers compute on it, which they cannot do in pinned host memory.
        value: jax.Array = fetched(array) if transformed or call_stack.CALLERS.get() else array
        return value

    @value.setter
    def value(self, value: ArrayLike) -> None:
        if self.is_abstract and ABSTRACT.get():
            self._check_shape(np.shape(value))
        elif self._is_held() and call_stack.CALLERS.get():
            self._fitted(value)
        elif not is_eager() and self._is_weight_in_use():
            self.write(_overwritten(self.value, jax.lax.stop_gradient(self._fitted(value))))
        else:
            self.write(value)

    def _is_weight_in_use(self) -> bool:
        """Whether it is a parameter of the model in use, not of a clone made while tracing."""
        if not isinstance(self, Parameter):
            return False
        scope = SCOPE.get()
        while scope is not None and self not in scope.stand_ins:
            scope = scope.parent
        return self._owner is TOP or bool(scope or call_stack.name_in_caller(self))

    def _read_unfilled(self) -> jax.Array:
        if is_constructing() and jnp.issubdtype(self.dtype, jnp.inexact):
            return jnp.full(self.shape, np.nan, self.dtype)  # for `weight.value *= scale`
        raise _no_value(self._name())

    def write(self, value: ArrayLike) -> None:
        """Set the value, and let gradients pass through the write.

        :meta private:
        """
        array, self.written = self._fitted(value), True
        scope = SCOPE.get()
        if owns(self._owner):
            self.replace(array)
        elif scope is not None and reaches(self._owner, self):
            invalidation.note_use(self, self._owner)
            scope.written[self] = array
        else:
            raise StateError(
                f"writing {self._name()} would be lost under a bare JAX transform. "
                + advice("write")
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, which a write cannot change."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The array's dtype, to which a write is cast."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._array.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.size

    @property
    def frozen(self) -> bool:
        """Whether the optimizer leaves it unchanged, which is true of every buffer."""
        return True

    @property
    def is_abstract(self) -> bool:
        """Whether it was built under ``mk.abstract``, and has been given no array since."""
        held: object = self._array
        return type(held) is Unfilled

    def _is_held(self) -> bool:
        return False

    def _name(self) -> str:
        return call_stack.name_in_caller(self) or f"a {type(self).__name__}"

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ShapeError(
                f"{self._name()} has shape {self.shape}, got {shape}. To change the shape, "
                f"assign a new mk.{type(self).__name__} to the attribute."
            )

    def _fitted(self, value: ArrayLike) -> jax.Array:
        """Check the value's shape, and give it this cell's dtype and devices."""
        array = _own_array(value)
        self._check_shape(array.shape)
        if array.dtype != self.dtype:
            if jnp.issubdtype(array.dtype, jnp.inexact) > jnp.issubdtype(self.dtype, jnp.inexact):
                raise ShapeError(
                    f"{self._name()} holds {self.dtype}, got {array.dtype}. To keep floats, start "
                    "it from floats, as in mk.Buffer(0.0)."
                )
            array = array.astype(self.dtype)
        if isinstance(array, jax.core.Tracer):
            return _strong(array)
        # A new value stays where `to` put the old one.
        placed = is_eager() and not isinstance(self._array, jax.core.Tracer)
        return jax.device_put(array, self._array.sharding) if placed and self._pinned() else array

    def _pinned(self) -> bool:
        return getattr(self._array, "committed", False)

    def peek(self) -> jax.Array:
        """The stored array, which the next step may donate. For modkit's own use, under its lock.

        :meta private:
        """
        return self._array

    @staticmethod
    def take_for_donation(cells: Sequence[Cell]) -> list[jax.Array]:
        """The cells' arrays, each replaced first by a copy if anybody else may hold it.

        :meta private:
        """
        if shared := [cell for cell in cells if cell._shared]:
            for cell, copy in zip(shared, copies([c._array for c in shared]), strict=True):
                cell._array = copy
        return [cell._array for cell in cells]

    @staticmethod
    def commit(cells: Sequence[Cell], arrays: Sequence[jax.Array]) -> None:
        """Store a compiled program's results, which nobody else holds and so can be donated.

        :meta private:
        """
        for cell, array in zip(cells, arrays, strict=True):
            cell._array = array
            cell._shared = False
        if invalidation.captured:
            invalidation.clear_jax_caches_if_captured(cells)

    def replace(self, array: jax.Array) -> None:
        """Store an array as it is, whatever its dtype and devices. Others may hold it.

        :meta private:
        """
        with LOCK:
            self._array, self._shared = array, True
            if invalidation.captured:
                invalidation.clear_jax_caches_if_captured([self])

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in fields(self).items() if name not in Cell.__slots__}

    def _change_setting(self, slot: str, value: bool, action: str) -> None:
        if value != getattr(self, slot):
            if not owns(self._owner):
                raise StateError(f"{action} outside of any transform")
            setattr(self, slot, value)
            invalidation.structure_changed(self)

    def _like(self, array: Any, owner: Level) -> Self:
        """A new cell with this one's class and settings that holds ``array``, any pytree leaf."""
        twin = object.__new__(type(self))
        for name, setting in self._settings().items():
            setattr(twin, name, setting)
        twin._array, twin._owner, twin._shared = array, owner, True
        twin.written = self.written
        return twin

    def __copy__(self) -> Self:
        return self._like(self._array if self.is_abstract else self.value, current_owner())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> tuple[jax.Array, dict[str, Any]]:
        return self.value, self._settings()

    def __setstate__(self, state: tuple[jax.Array, dict[str, Any]]) -> None:
        self._array, self._owner, self._shared = state[0], current_owner(), True
        self.written = True
        for name, setting in state[1].items():
            setattr(self, name, setting)

    def __repr__(self) -> str:
        array = self._array
        if self.is_abstract:
            return f"{type(self).__name__}(abstract {self.dtype}{list(self.shape)})"
        held = str(type_of(array)) if hasattr(array, "dtype") else repr(array)
        if DistTensor.classof(array) or (is_on_host(array) and is_eager()):
            held += f" {storage_properties(array)}"
        return f"{type(self).__name__}({held})"


class Parameter(Cell):
    """An array that is trained, unless it is ``frozen``."""

    __slots__ = ("_frozen",)

    def __init__(self, value: ArrayLike, *, frozen: bool = False) -> None:
        super().__init__(value)
        if not jnp.issubdtype(self.dtype, jnp.inexact):
            raise ArgumentTypeError(
                f"a Parameter holds floats, got {self.dtype}. Keep other state in an mk.Buffer."
            )
        self._frozen = frozen

    @property
    def frozen(self) -> bool:
        """Whether the optimizer leaves this parameter unchanged."""
        return self._frozen

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._change_setting("_frozen", frozen, "freeze or unfreeze a parameter")


class Buffer(Cell):
    """An array that is state, but is not trained.

    ``persistent=False`` keeps it out of ``state_dict``. With ``averaged=True``, as for running
    statistics, ``mk.vmap`` stores the mean of what its examples write, ``freeze()`` holds it, and
    ``to`` leaves it in float32 or wider.
    """

    __slots__ = ("_averaged", "_held", "_persistent")

    def __init__(self, value: ArrayLike, persistent: bool = True, averaged: bool = False) -> None:
        # Under mk.abstract it keeps its array unless a checkpoint is sure to fill it. None has a
        # buffer that is not persistent, and old ones lack counters.
        saved = persistent and ABSTRACT.get() and np.ndim(value) > 0
        self._start(value, ABSTRACT.get() and (saved or not is_known(value)))
        self._persistent, self._averaged, self._held = persistent, averaged, False

    @property
    def persistent(self) -> bool:
        """Whether it is in ``state_dict``, and so in checkpoints."""
        return self._persistent

    @persistent.setter
    def persistent(self, persistent: bool) -> None:
        self._change_setting("_persistent", persistent, "set a buffer's persistent")

    @property
    def averaged(self) -> bool:
        """Whether ``mk.vmap`` stores the mean of what its examples write."""
        return self._averaged

    @averaged.setter
    def averaged(self, averaged: bool) -> None:
        self._change_setting("_averaged", averaged, "set a buffer's averaged")

    @property
    def held(self) -> bool:
        """Whether a module's call leaves it unchanged. ``freeze()`` holds running statistics."""
        return self._held

    @held.setter
    def held(self, held: bool) -> None:
        self._change_setting("_held", held, "hold or release a buffer")

    def _is_held(self) -> bool:
        return self._held


def _no_value(name: str) -> StateError:
    return StateError(
        f"{name} was built under mk.abstract() and has no value yet. Fill the model with "
        "mk.load(model, path), or a layer with its reset_parameters()."
    )


def refuse_abstract(cells: Iterable[Cell], names: Iterable[str]) -> None:
    """Raise if one of the cells, which have these names, has no array yet."""
    for cell, name in zip(cells, names, strict=True):
        if cell.is_abstract:
            raise _no_value(name or "an array")


PARTS = (ModuleBase, HolderBase, Cell)
"""The objects in a model that are compared by identity. Everything else is compared by value."""

Operand: TypeAlias = jax.Array | np.ndarray[Any, Any] | Cell
"""What a layer takes as an array: one of JAX's or NumPy's, a parameter or a buffer."""


def as_array(x: Operand) -> jax.Array:
    """The JAX array that an operand stands for."""
    if isinstance(x, jax.Array):
        return x
    if isinstance(x, tuple | list):
        parts = [part for part in jax.tree.leaves(x) if isinstance(part, ARRAYS)]
        if any(part.ndim for part in parts):
            raise ArgumentTypeError(
                f"expected one array, got a {type(x).__name__} of {len(x)}. Unpack it: recurrent "
                "and attention layers return several results. To batch examples, use jnp.stack."
            )
        if parts:  # a Trainer traces the floats of a list one by one
            return _strong(jnp.asarray(x))
    return fetched(x.value) if isinstance(x, Cell) else _own_array(x)


def _own_array(value: object) -> jax.Array:
    if isinstance(value, Cell):
        raise ArgumentTypeError(
            f"expected an array, got a {type(value).__name__}. Pass its .value to copy it, or "
            "assign it to the attribute itself to tie the two."
        )
    if isinstance(value, jax.Array):
        return _strong(value)
    array: jax.Array = jax.device_put(host_copy(value))
    return array


def _unfilled_like(value: Any) -> Any:
    """The shape and dtype that a cell would have with this value, without copying the value."""
    if isinstance(value, np.ndarray):
        return Unfilled(value.shape, host_copy(np.zeros((), value.dtype)).dtype)
    array = _own_array(value)
    return Unfilled(array.shape, array.dtype)


def _strong(array: jax.Array) -> jax.Array:
    """Make a weak dtype strong. Otherwise the first write would, and cause a recompilation."""
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array
