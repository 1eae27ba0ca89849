"""Refuses attributes that a module could neither train nor save."""

import inspect
from collections.abc import Mapping
from types import GeneratorType

from modkit.core.module import error_hints
from modkit.core.objects import ARRAYS, ATOMS, SEQUENCES, ModuleBase, join, owned_parts
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.computed import Computed
from modkit.errors import ArgumentTypeError

_SWITCHES = frozenset({"frozen", "requires_grad", "trainable"})
_NEEDED_METHODS = frozenset(
    {"buffers", "children", "eval", "modules", "parameters", "state_dict", "train"}
)


def check_class(kind: type) -> None:
    """Refuse a layer in a class's body. An annotated one is a dataclass's field, or a ClassVar."""
    for name, value in vars(kind).items():
        if isinstance(value, PARTS) and name not in inspect.get_annotations(kind):
            raise ArgumentTypeError(
                f"{kind.__name__}.{name} is set on the class, so it would be neither trained nor "
                f"saved. Set self.{name} in __init__, or annotate it as a ClassVar on purpose."
            )


def check_name(module: ModuleBase, name: str, value: object) -> None:
    """Refuse to hide a method, or to set another library's switch, which nothing would read."""
    kind = type(module)
    if name in getattr(module, "_parametrized", ()):
        raise ArgumentTypeError(
            f"{kind.__name__}.{name} is parametrized: assign to {name}.value, or first call "
            "nn.utils.parametrize.remove_parametrizations"
        )
    if name in _NEEDED_METHODS and (isinstance(value, PARTS) or not callable(value)):
        raise ArgumentTypeError(
            f"setting {kind.__name__}.{name} would hide the method {name}(). Call that, or use "
            "another name."
        )
    if name in _SWITCHES and not (
        hasattr(module, name) or any(error_hints.methods_naming(kind, name))
    ):
        raise ArgumentTypeError(
            f"setting {kind.__name__}.{name} would have no effect: use .freeze() or .unfreeze()"
        )


def check_attribute(module: ModuleBase, name: str, value: object) -> None:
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
            if path == "inplace" and (cure := error_hints.build_first(kind.__name__, node)):
                raise ArgumentTypeError(f"{kind.__name__} got an array for inplace{cure}")
            raise ArgumentTypeError(
                f"{where} is a bare array. Wrap it in mk.Parameter if it is trained, or else in "
                "mk.Buffer."
            )
        if isinstance(node, Computed):
            raise ArgumentTypeError(
                f"{where} is a parametrized or adapted weight, which is computed on each use and "
                "cannot be tied. Keep its layer, and read the weight from that in forward."
            )
        if library := error_hints.library_of(node):
            raise ArgumentTypeError(
                f"{where} is {library}'s {type(node).__name__}, which would be neither trained nor "
                "saved. Use modkit.nn for a layer, and mk.Parameter or mk.Buffer for a tensor."
            )
        if isinstance(node, GeneratorType | map):
            raise ArgumentTypeError(f"{where} is used up after one pass: make it a list")
        if isinstance(node, set | frozenset):
            if any(isinstance(item, PARTS) for item in node):
                raise ArgumentTypeError(f"{where} keeps layers in a set, which has no order")
        elif isinstance(node, (*SEQUENCES, Mapping)):
            stack.extend((join(path, key), part) for key, part in owned_parts(node))
