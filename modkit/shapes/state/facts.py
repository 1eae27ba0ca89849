"""What the current path has shown about symbolic sizes, ranks and undecided values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast, get_args, overload

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import Class, Either, Fact, Maybe, Store, Truth
from modkit.shapes.domain.values import Value
from modkit.shapes.state.heap import Heap
from modkit.shapes.state.joins import is_vague

Role: TypeAlias = Literal[
    "rank",
    "axis",
    "varying",
    "length",
    "padded",
    "field",
    "named",
    "argument",
    "setting",
    "parameter",
]
"""What a symbol stands for. When two are found equal, the one that comes first here is replaced.

- ``rank``: the number of some unknown axes.
- ``axis``: the size of an axis that came to light.
- ``varying``: an integer in a variable, which may differ in each round of a loop.
- ``length``: a length that depends on the data, such as that of a batch or of a sentence.
- ``padded``: the length of a batch's longest sequence, which differs from batch to batch.
- ``field``: an integer attribute of an unknown object.
- ``named``: an axis that an annotation names.
- ``argument``: a function's integer argument.
- ``setting``: a number from the command line, the environment or a config file.
- ``parameter``: a constructor's integer argument.
"""


class Origin(NamedTuple):
    """Where a symbol comes from. One with no origin is a size that was lost."""

    role: Role
    owner: Class | Variadic | None = None
    """The class of a constructor's parameter, or the axes that a rank counts."""
    varies: bool = False
    """Whether it was made in a loop, and so may stand for another number in each round."""


_Kept = TypeVar("_Kept", Array, Shape, Truth, Dim)
_ROLES = get_args(Role)
RESOLVABLE = frozenset({Sym, Array, tuple, Either, Maybe})


def role_of(size: Value) -> str | None:
    """The role of a bare symbol that has one."""
    origin = dims.origin_of(size) if type(size) is Sym and size in dims.symbols(size) else None
    return origin.role if isinstance(origin, Origin) else None


def parameter_pair(a: Dim, b: Dim) -> tuple[Sym, Sym] | None:
    """The two constructor parameters, or two settings, that ``a == b`` needs to be equal."""
    difference = a - b
    found = sorted(dims.symbols(difference), key=str)
    for first, second in combinations(found if len(found) < 7 else (), 2):
        if role_of(first) == role_of(second) in ("parameter", "setting"):
            # model.seq_len and data.seq_len are two copies of one number.
            if role_of(first) == "setting" and len({_last_key(first), _last_key(second)}) == 1:
                continue
            factor = dims.divide_exactly(difference, first - second)
            if factor is not None and (isinstance(factor, int) or len(factor.terms) == 1):
                return first, second
    return None


def _last_key(setting: Sym) -> str:
    return str(setting).rpartition(".")[2]


def depends_on_data(size: Dim) -> bool:
    """Whether a size is a length of the data, which a working program cannot need to be 1."""
    return any(role_of(symbol) in ("length", "padded") for symbol in dims.symbols(size))


def may_vary(size: Dim) -> bool:
    """Whether a size is a length of the data, or an unknown axis of one of many samples."""
    origins = map(dims.origin_of, dims.symbols(size))
    return depends_on_data(size) or Origin("axis", varies=True) in origins


def _fails_for_some_batch(difference: Dim) -> bool:
    """Whether a difference depends on a batch's padded length, and so cannot always be zero."""
    found = dims.symbols(difference)
    padded = [symbol for symbol in found if role_of(symbol) == "padded"]
    if len(padded) != 1:
        return False
    for other in found - {padded[0]}:
        origin = dims.origin_of(other)
        is_fixed = isinstance(origin, Origin) and not origin.varies
        if not (is_fixed and dims.is_older(other, padded[0])):
            return False
    # A table that is cut to the batch's length, as ``positions[:n]`` is, is taken to have room.
    roomy = dict.fromkeys(found, 10**6)
    if all(dims.substitute(difference, roomy | {padded[0]: n}) == 0 for n in (2, 3)):
        return False
    # Texts that are all cut to a limit do have one length.
    long = 10**6 + 16 * sum(found - {padded[0]})
    return dims.equal(dims.substitute(difference, {padded[0]: long}), 0) is False


