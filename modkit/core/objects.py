"""What lies inside a Python object, for every walk over a model."""

import argparse
import dataclasses
import sys
from collections import UserList, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import PurePath
from types import MemberDescriptorType, NoneType, SimpleNamespace
from typing import Any, Literal

import jax
import numpy as np

ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes})
SEQUENCES = (list, tuple, deque, UserList)
ARRAYS = (jax.Array, np.ndarray)

_TRUSTED = {"jax", "jaxlib", "lazy_loader", "ml_dtypes", "modkit", "numpy", "opt_einsum"}
_STANDARD_LIBRARY = PurePath(dataclasses.__file__).parent


class ModuleBase:
    """The base of ``Module``, by which code below it recognises a module."""

    __slots__ = ()


class HolderBase:
    """The base of ``ModuleHolder``, by which code below it recognises a holder."""

    __slots__ = ()
    _module: Any

    def get(self) -> Any:
        raise NotImplementedError


def _file_of(module_name: str) -> PurePath:
    return PurePath(getattr(sys.modules.get(module_name), "__file__", None) or "")


def is_standard(module_name: str) -> bool:
    """Whether a module is Python's own. A user's ``sched.py`` or ``code/`` only shares its name."""
    package = module_name.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return False
    file = _file_of(package)
    return file.suffix != ".py" or file.is_relative_to(_STANDARD_LIBRARY)


@cache
def code_origin(module_name: str | None) -> Literal["trusted", "installed", "own"]:
    """Whose code a Python module is. Trusted libraries keep no state that a model depends on."""
    if not isinstance(module_name, str | None):  # some metaclasses in C have a descriptor there
        return "trusted"
    package = (module_name or "").partition(".")[0]
    is_generated = package.startswith("namedtuple_")  # by `collections`
    if package in _TRUSTED or is_generated or is_standard(package):
        return "trusted"
    folders = set(_file_of(module_name or "").parts)
    return "installed" if {"site-packages", "dist-packages"} & folders else "own"


def is_record(node: object) -> bool:
    """Whether the node is only a bundle of named fields."""
    namespace = isinstance(node, SimpleNamespace | argparse.Namespace)
    return namespace or dataclasses.is_dataclass(type(node))


def is_open(node: object) -> bool:
    """Whether the node's fields are worth looking at, unlike a lock's or a logger's."""
    trusted = code_origin(type(node).__module__) == "trusted"
    return not isinstance(node, type) and (not trusted or is_record(node))


def fields(node: object) -> dict[str, Any]:
    """The node's stored attributes, slots included, read without running its code."""
    found = dict(getattr(node, "__dict__", ()))
    for kind in type(node).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in _slots(kind):
                with suppress(AttributeError):  # the slot is empty
                    found[name] = slot.__get__(node)
    return found


@lru_cache(maxsize=256)
def _slots(kind: type) -> list[tuple[str, MemberDescriptorType]]:
    return [item for item in vars(kind).items() if isinstance(item[1], MemberDescriptorType)]


def owned_parts(node: object) -> Iterable[tuple[Any, Any]]:
    """The keyed parts through which a module owns layers. A key of None adds no level to names."""
    if type(node) in ATOMS:
        return ()
    if isinstance(node, ModuleBase):
        unnamed = getattr(type(node), "_unnamed", ())
        return [(None if key in unnamed else key, part) for key, part in vars(node).items()]
    if isinstance(node, HolderBase):
        return [(None, node._module)]
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, SEQUENCES):
        return zip(getattr(node, "_fields", range(len(node))), node, strict=True)
    return fields(node).items() if is_record(node) else ()


def descendants(
    root: object, path: str = "", stop_at: tuple[type, ...] = (), repeats: bool = False
) -> Iterator[tuple[str, Any]]:
    """The root and each object that it owns, with its dotted path, parents first.

    The walk does not enter instances of ``stop_at`` below the root. An object with several paths
    comes under its first, or with ``repeats`` under each.
    """
    seen: set[int] = set()

    def descend(path: str, node: object) -> Iterator[tuple[str, Any]]:
        seen.add(id(node))
        for key, part in owned_parts(node):
            if type(part) in ATOMS:
                continue
            leaf = isinstance(part, stop_at)
            if leaf or id(part) not in seen:
                yield (inner := join(path, key)), part
                if not leaf:
                    yield from descend(inner, part)
        if repeats:
            seen.remove(id(node))

    yield path, root
    yield from descend(path, root)


def join(path: str, key: object) -> str:
    if key is None or key == "":
        return path
    return f"{path}.{key}" if path else str(key)
