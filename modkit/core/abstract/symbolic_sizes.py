"""Answers the questions that code asks about named axes, such as whether ``time <= 1024``."""

import re
import traceback
from collections.abc import Callable, Mapping
from itertools import count
from typing import TypeAlias, TypeVar

import jax
from jax.errors import InconclusiveDimensionOperation, JAXTypeError

from modkit.errors import ShapeError

T = TypeVar("T")

Assumptions: TypeAlias = tuple[str, ...]
"""Inequalities between sizes, as ``jax.export.SymbolicScope`` takes them."""

_MOST_ATTEMPTS = 256
_COMPARISON = re.compile(r"comparison '(.+?)' ([<>]=?) '(.+?)' is inconclusive")
_CLIPPED = re.compile(r"min\(([^(),]+), (\d+)\)|min\((\d+), ([^(),]+)\)")


def settle(
    attempt: Callable[[Assumptions], T], outcome: Callable[[T], object], example: Mapping[str, int]
) -> T:
    """Run ``attempt``. If it compares sizes in a way that JAX cannot decide, try both answers.

    If one answer makes the code raise, the comparison was a guard, and the other is assumed. If
    both work, they must give the same ``outcome``. Answers that contradict ``example`` are skipped.
    """
    attempts = count(1)

    def explore(assumed: Assumptions) -> T:
        try:
            return attempt(assumed)
        except Exception as error:
            question = error
            answers = [answer for answer in _answers(error) if _allows(example, answer)]
            if not answers or set(answers) & set(assumed) or next(attempts) > _MOST_ATTEMPTS:
                raise
        results, errors = [], []
        for answer in answers:
            try:
                results.append(explore((*assumed, answer)))
            except Exception as error:
                if isinstance(error, _Ambiguous) or _needs_a_number(error):
                    raise
                errors.append(error)
        if not results:
            raise min(errors, key=lambda error: _is_guard(error, question))
        first, last = outcome(results[0]), outcome(results[-1])
        if first != last:
            raise _Ambiguous(
                f"the result is {first} if {answers[0]}, and {last} if {answers[1]}. Give that "
                "axis a size in place of a name."
            )
        return results[0]

    try:
        return explore(())
    except _Ambiguous as error:
        raise ShapeError(str(error)) from None


class _Ambiguous(Exception):
    """Both answers are valid, and their results differ."""


def _answers(error: Exception) -> Assumptions:
    """The assumptions that would each decide a failed comparison, read from JAX's message."""
    if isinstance(error, InconclusiveDimensionOperation) and (
        found := _COMPARISON.search(str(error))
    ):
        left, relation, right = found.groups()
        if relation in (">=", "<"):
            return f"{left} >= {right}", f"{left} <= {_plus(right, -1)}"
        return f"{left} >= {_plus(right, 1)}", f"{left} <= {right}"
    # `table[:time]` has `min(time, 1024)` rows, which fit `time` only if the table is long enough.
    clipped = _CLIPPED.search(str(error))
    return (f"{clipped[1] or clipped[4]} <= {clipped[2] or clipped[3]}",) if clipped else ()


def _allows(example: Mapping[str, int], answer: str) -> bool:
    if not example:
        return True
    left, relation, right = re.split(" ([<>]=) ", answer)
    known = [f"{name} == {size}" for name, size in example.items()]
    a, b = jax.export.symbolic_shape(f"{left}, {right}", constraints=known)
    try:
        return bool(a >= b if relation == ">=" else a <= b)
    except InconclusiveDimensionOperation:
        return True


def _needs_a_number(error: Exception) -> bool:
    """Whether the code may be right for these sizes, and fails only because they have names."""
    untraceable = isinstance(error, InconclusiveDimensionOperation | JAXTypeError)
    return untraceable or (isinstance(error, TypeError) and "_DimExpr" in str(error))


def _plus(size: str, step: int) -> str:
    return str(int(size) + step) if size.isdigit() else f"{size} {'+' if step > 0 else '-'} 1"


def _is_guard(error: Exception, question: Exception) -> bool:
    """Whether the error comes from the very function and layer that made the comparison."""
    *_, (source, _) = traceback.walk_tb(error.__traceback__)
    asking = {frame.f_code for frame, _ in traceback.walk_tb(question.__traceback__)}
    layer = f"in layer {getattr(error, 'place', None)}"
    return source.f_code in asking and layer in getattr(question, "__notes__", [layer])
