"""Collects what the passes find, and reports each mistake once, on the line that is to blame."""

from __future__ import annotations

import ast
import traceback
from collections.abc import Iterable
from typing import NamedTuple

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import Class, Either, Instance, Site
from modkit.shapes.domain.report import Finding, Note, ShapeAt
from modkit.shapes.domain.values import Unknown, Value
from modkit.shapes.state.display import quote
from modkit.shapes.state.facts import Facts, Origin, parameter_pair, role_of
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.joins import is_vague
from modkit.shapes.state.layer_calls import LayerCalls

_MOST_SHOWN = 6


class _Mistake(NamedTuple):
    chain: tuple[Site, ...]
    message: str
    notes: tuple[Note, ...]
    blamed: int
    callee: Value

    def explains(self, other: _Mistake) -> bool:
        """Whether ``other`` is the same mistake, reached through more callers."""
        return other.chain[-len(self.chain) :] == self.chain


class Findings:
    """The findings about the file at ``path``."""

    def __init__(self, path: str, wants_unknown: bool, wants_shapes: bool) -> None:
        self.path, self.wants_unknown, self.wants_shapes = path, wants_unknown, wants_shapes
        self._shapes: dict[ast.expr, dict[str, tuple[bool, bool]]] = {}
        self._described: set[tuple[ast.expr, Shape, DType]] = set()
        self.faults: list[str] = []
        self.fault_notes: dict[int, Finding] = {}
        self.calls = LayerCalls()
        self.related: set[frozenset[Dim]] = set()
        """Pairs of sizes that the code compares or broadcasts, and so knows may differ."""
        self.compared: set[frozenset[Dim]] = set()
        self.worked: set[Value] = set()
        """The ``(function, layer)`` pairs of which some call has returned without failing."""
        self.unused: set[ast.expr] = set()
        self.makers: dict[Value, Instance] = {}
        """For each shape, the first of modkit's layers to have produced it."""
        self._failures: list[_Mistake] = []
        self._assumptions: list[tuple[tuple[Dim, Dim], _Mistake]] = []
        self._constructions: dict[Class, list[dict[str, Dim]]] = {}
        self._suspects: dict[ast.expr | ast.stmt, _Mistake] = {}
        self._revealed: dict[ast.expr | ast.stmt, list[tuple[bool, str]]] = {}
        self._doubts: dict[ast.expr | ast.stmt, str] = {}
        self._lost: dict[ast.expr, bool] = {}

    def failed(self, failure: Failure) -> None:
        """Record a line that fails whenever it runs."""
        self._failures += self._mistake(failure)

    def has_failures(self) -> bool:
        """Whether some line has been found to fail."""
        return bool(self._failures)

    def assumed(self, pair: tuple[Dim, Dim], otherwise: Failure) -> None:
        """Record a line that works only if the two sizes in ``pair`` are equal."""
        if dims.symbols(pair[0] - pair[1]) not in self.compared:
            self._assumptions += [(pair, mistake) for mistake in self._mistake(otherwise)]

    def _mistake(self, failure: Failure) -> list[_Mistake]:
        if not failure.chain or failure.chain[0].path != self.path:
            return []
        notes = tuple(failure.notes(self.makers))
        return [
            _Mistake(failure.chain, failure.message(), notes, failure.blamed(), failure.callee())
        ]

    def _finding(self, mistake: _Mistake, code: str, message: str, blamed: int) -> Finding:
        chain, notes = mistake.chain, list(mistake.notes)
        while chain[blamed].path != self.path:
            blamed -= 1
        if blamed < len(chain) - 1:
            path, node = chain[-1]
            notes.insert(0, Note(path, node.lineno, f"it fails at {quote(node)}"))
        if blamed > 0:
            path, node = chain[0]
            notes.append(Note(path, node.lineno, f"it is reached from {quote(node)}"))
        return _at(chain[blamed].node, code, message, tuple(notes))

    def constructed(self, cls: Class, facts: Facts, sizes: dict[str, Dim]) -> None:
        """Record the sizes with which a class is constructed."""
        resolved = {name: facts.resolve(size) for name, size in sizes.items()}
        self._constructions.setdefault(cls, []).append(resolved)

    def instances(self, cls: Class) -> int:
        """How often a class has been constructed."""
        return len(self._constructions.get(cls, ()))

    def suspect(self, chain: tuple[Site, ...], message: str) -> None:
        """Record an operation that runs, but is almost surely wrong."""
        own = [position for position, site in enumerate(chain) if site.path == self.path]
        if own:
            self._suspects.setdefault(
                chain[-1].node, _Mistake(chain[own[-1] :], message, (), 0, None)
            )

    def reveal(self, node: ast.expr | ast.stmt, value: Value) -> None:
        """Record a value that is passed to ``reveal_shape``."""
        self._revealed.setdefault(node, []).append((_is_known(value), _described(value)))

    def asserted(self, node: ast.expr | ast.stmt, doubt: str) -> None:
        """Record a visit to ``assert_shape``, with the reason why it cannot be verified, or ''.

        It is reported only if no visit verifies it.
        """
        if self._doubts.get(node) != "":
            self._doubts[node] = doubt

    def watch(self, node: ast.expr, result: Value, operands: Iterable[Value]) -> None:
        """Record an operation's result, for ``[shape-unknown]``.

        The operation is reported if known operands never give it a known result.
        """
        given = list(_leaves(operands))
        if any(type(value) is Array for value in given) and all(map(_is_known, given)):
            arrays = [
                leaf
                for leaf in _leaves([result])
                if isinstance(leaf, Unknown) or type(leaf) is Array
            ]
            self._lost[node] = self._lost.get(node, True) and not _is_known(arrays)

    def saw(self, node: ast.expr, value: Value) -> None:
        """Record the value of an expression, for an editor."""
        if type(value) is Array:
            if (key := (node, value.shape, value.dtype)) in self._described:
                return
            self._described.add(key)
        elif not isinstance(value, tuple | list):
            return
        arrays = [leaf for leaf in _leaves([value]) if type(leaf) is Array]
        if 0 < len(arrays) <= _MOST_SHOWN and len(seen := self._shapes.setdefault(node, {})) < 16:
            is_concrete = all(type(size) is int for array in arrays for size in array.shape)
            seen[_described(value)] = (not _is_known(arrays), is_concrete)

    def shapes(self) -> tuple[ShapeAt, ...]:
        """What `saw` recorded. Partly unknown shapes are left out where there are known ones."""
        found = []
        for node, seen in self._shapes.items():
            texts = sorted(seen, key=seen.__getitem__)
            best = [text for text in texts if not seen[text][0]] or texts[:1]
            is_target = isinstance(getattr(node, "ctx", None), ast.Store)
            place = (node.lineno, node.col_offset, *_end(node))
            found.append(ShapeAt(*place, tuple(best[:_MOST_SHOWN]), is_target))
        return tuple(sorted(found))

    def fault(self, error: Exception, chain: tuple[Site, ...]) -> None:
        """Record a bug in the checker itself, with a note so that no host passes it in silence."""
        line = next((node.lineno for path, node in reversed(chain) if path == self.path), 1)
        text = f"some code is not checked, because the shape checker failed here: {error!r}"
        self.fault_notes.setdefault(line, Finding(line, 0, "shape", text, "note", end_line=line))
        self.faults.append("".join(traceback.format_exception(error, limit=-6)))

    def collect(self) -> tuple[Finding, ...]:
        """Everything found, in the order of the lines."""
        found = {*self._mistakes()}
        found |= {self._finding(s, "shape-suspect", s.message, 0) for s in self._suspects.values()}
        found |= {_at(node, "shape", doubt) for node, doubt in self._doubts.items() if doubt}
        for node, seen in self._revealed.items():
            best = [text for known, text in seen if known] or [seen[0][1]]
            text = " or ".join(list(dict.fromkeys(best))[:_MOST_SHOWN])
            found.add(_at(node, "shape", f"Revealed shape is {text}")._replace(severity="note"))
        for node, lost in self._lost.items():
            if lost and node not in self.unused:
                found.add(_at(node, "shape-unknown", f"the shape of {quote(node)} is not known"))
        lines = {finding.line for finding in found}
        for path, node in self.calls.lost_sources() if self.wants_unknown else ():
            if path == self.path and node.lineno not in lines:
                found.add(_at(node, "shape-unknown", f"the shape of {quote(node)} is not known"))
        return tuple(sorted(found))

    def _mistakes(self) -> Iterable[Finding]:
        failures = sorted(self._failures, key=lambda mistake: len(mistake.chain))
        kept: list[_Mistake] = []
        assumptions = [entry for entry in self._assumptions if not self._always_equal(*entry[0])]
        assumptions.sort(key=lambda entry: len(entry[1].chain))
        for failure in failures:
            if any(earlier.explains(failure) for earlier in kept):
                continue
            blamed = 0 if failure.callee in self.worked else failure.blamed
            # Where a class's own line takes too much for granted, its caller is not to blame.
            cause = next((a for _, a in assumptions if a.explains(failure)), None)
            if cause is not None:
                blamed = max(blamed, len(failure.chain) - len(cause.chain))
            kept.append(failure._replace(chain=failure.chain[blamed:]))
            yield self._finding(failure, "shape", failure.message, blamed)
        for (a, b), assumption in assumptions:
            if not any(k.explains(assumption) or assumption.explains(k) for k in kept):
                kept.append(assumption)
                text = f"this works only if {a} == {b}"
                blamed = assumption.blamed if role_of(a) == "length" else 0
                text += f": {assumption.message}" if assumption.message.strip(": ") else ""
                yield self._finding(assumption, "shape-assumes", text, blamed)

    def _always_equal(self, a: Dim, b: Dim) -> bool:
        """Whether the file constructs these sizes' class, and never with the two different."""
        origin = dims.origin_of(min(dims.symbols(a - b), key=str))
        assert isinstance(origin, Origin)
        constructions = (
            self._constructions.get(origin.owner, []) if type(origin.owner) is Class else []
        )
        if not constructions and type(origin.owner) is Class and _is_called(origin.owner):
            return True  # The check did not get as far as that call, so its sizes may be equal.
        pairs = [
            (sizes[str(a)], sizes[str(b)])
            for sizes in constructions
            if {str(a), str(b)} <= sizes.keys()
        ]
        # Constructing it says nothing of a layer that it was given, unless that layer was known.
        return bool(pairs if "." in str(a) else constructions) and not any(
            dims.equal(*pair) is False or _are_two_settings(*pair) for pair in pairs
        )


