"""The table of shape rules by dotted name, which the rule families and the dialects fill in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from modkit.shapes.domain.dialect import dialect_of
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


RULES: dict[str, Rule] = {}


def find_rule(name: str) -> Rule | None:
    """The rule for a dotted name. The dialect that would register it is loaded first."""
    dialect_of(name)
    return RULES.get(name)


def table(*packages: str) -> Mapping[str, Rule]:
    """Every rule of these packages, by its dotted name."""
    for package in packages:
        dialect_of(package)
    return {name: each for name, each in RULES.items() if name.partition(".")[0] in packages}


def rule(**names: str) -> Callable[[_R], _R]:
    """Enter a function in the table: ``@rule(jnp="sum prod", array="sum prod")``.

    A keyword is a key of ``NAMESPACES``, or a dotted name itself: ``**{"torch.Tensor": "sum"}``.
    When a rule gives up, its result is an array of unknown shape if it is annotated as returning
    ``Array``, and otherwise unknown.
    """

    def enter(function: _R) -> _R:
        for namespace, words in names.items():
            for word in words.split():
                RULES[f"{NAMESPACES.get(namespace, namespace)}.{word}"] = function
        return function

    return enter
