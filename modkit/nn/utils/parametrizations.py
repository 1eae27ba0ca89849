"""Weight normalisation, spectral normalisation and orthogonal weights, with PyTorch's names."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.core.holder import module_of
from modkit.core.module.base import Module
from modkit.core.state.cells import Buffer
from modkit.errors import ArgumentError, ShapeError
from modkit.nn import init
from modkit.nn.arguments import check_choice, check_int, check_number
from modkit.nn.convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from modkit.nn.inputs import axis_of, widened
from modkit.nn.utils.parametrize import Model, parametrizing, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

OrthogonalMap = Literal["matrix_exp", "cayley", "householder"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, length: Array, direction: Array) -> Array:
        return (widened(direction) * (length / self._norm(direction))).astype(direction.dtype)

    def right_inverse(self, weight: Array) -> tuple[Array, Array]:
        return self._norm(weight).astype(weight.dtype), weight

    def _norm(self, weight: Array) -> Array:
        axes = tuple(axis for axis in range(weight.ndim) if axis != self.dim)
        return jnp.sqrt((jnp.abs(widened(weight)) ** 2).sum(axes, keepdims=self.dim is not None))


def weight_norm(module: Model, name: str = "weight", dim: int | None = 0) -> Model:
    """Train a weight's length and direction apart: ``original0 * original1 / |original1|``.

    There is one length for each index of axis ``dim``. With None, or -1 as in PyTorch, there is
    one for the whole weight. Returns ``module``.
    """
    with parametrizing(module, name, op="weight_norm") as weight:
        axis = None if dim is None or dim == -1 else axis_of(dim, weight.shape, op="weight_norm")
    return register_parametrization(module, name, _WeightNorm(axis))


class _SpectralNorm(Module):
    def __init__(self, weight: Array, n_power_iterations: int, dim: int, eps: float) -> None:
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            matrix = self._matrix(weight)
            u, v = self._iterated(matrix, jnp.asarray(init.normal(matrix.shape[1:])), 15)
            # As running statistics, they stay in float32 and freeze() holds them.
            self._u, self._v = Buffer(u, averaged=True), Buffer(v, averaged=True)

    def forward(self, weight: Array) -> Array:
        if weight.ndim == 1:
            return self._unit(widened(weight)).astype(weight.dtype)
        matrix, u, v = self._matrix(weight), self._u.value, self._v.value
        if self.training and not self._u.held:
            u, v = self._iterated(jax.lax.stop_gradient(matrix), v, self.n_power_iterations)
            self._u.value, self._v.value = u, v
        return (weight / jnp.vdot(u, matrix @ v)).astype(weight.dtype)

    def right_inverse(self, weight: Array) -> Array:
        return weight

    def _matrix(self, weight: Array) -> Array:
        return jnp.moveaxis(widened(weight), self.dim, 0).reshape(weight.shape[self.dim], -1)

    def _iterated(self, matrix: Array, v: Array, count: int) -> tuple[Array, Array]:
        """The power method's estimates of the first left and right singular vectors."""
        for _ in range(count):
            u = self._unit(matrix @ v)
            v = self._unit(u @ matrix.conj())
        return u, v

    def _unit(self, vector: Array) -> Array:
        return vector / jnp.maximum(jnp.linalg.norm(vector), self.eps)


