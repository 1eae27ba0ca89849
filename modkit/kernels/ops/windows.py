"""The geometry of a window that slides over the spatial axes."""

from typing import Any

import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.operation import Padding, PerAxis, Shape


def window_counts(
    sizes: Shape, window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis
) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        (
            sizes[axis]
            + padding[axis][0]
            + padding[axis][1]
            - dilation[axis] * (window[axis] - 1)
            - 1
        )
        // stride[axis]
        + 1
        for axis in range(len(sizes))
    )


def split_padding(padding: Padding, window: PerAxis, dilation: PerAxis) -> tuple[Padding, Padding]:
    """The padding that must be applied apart from a convolution, and the rest.

    XLA's CPU convolution gives wrong numbers under negative padding, which is also what padding
    wider than the window becomes in the transpose.
    """
    safe = [
        min(pair) >= 0 and max(pair) <= (k - 1) * d
        for pair, k, d in zip(padding, window, dilation, strict=True)
    ]
    apart = tuple((0, 0) if ok else pair for ok, pair in zip(safe, padding, strict=True))
    within = tuple(pair if ok else (0, 0) for ok, pair in zip(safe, padding, strict=True))
    return apart, within


def pad_axes(x: Array, first: int, padding: Padding, value: Any = 0) -> Array:
    """Pads the axes from ``first`` on. A negative amount crops."""
    if not any(map(any, padding)):
        return x
    config = [(0, 0, 0)] * x.ndim
    config[first : first + len(padding)] = [(low, high, 0) for low, high in padding]
    return lax.pad(x, np.asarray(value, x.dtype), config)
