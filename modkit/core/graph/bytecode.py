"""What a function's code reads: closure variables, globals, modules and attributes."""

import dis
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

REFLECTION = frozenset({"__dict__", "asdict", "astuple", "getattr", "vars"})
"""Names with which code reads attributes that it never spells out."""

_OPERATORS = "add", "sub", "mul", "matmul", "truediv", "pow"
UNSPELLED = frozenset(
    {"forward", "__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__enter__"}
    | {"__bool__", "__float__", *(f"__{r}{name}__" for r in ("", "r") for name in _OPERATORS)}
)
"""Methods that code calls without naming them."""
CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})


class Reads(NamedTuple):
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    attributes: frozenset[str]
    """With every string constant, which may be a key or a name for ``getattr``."""
    consumed: frozenset[str]
    """The names that it loads more often than it stores them, unlike a mere counter's."""


@lru_cache(maxsize=4096)
def reads(code: CodeType) -> Reads:
    """What the code reads, its nested functions included."""
    names: list[str] = []
    imports: list[str] = []
    attributes: set[str] = set()
    balance: Counter[str] = Counter()
    last_string = ""
    for step in dis.get_instructions(code):
        action, value = step.opname, step.argval
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(value)
        elif action in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attributes.add(value)
        elif action == "IMPORT_NAME":
            imports.append(value)
        elif action == "STORE_SUBSCR":
            balance[last_string] -= 1
        if isinstance(value, str) and not action.startswith("LOAD_CLOSURE"):
            balance[value] += action.startswith("LOAD") - action.startswith("STORE")
            last_string = value if action == "LOAD_CONST" else last_string
    consumed = set(+balance)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = reads(constant)
            names += inner.globals
            imports += inner.imports
            attributes |= inner.attributes
            consumed |= inner.consumed
        else:
            items = constant if isinstance(constant, tuple) else (constant,)
            attributes.update(item for item in items if isinstance(item, str))
    attributes |= REFLECTION.intersection(names)
    return Reads((*dict.fromkeys(names),), (*imports,), frozenset(attributes), frozenset(consumed))


def dotted(function: FunctionType) -> Iterator[tuple[str, object]]:
    """What the function reads from modules, such as ``np.random.rand``, with its spelling."""
    known, codes = function.__globals__ | closure(function), [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        path, value = "", None
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                path, value = step.argval, known.get(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
                path, value = f"{path}.{step.argval}", vars(value).get(step.argval)
            elif step.opname != "EXTENDED_ARG":
                value = None
            if value is not None:
                yield path, value


def closure(function: FunctionType) -> dict[str, Any]:
    """The variables that a function closes over and that have a value."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def defaults(function: FunctionType) -> tuple[Any, ...]:
    return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()


def bound_parts(node: object) -> tuple[object, ...]:
    """What a method, a partial or a property calls, and with what."""
    if isinstance(node, MethodType):
        return node.__func__, node.__self__
    if isinstance(node, partial):
        return node.func, node.args, *node.keywords.items()
    if isinstance(node, staticmethod | classmethod):
        return (node.__func__,)
    return (node.fget,) if isinstance(node, property) else ()
