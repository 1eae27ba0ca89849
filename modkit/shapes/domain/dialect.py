"""The seam between the interpreter and the libraries that it knows.

A dialect is a file or a folder in ``dialects/`` that is named after a package and defines
``DIALECT``. It is imported when the checked code first uses a name from that package. Importing it
registers its shape rules (``rules.table.rule``), and the functions and classes that it implements
(``eval.native``). Every other package gets the ``python`` dialect.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.libraries import JAX, ArrayLibrary
from modkit.shapes.domain.values import Value


class ModuleLibrary(NamedTuple):
    """How one library's layers behave. It is set on their base class, and is inherited."""

    entry: str = "forward"
    """The method that runs when a layer is called."""
    arrays: ArrayLibrary = JAX
    """The library of the arrays that its layers are given."""
    mode_flag: str | None = "training"
    """The attribute that differs between training and evaluation."""
    is_wrapper: bool = False
    """Whether an instance only stands in for a module, which it keeps as an attribute."""
    on_subclass: Callable[..., None] | None = None
    """``(machine, cls)``: runs after the body of each subclass, as ``__init_subclass__`` does."""
    expose: Callable[..., Value] | None = None
    """``(machine, value)``: converts what a layer's library source returns or keeps.

    It is applied to the results of the layer's library methods, and to the attributes that a
    user's code reads. This lets one library's source answer for another's layers.
    """


class Dialect(NamedTuple):
    """What the interpreter needs to know of one package. Each tuple lists prefixes of names."""

    arrays: ArrayLibrary | None = None
    """The library that runs its rules. If None, the library of the array arguments does."""
    array_types: Mapping[str, ArrayLibrary] = {}
    """Its array classes, for annotations and ``isinstance``."""
    box_types: frozenset[str] = frozenset()
    """Its classes whose instances are a `Box`."""
    element_types: Mapping[str, DType] = {}
    """Annotations of the form ``Float[Array, "n"]``, with the dtype that each promises."""
    has_contracts: bool = False
    """Whether annotations of shape are contracts in a file that imports it.

    Elsewhere they may be mere comments, so code that contradicts one is only suspect.
    """
    constants: Mapping[str, Value] = {}
    """Values by dotted name, such as ``numpy.pi``."""
    canonical: Callable[[str], str] = str
    """Maps each name under which something can be imported to one canonical name."""
    lookup: Callable[..., Value] | None = None
    """``(machine, dotted name)``: the value of a name that no table has, or ``ABSENT``."""
    source: tuple[str, ...] = ()
    """Modules whose source is interpreted as the rule. Their lines are never blamed."""
    locate: Callable[[str], str | None] | None = None
    """Gives the path of a module in ``source``. By default it is found like a user's module."""
    is_never_read: bool = False
    """Whether its source is left unread even when one of its own files is checked."""
    is_guard: Callable[[type[BaseException]], bool] | None = None
    """Whether an exception of this class, raised in ``source``, is a mistake in shapes.

    By default it is one if the condition before it compared sizes or dtypes.
    """
    watchers: Mapping[str, Callable[[dict[str, Value]], str]] = {}
    """Checks by name of a function in ``source``: each maps its arguments to a warning, or ''."""
    errors: ModuleType | None = None
    """The module that has its exception classes, if the checker can import it."""
    device_errors: frozenset[str] = frozenset()
    """Its exception classes for a failure while a device runs, which is never one of shapes."""
    read_only: tuple[str, ...] = ()
    """Functions that leave their arguments unchanged. Any other unknown function may edit them."""
    tools: tuple[str, ...] = ()
    """Read-only functions whose results have only read-only methods, such as a logger."""
    callers: tuple[str, ...] = ()
    """Rules that may call a function argument more often than the checker follows it."""
    objects: tuple[str, ...] = ()
    """Names that are surely functions, classes or modules, and so are neither None nor false."""
    generic_types: tuple[str, ...] = ()
    """Names that give a type when they are subscripted."""


@cache
def _packages() -> frozenset[str]:
    folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "dialects")
    return frozenset(name.partition(".")[0] for name in os.listdir(folder) if name[0].isalpha())


def has_dialect(name: str) -> bool:
    """Whether the package of a dotted name has a dialect of its own. This imports nothing."""
    return name.partition(".")[0] in _packages()


@lru_cache(maxsize=4096)
def dialect_of(name: str) -> Dialect:
    """The dialect that knows a dotted name."""
    package = name.partition(".")[0] if has_dialect(name) else "python"
    dialect: Dialect = import_module(f"modkit.shapes.dialects.{package}").DIALECT
    return dialect
