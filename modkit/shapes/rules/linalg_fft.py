"""``jax.numpy.linalg`` and ``jax.numpy.fft``."""

from __future__ import annotations

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import COMPLEX64, FLOAT32, DType, inexact, real
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.op import GiveUp, Op, flag, integers, promoted, sequence, sizes
from modkit.shapes.rules.table import Rule, rule


def _matrices(op: Op, a: Value) -> tuple[Shape, Dim, Dim, DType]:
    array = op.array(a)
    batch, (rows, columns) = op.last(array, 2)
    return batch, rows, columns, inexact(array.dtype).strong


def _squares(op: Op, a: Value) -> tuple[Shape, Dim, DType]:
    batch, rows, columns, dtype = _matrices(op, a)
    return batch, op.same(rows, columns, "square matrices"), dtype


@rule(linalg="cholesky")
def symmetrized(op: Op, a: Value, **options: Value) -> Array:
    """The matrix is first averaged with its transpose, which broadcasts."""
    batch, rows, columns, dtype = _matrices(op, a)
    (n,) = op.broadcast((rows,), (columns,))
    return Array((*batch, n, n), dtype)


@rule(linalg="inv")
def inverse(op: Op, a: Value, **options: Value) -> Array:
    batch, n, dtype = _squares(op, a)
    return Array((*batch, n, n), dtype)


@rule(linalg="matrix_power")
def matrix_power(op: Op, a: Value, n: Value) -> Array:
    result = inverse(op, a)
    return result if op.operands[0].dtype.kind in "fc" else result.replace(dtype=dtypes.ANY)


@rule(linalg="det")
def determinant(op: Op, a: Value) -> Array:
    batch, _, dtype = _squares(op, a)
    return Array(batch, dtype)


@rule(linalg="eigvalsh")
def eigenvalues(op: Op, a: Value, UPLO: Value = None) -> Array:
    matrices = symmetrized(op, a)
    return Array(matrices.shape[:-1], real(matrices.dtype))


@rule(linalg="eigvals")
def complex_eigenvalues(op: Op, a: Value) -> Array:
    return Array(inverse(op, a).shape[:-1], COMPLEX64)


@rule(linalg="slogdet")
def sign_and_log(op: Op, a: Value, *, method: Value = None) -> Value:
    sign = determinant(op, a)
    return sign, sign.replace(dtype=real(sign.dtype))


@rule(linalg="eigh")
def eigenpairs(op: Op, a: Value, UPLO: Value = None) -> Value:
    return eigenvalues(op, a), symmetrized(op, a)


@rule(linalg="pinv")
def pseudo_inverse(op: Op, a: Value, **options: Value) -> Array:
    batch, rows, columns, dtype = _matrices(op, a)
    return Array((*batch, columns, rows), dtype)


@rule(linalg="matrix_rank")
def matrix_rank(op: Op, M: Value, **options: Value) -> Array:
    return Array(sizes(op.array(M).shape)[:-2], dtypes.INT32)


@rule(linalg="svdvals")
def singular_values(op: Op, x: Value) -> Array:
    batch, rows, columns, dtype = _matrices(op, x)
    return Array((*batch, dims.minimum(rows, columns)), real(dtype))


@rule(linalg="svd")
def svd(op: Op, a: Value, full_matrices: Value = True, compute_uv: Value = True) -> Value:
    values = singular_values(op, a)
    if not flag(compute_uv):
        return values
    batch, m, n, dtype = _matrices(op, a)
    left, right = (m, n) if flag(full_matrices) else (values.shape[-1],) * 2
    return Array((*batch, m, left), dtype), values, Array((*batch, right, n), dtype)


@rule(linalg="qr")
def qr(op: Op, a: Value, mode: Value = "reduced") -> Value:
    if mode not in ("reduced", "complete", "r"):
        raise GiveUp
    batch, m, n, dtype = _matrices(op, a)
    k = m if mode == "complete" else dims.minimum(m, n)
    r = Array((*batch, k, n), dtype)
    return r if mode == "r" else (Array((*batch, m, k), dtype), r)


@rule(linalg="solve")
def solve(op: Op, a: Value, b: Value) -> Array:
    batch, n, _ = _squares(op, a)
    right = op.array(b)
    others, last = op.last(right, 1 if len(sizes(right.shape)) == 1 else 2)
    op.same(n, last[0], "a right side with as many rows")
    return Array(op.broadcast(batch, others) + last, inexact(promoted(op.operands)).strong)


def _transformed(op: Op, a: Value, lengths: Value, axes: Value) -> Array:
    """The result of an FFT. ``rfft`` halves the last transformed axis; ``irfft`` doubles it."""
    from_real, to_real = op.name.startswith("r"), op.name.startswith("ir")
    array = op.array(a, "buif" if from_real else "")
    if axes is None:
        axes = range(-len(sizes(array.shape) if lengths is None else sequence(lengths)), 0)
    exposed, positions = op.axes(array, integers(axes))
    if not positions:
        raise GiveUp
    shape = list(exposed)
    if lengths is not None:
        op.require(len(sequence(lengths)) == len(positions), "a length for each axis", lengths)
        for position, length in zip(positions, op.new_shape(lengths), strict=True):
            shape[position] = length
    (last,) = sizes((shape[positions[-1]],))
    if from_real:
        shape[positions[-1]] = last // 2 + 1
    elif to_real and lengths is None:
        shape[positions[-1]] = 2 * (last - 1)
    return Array(shape, FLOAT32 if to_real else COMPLEX64)


@rule(fft="fft ifft rfft irfft")
def fourier(op: Op, a: Value, n: Value = None, axis: Value = -1, norm: Value = None) -> Array:
    return _transformed(op, a, None if n is None else [n], [axis])


def _fourier_over(default: tuple[int, ...] | None) -> Rule:
    def over(op: Op, a: Value, s: Value = None, axes: Value = default, norm: Value = None) -> Array:
        return _transformed(op, a, s, axes)

    return over


rule(fft="fft2 ifft2 rfft2 irfft2")(_fourier_over((-2, -1)))
rule(fft="fftn ifftn rfftn irfftn")(_fourier_over(None))


@rule(fft="fftshift ifftshift")
def shift(op: Op, x: Value, axes: Value = None) -> Array:
    array = op.array(x)
    for axis in () if axes is None else integers(axes):
        op.axis(array, axis)
    return array


@rule(fft="fftfreq rfftfreq")
def frequencies(op: Op, n: Value, d: Value = 1.0, *, dtype: Value = None) -> Array:
    size = op.size(n) // 2 + 1 if op.name == "rfftfreq" else op.size(n)
    return Array((size,), op.dtype(dtype, FLOAT32), deliberate=True)
