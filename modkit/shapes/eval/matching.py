"""The ``match`` statement."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from modkit.shapes.domain.objects import Marker, Maybe, Truth, has_run, is_sequence
from modkit.shapes.domain.sources import bound_names
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import (
    attributes,
    comparisons,
    expressions,
    sequences,
    statements,
    type_tests,
)
from modkit.shapes.state.frames import as_jump
from modkit.shapes.state.machine import Machine


def execute_match(m: Machine, node: ast.Match) -> Marker | None:
    """Try each case in turn."""
    return _cases(m, expressions.evaluate(m, node.subject), node.cases)


def _cases(m: Machine, subject: Value, cases: Sequence[ast.match_case]) -> Marker | None:
    if not cases:
        return None
    case = cases[0]
    for name in bound_names(case.pattern):
        statements.bind(m, m.frame.scope, name, UNKNOWN)
    test = _matches(m, case.pattern, m.facts.resolve(subject))
    if case.guard is not None and test is not False:
        test = comparisons.all_of([test, expressions.condition(m, case.guard)])
    ending = m.branch(
        test, lambda: statements.run_block(m, case.body), lambda: _cases(m, subject, cases[1:])
    )
    return as_jump(ending)


def _matches(m: Machine, pattern: ast.pattern, value: Value) -> Truth:
    match pattern:
        case ast.MatchValue():
            return comparisons.equal(m, value, expressions.evaluate(m, pattern.value))
        case ast.MatchSingleton():
            return comparisons.identical(value, pattern.value)
        case ast.MatchAs():
            if pattern.name is not None:
                statements.bind(m, m.frame.scope, pattern.name, value)
            return True if pattern.pattern is None else _matches(m, pattern.pattern, value)
        case ast.MatchOr() if not bound_names(pattern):
            return comparisons.any_of(_matches(m, option, value) for option in pattern.patterns)
        case ast.MatchClass() if not pattern.patterns:
            test = type_tests.is_instance(m, value, expressions.evaluate(m, pattern.cls))
            if test is not True:
                return test and (Maybe() if pattern.kwd_attrs else test)
            parts = zip(pattern.kwd_patterns, pattern.kwd_attrs, strict=True)
            return comparisons.all_of(_matches(m, p, attributes.get(m, value, a)) for p, a in parts)
        case ast.MatchSequence() if is_sequence(value) and not has_run(value):
            if any(isinstance(part, ast.MatchStar) for part in pattern.patterns):
                return Maybe()
            items = zip(pattern.patterns, sequences.items_of(m, value), strict=False)
            return len(value) == len(pattern.patterns) and comparisons.all_of(
                _matches(m, part, item) for part, item in items
            )
    return Maybe()
