"""The table of cases, as lines for a type checker: each with the code of its error, or None."""

from tests.core.traits import trait_cases as cases
from tests.mypy_plugin.project import ROOT

ANY_ERROR = "any"
CALL_ERRORS = {"arg-type", "call-arg", "call-overload", "type-var"}


def _typed(expression, hint):
    return f"assert_type({expression}, {hint})"


def _result(arguments, hint):
    classes = " | ".join(f"type[{member}]" for member in _members(hint))
    return _typed(f"return_type_of_forward({arguments})", classes)


def _members(hint):
    return [hint] if hint.endswith("]") else hint.split(" | ")


def _annotated(arguments, hint):
    return f"x: ReturnTypeOfForward[{arguments}] = as_any(0); {_typed('(lambda: x)()', hint)}"


def _accepted(statements):
    return dict.fromkeys(statements)


WITHOUT_PLUGIN = (
    _accepted(_typed(*case) for case in cases.TYPED.items())
    | _accepted(cases.ACCEPTED)
    | _accepted([*cases.TYPED_BY_PLUGIN, *cases.DECIDED])
    | _accepted(f"x: ReturnTypeOfForward[{arguments}] = 1" for arguments in cases.RESULTS)
    | cases.MISTAKES
)

WITH_PLUGIN = (
    _accepted(_typed(*case) for case in (cases.TYPED | cases.TYPED_BY_PLUGIN).items())
    | _accepted(cases.ACCEPTED)
    | _accepted(_typed(trait, f"Literal[{answer}]") for trait, answer in cases.DECIDED.items())
    | _accepted(_typed(trait, "bool") for trait in cases.UNDECIDED)
    | _accepted(_result(*case) for case in (cases.RESULTS | cases.CALL_RESULTS).items())
    | _accepted(_annotated(*case) for case in cases.RESULTS.items())
    | _accepted(_typed(f"return_type_of_forward({args})", "None") for args in cases.NO_FORWARD)
    | _accepted(_annotated(arguments, "None") for arguments in cases.NO_FORWARD)
    | {f"return_type_of_forward({a})": ANY_ERROR for a in cases.REFUSED + cases.CALL_REFUSED}
    | {f"x: ReturnTypeOfForward[{arguments}]": ANY_ERROR for arguments in cases.REFUSED}
    | cases.MISTAKES
    | cases.MISTAKES_BY_PLUGIN
)

ZOO = {"tests/core/zoo.py": (ROOT / "tests/core/zoo.py").read_text()}


def program(statements):
    """A source file with each statement in a function of its own, and the line of each."""
    lines, places = cases.IMPORTS.splitlines(), {}
    for number, statement in enumerate(statements):
        lines += [f"def case_{number}() -> None:", f"    {statement}"]
        places[statement] = len(lines)
    return "\n".join([*lines, ""]), places


def assert_agreement(statements, places, messages):
    """Each statement has its error or none, and there is no error anywhere else."""
    errors = [message for message in messages if message.severity == "error"]
    wrong = [e for e in errors if e.file != "main.py" or e.line not in places.values()]
    for statement, code in statements.items():
        here = [e for e in errors if (e.file, e.line) == ("main.py", places[statement])]
        wanted = CALL_ERRORS if code == ANY_ERROR else {code}
        if not any(error.code in wanted for error in here) if code else here:
            wrong.append((statement, code, here))
    assert not wrong, "\n".join(map(str, wrong))
