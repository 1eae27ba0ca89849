"""Seeded random arguments for the rules, and the table of who generates them."""

import random
from dataclasses import dataclass, field

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.values import External
from modkit.shapes.rules.table import NAMESPACES, table

RULES = table("jax", "numpy", "einops")
GENERATORS = {}
INEXACT = set()
"""Rules whose result has a size that depends on data, or that is not worked out."""

FLOATS = ("float32", "float32", "bfloat16", "float16")
INTEGERS = ("int32", "int32", "int8", "uint8", "uint32")
MIXED = (*FLOATS, *FLOATS, *INTEGERS, "bool")


@dataclass
class Call:
    """Arguments. ``then`` holds those for the function that a transform returns."""

    args: tuple
    kwargs: dict = field(default_factory=dict)
    then: "Call | None" = None

    def returning(self, *args, **kwargs):
        return Call(self.args, self.kwargs, Call(args, kwargs))


def call(*args, **kwargs):
    return Call(args, kwargs)


def generate(generator, /, exact=True, **names):
    """Name the rules, as the rules' own table does, whose arguments a generator makes."""
    for namespace, words in names.items():
        for word in words.split():
            name = f"{NAMESPACES[namespace]}.{word}"
            assert name not in GENERATORS, name
            GENERATORS[name] = generator
            if not exact:
                INEXACT.add(name)


def generates(exact=True, **names):
    return lambda generator: generate(generator, exact, **names)


class Draw(random.Random):
    """Arguments that are usually right. Each method that takes a right value may spoil it."""

    faults = 0.12

    def fault(self):
        return self.random() < self.faults

    def one(self, *options):
        return self.choice(options)

    def flag(self):
        return self.random() < 0.5

    def size(self):
        return self.one(1, 2, 2, 3, 3, 4, 5, 6)

    def shape(self, least=0, most=3):
        return tuple(self.size() for _ in range(self.randint(least, most)))

    def near(self, size):
        return size + self.one(1, 2) if self.fault() else size

    def like(self, shape):
        if not self.fault():
            return tuple(shape)
        shape = list(shape)
        if shape and self.random() < 0.7:
            shape[self.randrange(len(shape))] += 1
            return tuple(shape)
        return (*shape, 2)

    def stretching(self, shape):
        """A shape that broadcasts to this one."""
        part = shape[self.randint(0, len(shape)) * self.flag() :]
        return self.like([1 if self.random() < 0.25 else size for size in part])

    def array(self, shape=None, names=MIXED):
        name = names if isinstance(names, str) else self.choice(names)
        return Array(self.shape() if shape is None else shape, dtypes.NAMED[name])

    def floats(self, shape=None):
        return self.array(shape, "float32")

    def integers(self, shape=None):
        return self.array(shape, "float32" if self.fault() else "int32")

    def some(self, least=1, most=3, names=MIXED):
        """An array of a rank in this range."""
        return self.array(self.shape(max(least - self.fault(), 0), most), names)

    def operand(self, shape=None):
        """An array, a Python number, or by mistake a tuple."""
        if self.random() < self.faults / 3:
            return (self.floats(()), self.floats(()))
        return self.one(2, 0.5) if self.random() < 0.15 else self.array(shape)

    def axis(self, array, extra=0):
        rank = len(array.shape) + extra
        return (
            self.one(rank, -rank - 1) if self.fault() or not rank else self.randrange(-rank, rank)
        )

    def dimension(self, array):
        """An axis that is not counted from the end."""
        return self.near(self.randrange(max(len(array.shape), 1)))

    def axes(self, array, count=None):
        rank = len(array.shape)
        count = self.randint(min(1, rank), rank) if count is None else count
        picked = self.sample(range(max(rank, count)), count)
        return tuple(self.axis(array) if self.fault() else n - rank * self.flag() for n in picked)

    def dtype(self, names=(*MIXED, "float64", "int64")):
        name = self.choice(names)
        return self.one(name, External(f"jax.numpy.{name}"))

    def maybe(self, **kwargs):
        """Some of these keyword arguments."""
        return {name: value for name, value in kwargs.items() if self.flag()}

    def key(self):
        lead = (3,) * self.fault()
        return self.one(Array(lead, dtypes.KEY), Array((*lead, 2), dtypes.UINT32))