def spectral_norm(
    module: Model,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Model:
    """Divide a weight by its largest singular value, and return ``module``.

    Each use in training mode improves the estimate by ``n_power_iterations`` steps of the power
    method. ``dim`` is the axis of the outputs: by default 0, or 1 for a transposed convolution.
    """
    op = "spectral_norm"
    check_int("n_power_iterations", n_power_iterations, op=op)
    check_number("eps", eps, 0, op=op)
    if dim is None:
        transposed = (ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
        dim = int(isinstance(module_of(module), transposed))
    with parametrizing(module, name, op=op) as weight:
        axis = axis_of(dim, weight.shape, op=op)
        norm = _SpectralNorm(weight.value, n_power_iterations, axis, eps)
    return register_parametrization(module, name, norm)


class _Orthogonal(Module):
    """Its input's strict lower triangle (upper, if it is wide) gives an orthogonal matrix."""

    def __init__(self, weight: Array, orthogonal_map: OrthogonalMap, trivialize: bool) -> None:
        self.orthogonal_map = orthogonal_map
        size = max(weight.shape[-2:])
        square = (*weight.shape[:-2], size, size)
        self.base = Buffer(np.zeros(square, weight.dtype)) if trivialize else None

    def forward(self, original: Array) -> Array:
        wide = original.shape[-2] < original.shape[-1]
        x = widened(original.mT if wide else original)
        with jax.default_matmul_precision("highest"):
            q = _reflected(x) if self.orthogonal_map == "householder" else self._rotated(x)
            q = q if self.base is None else self.base.value @ q
        return (q.mT if wide else q).astype(original.dtype)

    def _rotated(self, x: Array) -> Array:
        rows, columns = x.shape[-2:]
        lower = jnp.pad(jnp.tril(x), [(0, 0)] * (x.ndim - 1) + [(0, rows - columns)])
        skew, identity = lower - lower.mT.conj(), jnp.eye(rows, dtype=x.dtype)
        if self.orthogonal_map == "matrix_exp":
            return jnp.asarray(jax.scipy.linalg.expm(skew))[..., :columns]
        return jnp.asarray(jnp.linalg.solve(identity - skew / 2, identity + skew / 2))[
            ..., :columns
        ]

    def right_inverse(self, weight: Array) -> Array:
        wide = weight.shape[-2] < weight.shape[-1]
        tall = np.asarray(widened(weight.mT if wide else weight))
        rows, columns = tall.shape[-2:]
        if self.base is not None:
            rest = init.normal((*tall.shape[:-1], rows - columns))
            q, r = np.linalg.qr(np.concatenate([tall, rest], -1))
            self.base.value = q * np.where(np.diagonal(r, 0, -2, -1).real < 0, -1, 1)[..., None, :]
            start = np.broadcast_to(-np.eye(rows, columns), tall.shape)  # maps to the identity
        elif self.orthogonal_map == "householder":
            reflectors, scales = np.linalg.qr(tall, mode="raw")
            # LAPACK skips a reflection whose scale is 0. Here it is made, so the sign undoes it.
            signs = np.sign(np.diagonal(reflectors, 0, -2, -1)) * np.where(scales == 0, -1, 1)
            start = np.tril(reflectors.mT, -1) + np.eye(rows, columns) * signs[..., None, :]
        else:
            raise NotImplementedError
        return jnp.asarray(start.mT if wide else start, weight.dtype)


def _reflected(x: Array) -> Array:
    """The first columns of the product of reflections whose vectors are below ``x``'s diagonal.

    The product is ``I - V @ inverse(T) @ V.T``, where ``T`` is the upper triangle of ``V.T @ V``
    with its diagonal halved. Unlike LAPACK's routine, this has a gradient.
    """
    rows, columns = x.shape[-2:]
    identity = jnp.eye(rows, columns, dtype=x.dtype)
    vectors = jnp.tril(x, -1) + identity
    triangle = jnp.triu(vectors.mT @ vectors) * (1 - identity[:columns] / 2)
    q = identity - vectors @ jax.scipy.linalg.solve_triangular(
        triangle, vectors[..., :columns, :].mT
    )
    # The diagonal holds each column's sign, which weight decay may shrink but must not erase.
    return q * jnp.where(jnp.diagonal(x, 0, -2, -1) < 0, -1, 1)[..., None, :]


def orthogonal(
    module: Model,
    name: str = "weight",
    orthogonal_map: OrthogonalMap | None = None,
    *,
    use_trivialization: bool = True,
) -> Model:
    """Keep the rows or the columns of a weight's last two axes orthonormal; return ``module``.

    ``orthogonal_map`` is by default ``"matrix_exp"`` for a square or complex weight, and otherwise
    ``"householder"``. ``use_trivialization`` stores a square ``base`` to start from, which takes
    memory and helps convergence.
    """
    with parametrizing(module, name, op="orthogonal") as weight:
        chosen = _checked_map(weight.value, orthogonal_map)
        parametrization = _Orthogonal(weight.value, chosen, use_trivialization)
    return register_parametrization(module, name, parametrization)


def _checked_map(weight: Array, orthogonal_map: OrthogonalMap | None) -> OrthogonalMap:
    op = "orthogonal"
    if weight.ndim < 2:
        raise ShapeError(f"takes a matrix or a batch of them, got shape {weight.shape}", op=op)
    if orthogonal_map is None:
        square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if square or jnp.iscomplexobj(weight) else "householder"
    check_choice("orthogonal_map", orthogonal_map, ("matrix_exp", "cayley", "householder"), op=op)
    if orthogonal_map == "householder" and jnp.iscomplexobj(weight):
        raise ArgumentError("has no 'householder' map for a complex weight", op=op)
    return orthogonal_map
