"""What a function's bytecode does with each of its variables.

A *use* is the steps that the code takes from a variable: ``config.loss["gain"]`` takes an attribute
and then an item. Where the steps end, the value is used in a way that is not followed, such as
being passed to a function, so all of it may matter. A last step can say that less does.
"""

import dis
import enum
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple, TypeAlias


class Take(enum.Enum):
    """The kinds of step."""

    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    """With a constant key."""
    KEYED_CALL = enum.auto()
    """A call of ``get`` with a constant key."""
    IDLE_CALL = enum.auto()
    """A call of a method whose result is dropped, as in ``log.append(x)``."""
    LENGTH = enum.auto()
    ANY_ATTRIBUTE = enum.auto()
    """``getattr`` with a computed name, a comparison or an f-string."""
    NOTHING = enum.auto()
    """The value is only written to, or compared with None."""


Use: TypeAlias = tuple[tuple[Take, Any], ...]
Uses: TypeAlias = defaultdict[str, list[Use]]

_REFLECTION = frozenset({"__dict__", "__getattribute__", "format", "deepcopy", "asdict", "astuple"})
"""The names through which code reads attributes that it does not spell out."""
_REFLECTIVE_GLOBALS = frozenset({"attrgetter", "copy", "replace", "repr", "str", "vars"})
"""More of them, which are harmless as the methods of a local array or string."""
_WRITERS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "update"})
_TAKERS = frozenset({"pop", "popitem", "popleft", "setdefault"})
_BY_NAME = ("getattr", "hasattr")
_CALLS = ("CALL", "CALL_KW")
_READ_WHOLE = ("COMPARE_OP", "CONTAINS_OP", "CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE")
_ALIASES = {
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_DEREF": "LOAD_FAST",
    "LOAD_CLASSDEREF": "LOAD_FAST",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_FAST",
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_SUPER_ATTR": "IMPORT_FROM",
}


@dataclass
class Reads:
    """What one code object reads and writes. Functions defined inside it have their own."""

    globals: Uses = field(default_factory=lambda: defaultdict(list))
    variables: Uses = field(default_factory=lambda: defaultdict(list))
    """The uses of parameters, local variables and closure variables."""
    attributes: Uses = field(default_factory=lambda: defaultdict(list))
    """The uses of each attribute that it reads, of whatever object."""
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    """Each module's name, with dots in front if it is relative, and the names taken from it."""
    reflective: bool = False
    """Whether it may read attributes that it does not name, of objects that it is given."""
    assigned: set[object] = field(default_factory=set)
    """The globals, closure variables, attributes and keys that it assigns to."""
    edited: set[object] = field(default_factory=set)
    """The names whose values the code may edit in place."""
    edits_aliases: bool = False
    """Whether it edits a local variable's container that it has not built itself."""
    consumed: set[object] = field(default_factory=set)
    """The names that it loads more often than it stores them, unlike a mere counter's."""


class _Op(NamedTuple):
    name: str
    value: Any = None
    effect: int = 0
    """On the depth of the stack."""
    joins: bool = False
    """Whether a jump leads here, so that the stack may hold something else."""
    jumps: bool = False
    shown: str = ""


def _operations(code: CodeType) -> list[_Op]:
    """The instructions, with the differences between versions of Python smoothed out."""
    found, joins, cells = [], False, {*code.co_cellvars, *code.co_freevars}
    for step in dis.get_instructions(code):
        name, value = step.opname.replace("_BORROW", ""), step.argval
        joins |= step.is_jump_target
        if name in ("EXTENDED_ARG", "PRECALL", "KW_NAMES", "NOP"):
            continue
        if name.endswith("_FAST") and isinstance(value, tuple):  # two instructions in one
            for part, variable in zip(name.split("_FAST")[:2], value, strict=True):
                loads = part.endswith("LOAD")
                action = "LOAD_CLOSURE" if variable in cells else "LOAD_FAST"
                found.append(_Op(action if loads else "STORE_FAST", variable, 2 * loads - 1, joins))
                joins = False
            continue
        effect = -value - 1 if name == "CALL" else dis.stack_effect(step.opcode, step.arg)
        if name == "LOAD_ATTR" and sys.version_info >= (3, 12) and effect:
            name = "LOAD_METHOD"
        elif name == "LOAD_FAST" and value in cells:  # to be captured, and not used here
            name = "LOAD_CLOSURE"
        elif name == "BINARY_OP" and step.argrepr == "[]":
            name = "BINARY_SUBSCR"
        jumps = step.opcode in dis.hasjrel
        found.append(_Op(_ALIASES.get(name, name), value, effect, joins, jumps, step.argrepr))
        joins = False
    return [*found, *[_Op("END", jumps=True)] * 4]


