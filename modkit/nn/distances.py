"""Distances and similarities of vectors, as layers."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import check_int, check_number
from modkit.nn.functional.distances import cosine_similarity, pairwise_distance


class CosineSimilarity(Module):
    """The cosine of the angle between the vectors along ``dim``, which the result lacks.

    The two inputs broadcast. A vector's length counts as at least ``eps``.
    """

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        check_int("dim", dim, None, op="CosineSimilarity")
        check_number("eps", eps, 0, op="CosineSimilarity")
        self.dim, self.eps = dim, eps

    def forward(self, x1: Operand, x2: Operand) -> Array:
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """The ``p``-norm of ``x1 - x2 + eps``, from ``(..., D)`` to ``(...)``.

    The two inputs broadcast. With ``keepdim`` the result is ``(..., 1)``.
    """

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        check_number("p", p, op="PairwiseDistance")
        check_number("eps", eps, op="PairwiseDistance")
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Operand, x2: Operand) -> Array:
        return pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
