"""Finds code that tests a named axis in a way that JAX answers wrongly, without an error.

To JAX, ``time == 1`` is false and ``time % 2`` is true, whatever ``time`` will be. So the user's
code is watched while it is traced. An equality that depends on the size is refused at once. A truth
test calls nothing that could be seen, so for each size that may be zero the code is traced again at
fixed sizes that make it zero, and must take the same path.
"""

import ast
import operator
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import numpy as np
from jax.errors import InconclusiveDimensionOperation

from modkit.core.abstract.symbolic_sizes import Assumptions
from modkit.errors import ShapeError
from modkit.types.tensor_type import is_symbolic

_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\()")
_OPERATORS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": np.maximum,
    "min": np.minimum,
}
_SIZES = np.arange(1, 2**17 + 1)
"""The sizes that are tried for one axis."""
_OTHER_SIZES = (32, 224, 3)
"""The sizes that are tried for the other axes meanwhile."""


class Record:
    """What the user's code did in one trace. Installed ``packages`` count as the user's too."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._running: dict[FrameType, tuple[int, list[int]]] = {}
        self._hashed: defaultdict[str, set[str]] = defaultdict(set)
        self.paths: defaultdict[CodeType, list[list[int]]] = defaultdict(list)
        """For each call of a function, the offsets of the instructions that it ran."""
        self.numbers: dict[tuple[CodeType, int, int, CodeType], dict[Any, Any]] = {}
        """The plain numbers passed in each call, by the caller, its progress and the callee."""
        self.equalities: list[tuple[Any, Any, str]] = []
        """Both sides of each ``==`` or ``!=`` on a named axis, and its line."""
        self.suspects: dict[tuple[str, int], str] = {}
        """Each expression of named axes with a value that the code may test it for, and a line."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before settrace
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _is_users(self, frame: FrameType) -> bool:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = str(frame.f_globals.get("__file__", frame.f_code.co_filename))
        installed = file.startswith((*_INSTALLED, "<frozen")) or "site-packages" in file
        library = package == "modkit" or package.startswith("namedtuple_")
        return not library and (package in self._packages or not installed)

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if self._is_users(frame):
            calls = self.paths[frame.f_code]
            calls.append([])
            self._running[frame] = len(calls), calls[-1]
            frame.f_trace = self._on_instruction  # before the next line, for Python 3.13
            frame.f_trace_opcodes = True
            return self._on_instruction
        if (caller := frame.f_back) is None or caller not in self._running:
            return None
        code, given = frame.f_code, list(frame.f_locals.values())
        if code.co_name in ("__eq__", "__ne__") and len(given) == 2 and is_symbolic(given[0]):
            self.equalities.append((given[0], given[1], _line(caller)))
        elif code.co_name == "__hash__" and is_symbolic(given[0]):  # a set's or a dict's lookup
            for key in _keys_near(caller):
                self.suspects.setdefault((str(given[0]), key), _line(caller))
            for other in self._hashed[_line(caller)] - {str(given[0])}:  # as in len(set(x.shape))
                self.suspects.setdefault((f"{given[0]} - ({other})", 0), _line(caller))
            self._hashed[_line(caller)].add(str(given[0]))
        number, path = self._running[caller]
        call = caller.f_code, number, len(path), code
        self.numbers.setdefault(call, dict(_numbers_in(given, ())))
        frame.f_trace_lines = False
        return self._on_return

    def _on_instruction(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "opcode":
            self._running[frame][1].append(frame.f_lasti)
        elif event == "return":
            del self._running[frame]
        return self._on_instruction

    def _on_return(self, frame: FrameType, event: str, value: object) -> Any:
        if event == "return" and frame.f_back:
            for size in value if type(value) is tuple else (value,):
                if is_symbolic(size) and not _are_unequal(size, 0):
                    self.suspects.setdefault((str(size), 0), _line(frame.f_back))
        return self._on_return

    def agrees_with(self, fixed: "Record") -> bool:
        """Whether a trace at fixed sizes went the same way. JAX's caches may have skipped parts."""
        for code in self.paths.keys() & fixed.paths.keys():
            ours, theirs = self.paths[code], fixed.paths[code]
            # How often a library calls a function that never branches says nothing.
            if ours != theirs and any(path != ours[0] for path in ours + theirs):
                return False
        return all(
            repr(fixed.numbers.get(call, {}).get(place, number)) == repr(number)
            for call, numbers in self.numbers.items()
            for place, number in numbers.items()
        )


def check(
    record: Record,
    names: Sequence[str],
    assumed: Assumptions,
    example: Mapping[str, int],
    agrees_at: Callable[[dict[str, int]], bool | None],
) -> None:
    """Raise unless the recorded trace is right for every size of the axes with these names.

    ``agrees_at`` traces at fixed sizes and compares. It gives None if the model refuses them.
    """
    for left, right, line in record.equalities:
        comparable = isinstance(right, int | float | np.number) or (
            is_symbolic(right) and right.scope is left.scope
        )
        if comparable and left != right and not _are_unequal(left, right):
            raise _refusal(f"{line} asks whether {left} == {right}")
    verdicts: dict[tuple[int, ...], bool | None] = {}
    for (size, value), line in record.suspects.items():
        agreed = 0
        for sizes in islice(_solutions(size, value, names, assumed, example), 12):
            if (key := tuple(sizes.values())) not in verdicts:
                verdicts[key] = agrees_at(sizes)
            if verdicts[key] is False:
                at = ", ".join(f"{name} = {sizes[name]}" for name in dict.fromkeys(axes_in(size)))
                raise _refusal(
                    f"the model does something else at {at}, where {size}, of {line}, is {value}"
                )
            if (agreed := agreed + bool(verdicts[key])) == 2:
                break


def axes_in(size: object) -> list[str]:
    """The names in a size such as ``2*time + 1``."""
    return _NAME.findall(str(size))


def evaluate(size: object, sizes: Mapping[str, Any]) -> Any:
    """A size as JAX prints it, worked out for these numbers or arrays of numbers."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(function), operands):
                return _OPERATORS[function](*map(value, operands))
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
        constant = ast.literal_eval(node)
        return sizes[constant] if isinstance(constant, str) else constant

    quoted = _NAME.sub(lambda name: repr(name[0]), str(size).replace("^", "**"))
    with np.errstate(divide="ignore"):
        return value(ast.parse(quoted.strip(), mode="eval").body)


def _solutions(
    size: str, value: int, names: Sequence[str], assumed: Assumptions, example: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Sizes for the axes, within the assumptions, at which ``size`` has that value."""
    for other in _OTHER_SIZES:
        start = {name: example.get(name, other) for name in names}
        for name in dict.fromkeys(axes_in(size)):
            trial = start | {name: _SIZES}
            fits = evaluate(size, trial) == value
            for left, relation, right in (re.split(" ([<>]=) ", each) for each in assumed):
                gap = evaluate(left, trial) - evaluate(right, trial)
                fits &= gap >= 0 if relation == ">=" else gap <= 0
            if (found := _SIZES[fits]).size:
                for chosen in dict.fromkeys((found[abs(found - other).argmin()], found[0])):
                    yield start | {name: int(chosen)}


def _are_unequal(left: Any, right: Any) -> bool:
    """Whether JAX can prove that two sizes never meet."""
    for compare in operator.gt, operator.lt:
        with suppress(InconclusiveDimensionOperation, TypeError):
            if compare(left, right) is True:
                return True
    return False


def _keys_near(frame: FrameType) -> set[int]:
    """The integers that a function might look a size up among."""
    named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
    own = getattr(frame.f_locals.get("self"), "__dict__", {}).values()
    keys = {1, 2}
    for value in (*frame.f_code.co_consts, *frame.f_locals.values(), *named, *own):
        parts = islice(value, 8) if isinstance(value, dict | set | frozenset | tuple) else [value]
        keys.update(part for part in parts if type(part) is int)
    return keys


def _numbers_in(value: Any, place: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    if type(value) in (bool, int, float):
        yield place, value
    elif type(value) in (tuple, list, dict) and len(place) < 4:
        for key, part in value.items() if type(value) is dict else enumerate(value):
            yield from _numbers_in(part, (*place, key))


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"


def _refusal(finding: str) -> ShapeError:
    return ShapeError(
        f"{finding}, and one program cannot be right for every size. Pass an mk.TensorType in "
        "which that axis is fixed, or has a form that settles it, such as '2*n' or 'n + 1'."
    )
