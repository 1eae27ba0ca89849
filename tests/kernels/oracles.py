"""Sliding-window operations in NumPy, from their definitions, and strategies for their shapes."""

import itertools

import numpy as np
from hypothesis import strategies as st

from modkit import kernels

FLOAT32 = np.dtype(np.float32)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(got, want, tolerance=2e-5):
    """Relative to the largest value, as rounding errors in a sum are."""
    assert got.shape == want.shape
    scale = np.abs(want).max(initial=1)
    np.testing.assert_allclose(np.asarray(got, float), want, rtol=0, atol=tolerance * scale)


def named(name, op, precision=None):
    """The implementation of ``op`` with this name, for whichever engine it is."""
    attrs = kernels.Attributes(precision, derivatives="none")
    found = (each for e in ("cpu", "gpu") for each in kernels.implementations(op, attrs, e))
    return next(each for each in found if each.name == name)


def windows(op, window):
    """Yields each result's position, with the (element, input position) pairs that it reads."""
    for out in itertools.product(*map(range, op.out_shape[2:])):
        reads = []
        for element in itertools.product(*map(range, window)):
            axes = zip(out, element, op.stride, op.dilation, op.padding, strict=True)
            at = tuple(o * s + e * d - low for o, e, s, d, (low, _) in axes)
            if all(0 <= i < n for i, n in zip(at, op.input_shape[2:], strict=True)):
                reads.append(((..., *element), (..., *at)))
        yield (..., *out), reads


def convolve(op, x, weight, grad):
    """The result, and the gradients of ``x`` and ``weight``."""
    x, grad = (a.astype(float).reshape(len(a), op.groups, -1, *a.shape[2:]) for a in (x, grad))
    weight = weight.astype(float).reshape(op.groups, -1, *weight.shape[1:])
    y, dx, dw = map(np.zeros_like, (grad, x, weight))
    for out, reads in windows(op, op.weight_shape[2:]):
        for element, at in reads:
            y[out] += np.einsum("ngc,goc->ngo", x[at], weight[element])
            dx[at] += np.einsum("ngo,goc->ngc", grad[out], weight[element])
            dw[element] += np.einsum("ngo,ngc->goc", grad[out], x[at])
    return y.reshape(op.out_shape), dx.reshape(op.input_shape), dw.reshape(op.weight_shape)


def max_pool(op, x, tangent, grad):
    """The result, its tangent, and the gradient of ``x``. The last NaN or first maximum wins."""
    y, dy, dx = np.full(grad.shape, -np.inf), np.zeros(grad.shape), np.zeros(x.shape)
    for out, reads in windows(op, op.window):
        winner = np.zeros(x.shape[:2], int)
        for i, (_, at) in enumerate(reads):
            wins = (x[at] > y[out]) | np.isnan(x[at])
            y[out], winner = np.where(wins, x[at], y[out]), np.where(wins, i, winner)
        for i, (_, at) in enumerate(reads):
            dy[out] += (winner == i) * tangent[at]
            dx[at] += (winner == i) * grad[out]
    return y, dy, dx


def sum_pool(op, x, grad):
    """The result, and the gradient of ``x``."""
    y, dx = np.zeros(grad.shape), np.zeros(x.shape)
    for out, reads in windows(op, op.window):
        for _, at in reads:
            y[out] += x[at]
            dx[at] += grad[out]
    return y, dx


@st.composite
def geometries(draw, rank=None, window=None, stride=None, dilation=None):
    """Spatial sizes, window, stride, padding and dilation under which a window fits."""
    rank = rank or draw(st.sampled_from([2, 1, 3]))
    most, axes = (5, 3, 2)[rank - 1], []
    for _ in range(rank):
        k = window or draw(st.integers(1, most))
        s = stride or draw(st.integers(1, most))
        d = dilation or draw(st.integers(1, 3))
        low, high = draw(st.integers(-1, 3)), draw(st.integers(-1, 3))
        least = max(3, (k - 1) * d + 1 - low - high)
        axes.append((least + draw(st.integers(0, (40, 18, 3)[rank - 1])), k, s, (low, high), d))
    return tuple(zip(*axes, strict=True))


@st.composite
def convs(draw, groups=None, inputs=None, **fixed):
    sizes, window, stride, padding, dilation = draw(geometries(**fixed))
    groups = groups or draw(st.sampled_from([1, 2, 9]))
    inputs, outputs = inputs or draw(st.integers(1, 3)), draw(st.integers(1, 3))
    x, weight = (draw(st.integers(1, 3)), groups * inputs), (groups * outputs, inputs)
    return kernels.Conv(x + sizes, weight + window, FLOAT32, stride, padding, dilation, groups)


@st.composite
def pools(draw, kind):
    sizes, *geometry = draw(geometries())
    return kind((draw(st.integers(1, 2)), draw(st.integers(1, 3)), *sizes), FLOAT32, *geometry)


def conv2d(batch, inputs, outputs, size, window=3, stride=1, groups=1, dtype=FLOAT32):
    """A square convolution with half a window of padding."""
    return kernels.Conv(
        (batch, inputs, size, size),
        (outputs, inputs // groups, window, window),
        np.dtype(dtype),
        (stride, stride),
        ((window // 2, window // 2),) * 2,
        (1, 1),
        groups,
    )