def _consumer(ops: list[_Op], index: int, floor: int) -> tuple[int, int]:
    """The first instruction after ``index`` that lowers the stack to ``floor``, and that depth.

    Depths are relative to the stack after ``index``. At a jump the search gives up, and returns
    the index of the jump.
    """
    depth = 0
    while True:
        index += 1
        depth += ops[index].effect
        if ops[index].jumps or depth <= floor:
            return index, depth


def _is_constant_argument(ops: list[_Op], index: int) -> bool:
    if ops[index].name != "LOAD_CONST" or ops[index].joins:
        return False
    end, depth = _consumer(ops, index, 0)
    return ops[end].name in _CALLS and depth < 0


def _use_from(ops: list[_Op], start: int) -> tuple[Use, int]:
    """The use of the value that is on the stack before ``start``, and the index after its steps."""
    steps: list[tuple[Take, Any]] = []
    at = start
    while not (op := ops[at]).joins:
        after = ops[at + 1]
        if op.name == "LOAD_ATTR":
            steps.append((Take.ATTRIBUTE, op.value))
            at += 1
        elif op.name == "LOAD_CONST" and after.name == "BINARY_SUBSCR" and not after.joins:
            steps.append((Take.ITEM, op.value))
            at += 2
        elif op.name == "LOAD_METHOD":
            steps.append((Take.ATTRIBUTE, op.value))
            call, _ = _consumer(ops, at, -1)
            if ops[call].name in _CALLS and ops[call + 1].name == "POP_TOP":
                steps.append((Take.IDLE_CALL, None))
            elif op.value == "get" and _is_constant_argument(ops, at + 1):
                steps.append((Take.KEYED_CALL, after.value))
            return tuple(steps), at + 1
        else:
            break
    if not op.joins and (last := _last_step(ops, start, at)):
        steps.append(last)
    return tuple(steps), at


def _last_step(ops: list[_Op], start: int, at: int) -> tuple[Take, Any] | None:
    """What is done with a value that the instructions from ``start - 1`` up to ``at`` load."""
    op, after, third = ops[at : at + 3]
    before, load = ops[start - 2], ops[start - 1]
    # Loading a global in order to call it pushes two values.
    is_first_argument = before.name == "LOAD_GLOBAL" and before.effect == 2 and load.effect == 1
    callee = before.value if is_first_argument and not load.joins else None
    if callee == "len" and op.name == "CALL" and op.value == 1:
        return Take.LENGTH, None
    if callee in _BY_NAME and _is_constant_argument(ops, at):
        return Take.ATTRIBUTE, op.value
    simple = op.name in ("LOAD_CONST", "LOAD_FAST", "LOAD_GLOBAL")
    if (
        op.name == "STORE_ATTR"
        or op.name.endswith("_NONE")
        or (op.name == "LOAD_CONST" and op.value is None and after.name == "IS_OP")
        or (op.name == "COPY" and op.value == 1 and after.name == "LOAD_ATTR")  # a.b += 1
        or (simple and after.name == "STORE_SUBSCR")
        or (simple and after.name == third.name == "COPY" and after.value == third.value == 2)
    ):
        return Take.NOTHING, None
    if callee in _BY_NAME:
        end, depth = _consumer(ops, at - 1, 0)
        if ops[end].name in _CALLS and depth == -2:  # getattr's own call, and no inner one
            return Take.ANY_ATTRIBUTE, None
    if op.name in _READ_WHOLE or (simple and after.name == "COMPARE_OP"):
        return Take.ANY_ATTRIBUTE, None
    return None


def _is_only_updated(ops: list[_Op], index: int) -> bool:
    """Whether the variable that is loaded here is the target of ``+=`` or the like."""
    end, depth = _consumer(ops, index, 0)
    return ops[end].name == "BINARY_OP" and ops[end].shown.endswith("=") and depth == 0


def _is_sought_name(ops: list[_Op], index: int) -> bool:
    """Whether this is the string in ``"name" in value``, which a namespace looks up."""
    is_string = ops[index].name == "LOAD_CONST" and isinstance(ops[index].value, str)
    return is_string and ops[_consumer(ops, index, 0)[0]].name == "CONTAINS_OP"


