"""Python's built-ins and standard library, and small packages that have no dialect of their own."""

import math

from modkit.shapes.dialects.python import builtins, stdlib
from modkit.shapes.domain.dialect import Dialect

__all__ = ["DIALECT", "builtins", "stdlib"]

DIALECT = Dialect(
    constants={"typing.TYPE_CHECKING": False}
    | {f"math.{name}": getattr(math, name) for name in ("e", "inf", "nan", "pi", "tau")},
    canonical=lambda name: name.replace("typing_extensions", "typing"),
    read_only=("builtins.", "json.", "math.", "os.", "typing."),
    tools=("logging.", "optax.", "rich.", "time.", "warnings."),
    contexts=("builtins.open", "rich.", "tempfile.", "tqdm."),
    objects=("builtins.",),
    generic_types=("builtins.", "collections.", "typing."),
)