def _is_called(cls: Class) -> bool:
    """Whether a class's own file has a call of it."""
    calls = (node for node in ast.walk(cls.scope.module.source.tree) if isinstance(node, ast.Call))
    return any(getattr(call.func, "id", "") == cls.name for call in calls)


def _at(
    node: ast.expr | ast.stmt, code: str, message: str, notes: tuple[Note, ...] = ()
) -> Finding:
    return Finding(node.lineno, node.col_offset, code, message, "error", notes, *_end(node))


def _leaves(values: Iterable[Value], depth: int = 0) -> Iterable[Value]:
    for value in values:
        if isinstance(value, tuple | list) and depth < 4:
            yield from _leaves(value, depth + 1)
        else:
            yield value


def _is_known(value: Value) -> bool:
    return not any(
        isinstance(leaf, Unknown)
        or type(leaf) is Either
        or (type(leaf) is Variadic and not leaf.name)
        or (type(leaf) is Sym and (is_vague(leaf) or "?" in str(leaf)))
        or (type(leaf) is Array and not _is_known(leaf.shape))
        for leaf in _leaves([value])
    )


def _described(value: Value, depth: int = 0) -> str:
    if isinstance(value, tuple | list) and depth < 4:
        return f"[{', '.join(_described(item, depth + 1) for item in value)}]"
    if type(value) is not Array:
        return "None" if value is None else "unknown"
    shape = show(dims.unknown_size() if "?" in str(size) else size for size in value.shape)
    return shape if value.dtype.kind == "?" else f"{shape} {value.dtype}"


def _end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _are_two_settings(a: Dim, b: Dim) -> bool:
    return parameter_pair(a, b) is not None and role_of(a) == role_of(b) == "setting"
