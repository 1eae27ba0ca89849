"""Sliding windows over channels-last arrays ``(N, *spatial, C)``, as slices that XLA fuses."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.barrier import stored
from modkit.kernels.dispatching.operation import Padding, PerAxis, Shape
from modkit.kernels.ops.convolution import Conv
from modkit.kernels.ops.pooling import Pool
from modkit.kernels.ops.windows import pad_axes, split_padding


@dataclass(frozen=True)
class Sliding:
    """``counts`` windows along each axis, the first of which starts ``before`` the array does."""

    counts: Shape
    window: PerAxis
    stride: PerAxis
    dilation: PerAxis
    before: PerAxis

    @classmethod
    def of(cls, op: Conv | Pool) -> "Sliding":
        window = op.weight_shape[2:] if isinstance(op, Conv) else op.window
        before = tuple(low for low, _ in op.padding)
        return cls(op.out_shape[2:], window, op.stride, op.dilation, before)

    @property
    def area(self) -> int:
        """The number of elements in a window."""
        return math.prod(self.window)

    @property
    def reach(self) -> PerAxis:
        """How many strides a window spans along each axis."""
        axes = zip(self.window, self.stride, self.dilation, strict=True)
        return tuple((k - 1) * d // s + 1 for k, s, d in axes)

    @property
    def is_tiling(self) -> bool:
        """Whether each window starts where the one before it ends."""
        axes = zip(self.window, self.stride, self.dilation, strict=True)
        return all(k == s and (k == 1 or d == 1) for k, s, d in axes)

    def padding(self, sizes: Shape) -> Padding:
        """What makes ``sizes`` exactly as large as the windows need. A negative amount crops."""
        axes = zip(
            sizes, self.counts, self.window, self.stride, self.dilation, self.before, strict=True
        )
        return tuple((low, (m - 1) * s + (k - 1) * d + 1 - low - n) for n, m, k, s, d, low in axes)

    def padded(self, x: Array, value: Any = 0) -> Array:
        return pad_axes(x, 1, self.padding(x.shape[1:-1]), value)

    def conv_padding(self, sizes: Shape) -> tuple[Padding, Padding]:
        """`split_padding` for these windows. A tail too short for another one is not cropped."""
        axes = zip(self.padding(sizes), self.stride, strict=True)
        padding = tuple((low, 0 if -step < high < 0 else high) for (low, high), step in axes)
        # XLA swaps the operands if the window is the larger, and then runs 50 times slower.
        if math.prod(sizes) < self.area:
            return padding, ((0, 0),) * len(sizes)
        return split_padding(padding, self.window, self.dilation)

    def taps(self, x: Array, value: Any = 0, *, store: bool = False) -> list[Array]:
        """For each element of the window, in row-major order, its value in every window.

        ``store`` writes the padded array to memory first. Otherwise XLA may compute ``x`` and test
        the bounds once for every tap.
        """
        x = stored(self.padded(x, value)) if store else self.padded(x, value)
        spans = [(m - 1) * s + 1 for m, s in zip(self.counts, self.stride, strict=True)]
        starts = (range(0, k * d, d) for k, d in zip(self.window, self.dilation, strict=True))
        return [
            lax.slice(
                x,
                (0, *start, 0),
                (len(x), *(a + span for a, span in zip(start, spans, strict=True)), x.shape[-1]),
                (1, *self.stride, 1),
            )
            for start in itertools.product(*starts)
        ]

    def places(self, sizes: Shape) -> np.ndarray[Any, Any]:
        """Where each window's elements lie in a flattened array of ``sizes``, without padding."""
        pitches = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
        starts, elements = (
            (pitches * steps) @ np.indices(shape).reshape(len(sizes), -1)
            for shape, steps in ((self.counts, self.stride), (self.window, self.dilation))
        )
        return np.asarray(starts[:, None] + elements, np.int32)

    def trimmed(self, sizes: Shape) -> "tuple[Sliding, Padding]":
        """Without the elements that only ever meet padding, and their number at each end.

        They stay unless they are over half of the window, since cropping a weight copies it.
        """
        unused = []
        axes = zip(
            sizes, self.counts, self.window, self.stride, self.dilation, self.before, strict=True
        )
        for n, m, k, s, d, low in axes:
            used = [t for t in range(k) if -(m - 1) * s <= t * d - low < n] or [0]
            unused.append((used[0], k - 1 - used[-1]))
        window = tuple(k - sum(pair) for k, pair in zip(self.window, unused, strict=True))
        if 2 * math.prod(window) > self.area:
            return self, ((0, 0),) * len(sizes)
        starts = zip(self.before, self.dilation, unused, strict=True)
        before = tuple(low - first * d for low, d, (first, _) in starts)
        return replace(self, window=window, before=before), tuple(unused)

    def split_first(self, sizes: Shape) -> "tuple[Sliding, Sliding]":
        """A window along the first axis of ``sizes`` alone, and one over the other axes."""
        ones, zeros = (1,) * (len(sizes) - 1), (0,) * (len(sizes) - 1)
        fields = astuple(self)
        unmoved = (sizes[1:], ones, ones, ones, zeros)
        along = Sliding(*(field[:1] + rest for field, rest in zip(fields, unmoved, strict=True)))
        return along, Sliding(*(field[1:] for field in fields))

    def in_bands(self, count: int, x: Array, results: Array) -> "tuple[Sliding, Array, Array]":
        """Cuts the first axis into ``count`` bands, which join the batch as examples."""
        if count == 1:
            return self, x, results
        rows = math.ceil(self.counts[0] / count)
        height = (rows - 1) * self.stride[0] + (self.window[0] - 1) * self.dilation[0] + 1
        band = replace(self, counts=(rows, *self.counts[1:]), before=(0,) * len(self.before))
        x = _bands(self.padded(x), count, rows * self.stride[0], height)
        return band, x, _bands(results, count, rows, rows)

    def first_inside(self) -> np.ndarray[Any, Any]:
        """Each window's first element that is not leading padding, as ``(*counts, 1)``."""
        axes = zip(self.counts, self.window, self.stride, self.dilation, self.before, strict=True)
        firsts = [np.clip(-((np.arange(m) * s - low) // d), 0, k - 1) for m, k, s, d, low in axes]
        return np.ravel_multi_index(np.ix_(*firsts), self.window)[..., None]

    def spread(
        self, sizes: Shape, share: Callable[..., Array], *results: Array, store: bool = True
    ) -> Array:
        """Computes an elementwise transpose of ``sizes`` as one loop, a block of strides at a time.

        A position gets the sum of ``share(element, *values)`` over the windows near it: ``values``
        are the window's ``results``, and ``element`` is the position's number in it, or -1.
        """
        rank, step = len(sizes), np.array(self.stride)
        # Blocks start at the array's first position, which may lie within a window's stride.
        lead, spans = -np.array(self.before) % step, (np.array(self.window) - 1) * self.dilation + 1
        reach = tuple((-(-(lead + spans) // step)).tolist())
        numbers = np.full(reach * step, -1)
        occupied = tuple(map(slice, lead, lead + spans, self.dilation))
        numbers[occupied] = np.arange(self.area).reshape(self.window)
        blocks = tuple((-(-np.array(sizes) // step)).tolist())
        before = tuple((reach - (lead + self.before) // step - 1).tolist())
        nearby = Sliding(blocks, reach, (1,) * rank, (1,) * rank, before)
        taps = [nearby.taps(each, store=store and nearby.area > 1) for each in results]

        terms, within = [], range(2, 2 * rank + 1, 2)
        offsets = itertools.product(*(reversed(range(r)) for r in reach))
        for offset, *values in zip(offsets, *taps, strict=True):
            block = tuple(
                slice(o * s, (o + 1) * s) for o, s in zip(offset, self.stride, strict=True)
            )
            if numbers[block].max() >= 0:
                elements = np.expand_dims(numbers[block], tuple(range(1, 2 * rank, 2)))
                terms.append(share(elements, *(lax.expand_dims(v, within) for v in values)))
        total = reduce(lax.add, terms)
        total = total.reshape(len(total), *np.multiply(blocks, self.stride), -1)
        return total[(slice(None), *map(slice, sizes))]

    def transpose(self, sizes: Shape, part: "Callable[[Sliding, Sequence[int]], Array]") -> Array:
        """Computes a transpose of ``sizes``, one position modulo the stride at a time.

        Each such phase is a stride-1 window over the results, so none multiplies inserted zeros.
        ``part`` computes one, from that window and, for each of its taps, the element of this
        window that it stands for.
        """
        offsets = itertools.product(*map(range, self.stride))
        phases = [self._phase(sizes, offset) for offset in offsets]
        reached = {i: part(*phase) for i, phase in enumerate(phases) if phase}
        zeros = jnp.zeros_like(next(iter(reached.values())))
        parts = [reached.get(i, zeros) for i in range(len(phases))]
        for axis, step in reversed(list(enumerate(self.stride, 1))):
            parts = [
                lax.collapse(jnp.stack(parts[i : i + step], axis + 1), axis, axis + 2)
                for i in range(0, len(parts), step)
            ]
        return parts[0][(slice(None), *map(slice, sizes))]

    def _phase(self, sizes: Shape, offsets: PerAxis) -> "tuple[Sliding, list[int]] | None":
        elements, before = [], []
        axes = zip(offsets, self.window, self.stride, self.dilation, self.before, strict=True)
        for offset, k, s, d, low in axes:
            reaching = [t for t in reversed(range(k)) if (offset + low - t * d) % s == 0]
            if not reaching:
                return None
            elements.append(reaching)
            before.append((reaching[0] * d - offset - low) // s)
        sliding = Sliding(
            counts=tuple(-(-n // s) for n, s in zip(sizes, self.stride, strict=True)),
            window=tuple(map(len, elements)),
            stride=(1,) * len(sizes),
            dilation=tuple(
                d // math.gcd(s, d) for s, d in zip(self.stride, self.dilation, strict=True)
            ),
            before=tuple(before),
        )
        return sliding, np.ravel_multi_index(np.ix_(*elements), self.window).ravel().tolist()


def _bands(x: Array, count: int, step: int, height: int) -> Array:
    """``count`` runs of ``height`` rows that start ``step`` apart, filled up with zeros."""
    spanned = math.ceil(height / step)
    missing = (count + spanned - 1) * step - x.shape[1]
    steps = pad_axes(x, 1, ((0, missing),))
    steps = steps.reshape(len(x), -1, step, *x.shape[2:])
    bands = jnp.concatenate([steps[:, i : i + count] for i in range(spanned)], 2)
    return lax.collapse(bands[:, :, :height], 0, 2)
