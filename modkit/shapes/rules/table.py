"""The table of rules, which each family fills in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import TypeAlias, TypeVar

from modkit.shapes.domain.values import Value

Rule: TypeAlias = Callable[..., Value]
"""Takes an `Op`, then the arguments of the real function, under the same names."""

_R = TypeVar("_R", bound=Rule)

NAMESPACES = {
    "array": "jax.Array",
    "at": "jax.Array.at",
    "einops": "einops",
    "fft": "jax.numpy.fft",
    "generator": "numpy.random.Generator",
    "image": "jax.image",
    "jax": "jax",
    "jnp": "jax.numpy",
    "lax": "jax.lax",
    "linalg": "jax.numpy.linalg",
    "nn": "jax.nn",
    "np": "numpy",
    "random": "jax.random",
    "special": "jax.scipy.special",
}

# NumPy's family comes last, because it borrows from the others.
_FAMILIES = [
    "rules.linalg_fft",
    "rules.creation",
    "rules.elementwise",
    "rules.indexing",
    "rules.joining",
    "rules.layout",
    "rules.products",
    "rules.queries",
    "rules.reductions",
    "rules.windows",
    "dialects.jax.control",
    "dialects.jax.random",
    "dialects.jax.transforms",
    "dialects.jax.trees",
    "dialects.einops",
    "dialects.numpy",
]

RULES: dict[str, Rule] = {}


@cache
def table() -> Mapping[str, Rule]:
    """Every rule, by its dotted name. Loaded on first use, which a run from the cache avoids."""
    for family in _FAMILIES:
        import_module(f"modkit.shapes.{family}")
    return RULES


def rule(**names: str) -> Callable[[_R], _R]:
    """Enter a function in the table: ``@rule(jnp="sum prod", array="sum prod")``.

    When a rule gives up, its result is an array of unknown shape if it is annotated as returning
    ``Array``, and otherwise unknown.
    """

    def enter(function: _R) -> _R:
        for namespace, words in names.items():
            for word in words.split():
                RULES[f"{NAMESPACES[namespace]}.{word}"] = function
        return function

    return enter
