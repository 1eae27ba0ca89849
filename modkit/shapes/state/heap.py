"""A log of every write, so that both sides of a branch can run and their effects be merged."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeVar, cast

from modkit.shapes.domain.objects import ABSENT, Marker, Store
from modkit.shapes.domain.values import Value

WHOLE: Final = Marker("whole")
"""The slot that stands for all the contents of a list or a dict."""
_BORN: Final = Marker("born")

_T = TypeVar("_T")
_S = TypeVar("_S", bound=Store)


class State(NamedTuple):
    """The writes that one path has made since a mark, and the objects that it has made."""

    slots: dict[tuple[int, Value], tuple[Value, Value]]
    """By the object's id and the slot: the object, and the slot's value."""
    born: dict[int, Value]


class Heap:
    """An undo log for the program's lists, dicts and stores, which are real Python objects.

    Every change to one must go through `set` or follow `edit`.
    """

    def __init__(self) -> None:
        self.trail: list[tuple[Any, Value, Value]] = []
        """Each write: the list, dict or store, its slot, and what that held before."""
        self.clock = 0

    def branch(self) -> int:
        """Return a mark for `rewind`. Writes to every existing store are logged from now on."""
        self.clock += 1
        return len(self.trail)

    def new(self, container: _T) -> _T:
        """Register a new list or dict, which exists only on the present path."""
        self.trail.append((container, _BORN, None))
        return container

    def new_store(self, store: _S) -> _S:
        """Register a new scope, or the attributes of a new object."""
        store.birth = self.clock
        return self.new(store)

    def set(self, store: Store, key: Value, value: Value) -> None:
        """Write a slot, or with ``ABSENT`` remove it."""
        if store.birth < self.clock:
            self.trail.append((store, key, store.get(key, ABSENT)))
        if value is ABSENT:
            store.pop(key, None)
        else:
            store[key] = value

    def edit(self, container: list[Value] | dict[Value, Value]) -> None:
        """Log a list's or a dict's contents. Call this before changing it."""
        self.trail.append((container, WHOLE, container.copy()))

    def capture(self, mark: int) -> State:
        """The present contents of all that was written since ``mark``."""
        state = State({}, {})
        for target, key, _ in self.trail[mark:]:
            if key is _BORN:
                state.born[id(target)] = target
            elif (id(target), key) not in state.slots:
                state.slots[id(target), key] = (target, _read(target, key))
        return state

    def edited_lists(self, mark: int) -> dict[int, tuple[list[Value], list[Value]]]:
        """The lists older than ``mark`` that were edited since, by id, with their old contents."""
        born, edited = set[int](), dict[int, tuple[list[Value], list[Value]]]()
        for target, key, old in self.trail[mark:]:
            if key is _BORN:
                born.add(id(target))
            elif type(target) is list and id(target) not in born:
                edited.setdefault(id(target), (target, cast(list[Value], old)))
        return edited

    def rewind(self, mark: int) -> None:
        """Undo every write since ``mark``."""
        while len(self.trail) > mark:
            target, key, old = self.trail.pop()
            if key is not _BORN:
                _write(target, key, old)

    def merge(
        self,
        mark: int,
        states: list[State],
        combine: Callable[[Value, Value, list[tuple[State, Value]]], Value],
    ) -> None:
        """Rewind, then write what holds after any of the states.

        ``combine(object, slot, candidates)`` settles a slot of an object that several paths share.
        """
        self.rewind(mark)
        born: dict[int, Value] = {}
        slots: dict[tuple[int, Value], tuple[Value, Value]] = {}
        for state in states:
            born |= state.born
            slots |= state.slots
        self.trail.extend((target, _BORN, None) for target in born.values())
        shared = []
        for slot, (target, value) in slots.items():
            owners = [s for s in states if slot[0] in s.born] if slot[0] in born else states
            if len(owners) == 1:
                self._replace(target, slot[1], value)
            else:
                before = (target, _read(target, slot[1]))
                shared.append(
                    (target, slot[1], [(s, s.slots.get(slot, before)[1]) for s in owners])
                )
        # Last, because combining two objects looks at the attributes that were restored above.
        for target, key, candidates in shared:
            self._replace(target, key, combine(target, key, candidates))

    def _replace(self, target: Value, key: Value, value: Value) -> None:
        self.trail.append((target, key, _read(target, key)))
        _write(target, key, value)


def _read(target: Any, key: Value) -> Value:
    return target.copy() if key is WHOLE else target.get(key, ABSENT)


def _write(target: Any, key: Value, value: Any) -> None:
    if key is not WHOLE:
        if value is ABSENT:
            target.pop(key, None)
        else:
            target[key] = value
    elif isinstance(target, list):
        target[:] = value
    else:
        target.clear()
        target.update(value)