class Facts:
    """What is known on the current path: sizes, ranks and the outcomes of conditions.

    The facts are stored in the heap, so a merge of paths keeps only those that hold on all.
    """

    def __init__(self, heap: Heap, on_equal: Callable[[Dim, Dim], None]) -> None:
        self.heap, self.on_equal = heap, on_equal
        self.store = Store()
        self.store.birth = -1
        self.lessons = 0
        """A count of the facts learnt about sizes, by which a memo sees if a call added any."""
        self.summarising = 0
        """How many loops of unknown length are open."""
        self._ranks: dict[Variadic, Sym] = {}

    def new_axes(self, name: str = "", most: int | None = None) -> Variadic:
        """New unknown axes, whose number and sizes can be learnt from their uses."""
        axes = Variadic(name, most)
        self._ranks[axes] = dims.symbol("rank", Origin("rank", axes), low=0)
        return axes

    def is_open(self, item: Value) -> bool:
        """Whether these axes came from `new_axes`, so that facts about them can be recorded."""
        return type(item) is Variadic and item in self._ranks

    def rank_of(self, axes: Variadic) -> Dim:
        """The number of these axes, as a symbol."""
        return self._ranks.get(axes) or dims.unknown_size()

    def counted_by(self, size: Dim) -> Variadic | None:
        """The axes on whose number a size depends, if it depends on nothing else."""
        origins = [dims.origin_of(symbol) for symbol in dims.symbols(size)]
        owner = origins[0].owner if len(origins) == 1 and isinstance(origins[0], Origin) else None
        return owner if isinstance(owner, Variadic) else None

    @overload
    def resolve(self, value: _Kept) -> _Kept: ...

    @overload
    def resolve(self, value: tuple[Value, ...]) -> tuple[Value, ...]: ...

    @overload
    def resolve(self, value: Value) -> Value: ...

    def resolve(self, value: Value) -> Value:
        """Substitute the known facts into a value."""
        if type(value) not in RESOLVABLE or not self.store:
            return value
        if type(value) is Sym:
            found = dims.symbols(value)
            if self.store.keys().isdisjoint(found):
                return value
            known = {s: self.resolve(cast(Dim, self.store[s])) for s in found if s in self.store}
            return dims.substitute(value, known)
        if type(value) is Array:
            shape = self.resolve(value.shape)
            return value if shape is value.shape else value.replace(shape)
        if type(value) is not tuple:
            return self.resolve(self.store[value]) if value in self.store else value
        assert isinstance(value, tuple)
        is_unlearnt = self.store.keys().isdisjoint
        for item in value:  # Most tuples are shapes with nothing to fill in.
            if type(item) is not int and not (
                type(item) is Sym and is_unlearnt(item.symbols or dims.symbols(item))
            ):
                break
        else:
            return value
        items: list[Value] = []
        changed = False
        for item in value:
            if type(item) is Variadic and item in self.store:
                items += self.resolve(cast(Shape, self.store[item]))
                changed = True
            else:
                items.append(self.resolve(item) if type(item) in RESOLVABLE else item)
                changed = changed or items[-1] is not item
        return tuple(items) if changed else value

    def equal(self, a: Dim, b: Dim) -> Truth:
        """Whether two resolved sizes are equal."""
        if a == b:
            return True
        if type(a) is not Sym and type(b) is not Sym:
            return False
        if is_vague(a) or is_vague(b):
            return Maybe()
        if dims.equal(a, b) is False or _unequal_key(a, b) in self.store:
            return False
        if _fails_for_some_batch(a - b):
            return False
        return Maybe(((a, b, True),), ((a, b, False),))

    def assume(self, condition: Maybe, outcome: bool) -> None:
        """Record the outcome of an undecided condition, and the facts that follow from it."""
        self.heap.set(self.store, condition, outcome)
        for fact in condition.if_true if outcome else condition.if_false:
            self.learn(*fact)

    def learn(self, a: Value, b: Value, equal: bool = True) -> None:
        """Record that ``a`` is ``b``, or for two sizes without ``equal``, that they differ."""
        self.lessons += type(a) not in (Either, Maybe)
        if type(a) is Variadic:
            self._learn_axes(a, cast(Shape, b))
        elif type(a) in (Either, Maybe):
            self.heap.set(self.store, a, b)
        elif isinstance(a, Dim) and isinstance(b, Dim):
            if equal:
                self._learn_size(self.resolve(a), self.resolve(b))
            else:
                self.heap.set(self.store, _unequal_key(self.resolve(a), self.resolve(b)), False)

    def assumptions(self) -> dict[tuple[Dim, Dim], Any]:
        """Each pair of sizes that this path needs to be equal, with its failure if they differ."""
        return {k[1]: v for k, v in self.store.items() if type(k) is tuple and k[0] == "assumed"}

    def assumed_since(self, mark: int) -> bool:
        """Whether an assumption has been added since a mark of the heap."""
        keys = (key for target, key, _ in self.heap.trail[mark:] if target is self.store)
        return any(type(key) is tuple and key[0] == "assumed" for key in keys)

    def since(self, mark: int) -> tuple[Fact, ...]:
        """The equalities learnt since a mark of the heap."""
        keys = [key for target, key, _ in self.heap.trail[mark:] if target is self.store]
        kept = [key for key in keys if type(key) in (Sym, Variadic) and role_of(key) != "rank"]
        return tuple((key, self.store[key], True) for key in kept if key in self.store)

    def new_sizes(self, names: Sequence[str]) -> tuple[Sym, ...]:
        """New symbols, with these names, for axes of an input whose rank was unknown."""
        return tuple(
            dims.symbol(name, Origin("axis", varies=self.summarising > 0)) for name in names
        )

    def new_length(self, name: str) -> Sym:
        """A symbol for a length that depends on the data, such as that of a batch."""
        return dims.symbol(name, Origin("length", varies=self.summarising > 0))

    def longest(self, lengths: Sequence[Dim]) -> Dim:
        """The greatest of some lengths that depend on the data, to which a batch is padded."""
        if not self.summarising:  # The whole dataset is padded once.
            return self.new_length("longest")
        padded = dims.symbol("longest", Origin("padded", varies=True))
        limits = [dims.upper_bound(length) for length in lengths]
        known = [limit for limit in limits if limit is not None]
        return dims.minimum(padded, max(known)) if len(known) == len(limits) else padded

    def _learn_axes(self, axes: Variadic, sizes: tuple[Value, ...]) -> None:
        sizes = self.resolve(sizes)
        if axes in self._ranks and axes not in self.store and axes not in sizes:
            self.heap.set(self.store, axes, sizes)
            count = sum(self.rank_of(s) if type(s) is Variadic else 1 for s in sizes)
            self.heap.set(self.store, self._ranks[axes], count)

    def _learn_size(self, a: Dim, b: Dim) -> None:
        if a == b or is_vague(a) or is_vague(b):
            return
        self.on_equal(a, b)
        for symbol in sorted(dims.symbols(a - b), key=_precedence):
            size = dims.solve(a, b, symbol)
            origin = dims.origin_of(symbol)
            assert isinstance(origin, Origin)
            if isinstance(origin.owner, Variadic):
                if isinstance(size, int) and 0 <= size <= 32:
                    self._learn_axes(origin.owner, self.new_sizes("?" * size))
                return
            # From n*a == n*b it follows that a == b, and not that the size n is 0.
            if size is not None and dims.less(size, dims.lower_bound(symbol) or 0) is not True:
                self.heap.set(self.store, symbol, size)
                return


def _precedence(symbol: Sym) -> tuple[int, str]:
    return _ROLES.index(role_of(symbol) or "rank"), str(symbol)


def _unequal_key(a: Dim, b: Dim) -> tuple[str, frozenset[Dim]]:
    return "unequal", frozenset((a - b, b - a))
