"""What a module's attribute may hold."""

from collections.abc import Mapping

from modkit.core import habits
from modkit.core.cells import PARTS, Cell
from modkit.core.nodes import ARRAYS, ATOMS, SEQUENCES, Branch, join, owned_parts
from modkit.errors import ArgumentTypeError


def check_attribute(module: Branch, name: str, value: object) -> None:
    """Refuse what could be neither trained nor saved, at any depth of lists, tuples and dicts."""
    seen: set[int] = set()
    stack = [(name, value)]
    while stack:
        path, node = stack.pop()
        if type(node) in ATOMS or id(node) in seen:
            continue
        seen.add(id(node))
        where = f"{type(module).__name__}.{path}"
        if isinstance(node, ARRAYS):
            if isinstance(vars(module).get(path), Cell):
                raise ArgumentTypeError(
                    f"{where} is an mk.Parameter or an mk.Buffer: assign to {path}.value"
                )
            kind = type(module)
            if path == "inplace" and (cure := habits.build_first(kind.__name__, node)):
                raise ArgumentTypeError(f"{kind.__name__} got an array for inplace{cure}")
            raise ArgumentTypeError(
                f"{where} is a bare array. Wrap it in mk.Parameter if it is trained, or else in "
                "mk.Buffer."
            )
        if library := habits.library_of(node):
            raise ArgumentTypeError(
                f"{where} is {library}'s {type(node).__name__}, which would be neither trained nor "
                "saved. Use modkit.nn for a layer, and mk.Parameter or mk.Buffer for a tensor."
            )
        if isinstance(node, set | frozenset):
            if any(isinstance(item, PARTS) for item in node):
                raise ArgumentTypeError(f"{where} keeps layers in a set, which has no order")
        elif isinstance(node, (*SEQUENCES, Mapping)):
            stack.extend((join(path, key), part) for key, part in owned_parts(node))
