"""The two passes: the module's own code with its real values, then each definition in general."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import cast

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.objects import Class, Coroutine, Descriptor, Function, Instance, Maybe
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.sources import Definition, bound_names, own_nodes
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, calls, classes, statements, symbolic_args
from modkit.shapes.state.display import quote
from modkit.shapes.state.escape import forget, written_by
from modkit.shapes.state.facts import Origin
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import Frame
from modkit.shapes.state.machine import Machine, OutOfFuel
from modkit.shapes.state.submodules import named_modules

_CONCRETE_FUEL, _SYMBOLIC_FUEL = 1_000_000, 100_000
_FILE_FUEL, _LEAST_FUEL = 2_000_000, 3_000
"""The steps for a whole file, and the steps that each entry point still gets after that."""

_NOT_BUILT_BY_INIT = {"typing.NamedTuple", "typing.TypedDict", "enum.Enum", "enum.IntEnum"}
_CONSTRUCTORS = ("__init__", "__post_init__")


class Passes:
    """Runs a module's top level with its real values, and then each definition with symbols."""

    def __init__(self, m: Machine) -> None:
        self.m, self.left = m, _FILE_FUEL
        self.subclasses: dict[Class, list[Class]] = {}
        self.too_long: dict[int, str] = {}
        """By line, the name of each definition whose check ran out of steps."""

    def run(self, definitions_too: bool) -> None:
        """Check the module. Without ``definitions_too``, only what its top level runs."""
        m = self.m
        frame = Frame(m.subject.scope, 0)
        frame.root = True
        m.push(frame)
        for statement in m.subject.source.tree.body:
            if not self._attempt(partial(self._run_statement, statement), _CONCRETE_FUEL):
                self._attempt(partial(statements.give_up, m, statement), _LEAST_FUEL)
        m.pop()
        self._note_assumptions()
        if not definitions_too:
            return
        self._forget_changing_globals()
        definitions = list(dict.fromkeys(m.definitions))
        functions = [each for each in definitions if isinstance(each, Function) and not each.owner]
        for function in functions:
            if not _has_parameters(function) and not m.coverage.has_run(function):
                self._trial(partial(self._check_function, function, []), _CONCRETE_FUEL)
        m.coverage.is_open = False
        # Decided now, because the symbolic pass constructs classes too.
        unproven = {cls: self._unproven(cls) for cls in definitions if isinstance(cls, Class)}
        for cls in unproven:
            for ancestor in cls.mro[1:]:
                self.subclasses.setdefault(ancestor, []).append(cls)
        for function in functions:
            if _has_parameters(function) and not m.coverage.is_complete(function):
                self._trial(partial(self._check_function, function, []), _SYMBOLIC_FUEL)
        for cls, members in unproven.items():
            if members:
                self._trial(partial(self._check_class, cls, members), _SYMBOLIC_FUEL)
        self._note_too_long()

    def _note_too_long(self) -> None:
        """Add one note for all the definitions that ran out of steps."""
        if not self.too_long:
            return
        path, (first, *others) = self.m.subject.source.path, sorted(self.too_long)
        more = f", like {len(others)} more in this file" if others else ""
        text = f"{self.too_long[first]} takes too many steps to be checked to its end{more}"
        self._stopped(Note(path, first, text))
        self.m.settings.unfinished.update((path, line) for line in others)

    def _stopped(self, note: Note) -> None:
        self.m.settings.problems[f"{note.path}:{note.line}"] = note
        self.m.settings.unfinished.add((note.path, note.line))

    def _enter(self, definition: Function | Class, run: Callable[[], Value]) -> None:
        """Run a definition as an entry point, and remember it if the steps run out."""
        try:
            if type(result := run()) is Coroutine:
                calls.awaited(self.m, result)
        except OutOfFuel:
            self.too_long[definition.node.lineno if definition.node else 1] = definition.name
            raise

    def _run_statement(self, statement: ast.stmt) -> None:
        """Run a top-level statement, and say so if a part of it is left unchecked."""
        m, path = self.m, self.m.subject.source.path
        try:
            statements.run_block(m, [statement])
        except OutOfFuel:
            text = "this takes too many steps to follow, so the rest of it is not checked"
            self._stopped(Note(path, statement.lineno, text))
            raise
        except Failure as failure:
            kind = failure.error.kind
            if failure.chain and kind and kind not in (SystemExit, RecursionError):
                path, node = failure.chain[-1]
                text = f"nothing after {quote(node)} is checked, since it raises {kind.__name__}"
                if not m.findings.has_failures():
                    self._stopped(Note(path, node.lineno, text))
            raise

    def _attempt(self, run: Callable[[], object], fuel: int) -> bool:
        """Run for at most ``fuel`` steps, and return whether the run finished."""
        m = self.m
        outer, given = m.fuel, max(min(fuel, self.left), _LEAST_FUEL)
        m.fuel, m.recursions = given, 0
        try:
            run()
        except (Failure, OutOfFuel):
            return False
        except Exception as fault:  # A fault of the checker must not stop mypy.
            m.findings.fault(fault, m.chain())
            return False
        finally:
            self.left -= given - m.fuel
            m.fuel = outer
            for failure in m.deferred:
                if failure.reportable:
                    m.findings.failed(failure)
            m.deferred.clear()
        return True

    def _trial(self, run: Callable[[], object], fuel: int) -> None:
        """Run an entry point, then undo its writes. Only its findings stay."""
        mark = self.m.heap.branch()
        self.m.findings.makers.clear()
        self._attempt(run, fuel)
        self.m.heap.rewind(mark)

    def _forget_changing_globals(self) -> None:
        """Forget the globals that can change, since a function may be called at any time."""
        m, source = self.m, self.m.subject.source
        counts = Counter(name for node in source.tree.body for name in _assigned(node))
        writes = source.writes
        rebound = writes.rebound | {name for name, count in counts.items() if count > 1}
        forget(m, *written_by(m, writes._replace(rebound=rebound), m.subject.scope))
        for module in list(m.modules.found.values()):
            if module and module is not m.subject and not module.is_library:
                forget(m, *written_by(m, module.source.function_writes, module.scope))

    def _check_function(self, function: Function, given: list[Value]) -> None:
        m = self.m
        arguments = symbolic_args.general_arguments(m, function, given)
        if _only_builds(function, arguments):
            return
        args = [*given, *arguments.args]
        self._enter(function, partial(calls.call, m, function, args, arguments.kwargs))
        self._note_assumptions()

    def _note_assumptions(self) -> None:
        for pair, otherwise in self.m.facts.assumptions().items():
            self.m.findings.assumed(pair, otherwise)

    def _unproven(self, cls: Class) -> dict[str, Value]:
        """The methods of a class that the concrete pass has not run completely."""
        m = self.m
        members: dict[str, Value] = {}
        for owner in reversed([cls] if cls.opaque else cls.mro):
            members |= owner.scope
        instances = m.findings.instances(cls)
        return {
            name: member
            for name, member in members.items()
            if type(function := _function_of(member)) is Function
            and function.module is m.subject
            and not (instances and m.coverage.is_complete(function, instances))
        }

    def _check_class(self, cls: Class, members: dict[str, Value]) -> None:
        plain = not cls.opaque and cls.outside.isdisjoint(_NOT_BUILT_BY_INIT)
        spent_at = self.left - _SYMBOLIC_FUEL  # Its methods call each other, so they share fuel.
        instance = self._specimen(cls) if plain and not cls.is_holder else UNKNOWN
        for name, member in members.items():
            if name not in _CONSTRUCTORS or instance is UNKNOWN:
                kind = member.kind if type(member) is Descriptor else "method"
                receiver = UNKNOWN if kind == "classmethod" else instance
                given = [] if kind == "staticmethod" else [receiver]
                check = partial(self._check_function, cast(Function, _function_of(member)), given)
                self._trial(check, self.left - spent_at)

    def _specimen(self, cls: Class) -> Value:
        """Build an instance from symbolic arguments, to stand for every instance of its class."""
        m = self.m
        instance = m.specimen = classes.blank(m, cls)
        for other in self.subclasses.get(cls, ()):
            instance.attrs.update(
                {name: UNKNOWN for name in other.scope if _is_overridable(cls, name)}
            )
        initialise = cls.find("__init__")
        if type(initialise) is Function:
            if initialise.module.is_library:
                return UNKNOWN
            given = symbolic_args.general_arguments(
                m, initialise, [instance], initialise.owner or cls
            )
        else:
            owner = next((each for each in cls.mro if each.fields is not None), cls)
            given = symbolic_args.Arguments(
                [], symbolic_args.general_fields(m, cls, Origin("parameter", owner))
            )
        bound = attributes.get(m, instance, "__init__")
        construct = partial(calls.call, m, bound, *given)
        if not self._attempt(partial(self._enter, cls, construct), _SYMBOLIC_FUEL):
            return UNKNOWN
        self._note_assumptions()
        self._age(instance)
        return instance

    def _age(self, instance: Instance) -> None:
        """Forget the attributes that code other than a constructor may have changed since."""
        m = self.m
        parts = [module for _, module in named_modules(instance)]
        parts += [v for part in parts for v in part.attrs.values() if type(v) is Instance]
        for part in dict.fromkeys(parts):
            protocol = part.cls.protocol
            if protocol and protocol.mode_flag:
                m.heap.set(part.attrs, protocol.mode_flag, Maybe())
            sources = {m.subject, *(c.scope.module for c in part.cls.mro)}
            changing = set().union(*(s.source.set_later for s in sources if not s.is_library))
            for name in sorted(changing):
                if name in part.attrs or name in part.cls.scope:
                    forget(m, part.attrs.get(name))
                    m.heap.set(part.attrs, name, UNKNOWN)


def _has_parameters(function: Function) -> bool:
    arguments = function.node.args
    return bool(arguments.posonlyargs or arguments.args or arguments.kwonlyargs)


def _only_builds(function: Function, arguments: symbolic_args.Arguments) -> bool:
    """Whether a function only passes ``**kwargs`` on, as ``resnet50(**kwargs)`` does.

    Such a function is slow to follow and shows little, since its caller can change any size.
    """
    passes_on = function.node.args.kwarg and any(
        isinstance(node, ast.keyword) and node.arg is None for node in own_nodes(function.node)
    )
    is_factory = passes_on and function.owner is None
    return bool(is_factory) and not any(type(each) is Array for each in arguments.args)


def _function_of(member: Value) -> Value:
    return member.function if type(member) is Descriptor else member


def _assigned(statement: ast.stmt) -> set[str]:
    is_code = isinstance(statement, Definition | ast.ClassDef | ast.Import | ast.ImportFrom)
    return set() if is_code else bound_names(statement)


def _is_overridable(cls: Class, name: str) -> bool:
    """Whether a subclass's member of this name makes the base class's value unreliable."""
    return not name.startswith("__") and not (cls.protocol and name == cls.protocol.entry)