@lru_cache(maxsize=4096)
def reads(code: CodeType) -> Reads:
    """Analyse a code object."""
    found, ops = Reads(), _operations(code)
    balance: Counter[object] = Counter()
    last_string, computed_names, followed_until = "", 0, 0
    for index, op in enumerate(ops):
        if op.name in ("LOAD_GLOBAL", "LOAD_FAST") and not _is_only_updated(ops, index):
            use, followed_until = _use_from(ops, index + 1)
            is_global = op.name == "LOAD_GLOBAL"
            (found.globals if is_global else found.variables)[op.value].append(use)
            _note_use(found, use)
            computed_names += is_global and op.value in _BY_NAME
            if is_global or op.value in code.co_freevars:
                is_type = op.value == "str" and op.effect == 1  # as in isinstance(name, str)
                names = [None if is_type else op.value, *(key for _, key in use[:1])]
                found.reflective |= not _REFLECTIVE_GLOBALS.isdisjoint(names)
            is_direct = ops[followed_until - 1].name != "LOAD_METHOD"  # and not a method's result
            if is_direct and ops[index - 1].value in _BY_NAME and not ops[followed_until].joins:
                kind = (_last_step(ops, index + 1, followed_until) or (None,))[0]
                computed_names -= kind is Take.ATTRIBUTE or (
                    use == ((Take.ANY_ATTRIBUTE, None),)
                    and (is_global or op.value in code.co_freevars)
                )
            if _edits(use, ops, followed_until):
                found.edited.update([op.value, *(key for _, key in use)])
                is_local = not (is_global or op.value in code.co_freevars)
                direct = sum(kind is not Take.IDLE_CALL for kind, _ in use) <= 1
                found.edits_aliases |= is_local and direct and not _is_built(ops, op.value)
        elif op.name in ("LOAD_ATTR", "LOAD_METHOD") and index >= followed_until:
            updated = ops[index - 1].name == "COPY" and ops[index - 1].value == 1
            use, followed_until = _use_from(ops, index)
            if not updated:
                _note_use(found, use or ((Take.ATTRIBUTE, op.value),))
        elif op.name == "IMPORT_FROM" or _is_sought_name(ops, index):
            found.attributes[op.value].append(())
        elif op.name == "IMPORT_NAME":
            level, names = ops[index - 2].value, ops[index - 1].value
            found.imports.append(("." * level + op.value, names or ()))
            found.reflective |= not _REFLECTIVE_GLOBALS.isdisjoint([op.value, *(names or ())])
        elif op.name in ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR") or (
            op.name == "STORE_DEREF" and op.value in code.co_freevars
        ):
            found.assigned.add(op.value)
        elif op.name == "STORE_SUBSCR":
            balance[last_string] -= 1
            found.assigned.add(last_string)
        if isinstance(op.value, str) and op.name != "LOAD_CLOSURE":
            balance[op.value] += op.name.startswith("LOAD") - op.name.startswith("STORE")
            last_string = op.value if op.name == "LOAD_CONST" else last_string
    if "super" in found.globals and code.co_argcount:
        found.variables[code.co_varnames[0]].append(())
    if "MATCH_CLASS" in (op.name for op in ops) or not _REFLECTION.isdisjoint(code.co_names):
        found.reflective = True
    found.reflective |= computed_names > 0
    found.consumed = set(+balance)
    return found


def _note_use(found: Reads, use: Use) -> None:
    for position, (kind, name) in enumerate(use):
        if kind is Take.ATTRIBUTE:
            found.attributes[name].append(use[position + 1 :])


def _edits(use: Use, ops: list[_Op], end: int) -> bool:
    """Whether the use, whose steps end at ``end``, may change a container."""
    names = {name for kind, name in use if kind is Take.ATTRIBUTE}
    stores_item = ops[end + 1].name in ("STORE_SUBSCR", "DELETE_SUBSCR", "COPY")
    return stores_item or (Take.IDLE_CALL, None) in use or not names.isdisjoint(_WRITERS | _TAKERS)


def _is_built(ops: list[_Op], variable: str) -> bool:
    """Whether the local variable only ever gets a new list, dict or set."""
    sources = [a.name for a, b in pairwise(ops) if b.name == "STORE_FAST" and b.value == variable]
    return bool(sources) and all(name.startswith(("BUILD_", "LIST_")) for name in sources)


def only_writes(use: Use) -> bool:
    """Whether a use of a built-in container reads nothing from it."""
    is_method = bool(use) and use[0][0] is Take.ATTRIBUTE
    return is_method and (use[0][1] in _WRITERS or use[1:] == ((Take.IDLE_CALL, None),))
