"""The CPU's list for convolutions: which formulation takes which case.

Every threshold is where the formulation stopped winning on the oldest or the newest JAX.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from modkit.kernels.cpu.arrays import VECTOR, gradients_together, leave, stored
from modkit.kernels.cpu.bfloat16 import BFLOAT16, is_native, product_dtype, rounded
from modkit.kernels.cpu.conv import bfloat16_rows, channels_last, patches, shifted_slices, winograd
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes, widened, working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.convolution import Conv, ConvTranspose, ConvWeightGrad, GradientsTogether
from modkit.kernels.ops.product import operand_dtype
from modkit.kernels.ops.sliding import Sliding

AnyConv: TypeAlias = Conv | ConvTranspose | ConvWeightGrad


@dataclass(frozen=True)
class _Case:
    """What the rules look at, for any of the three operations."""

    op: AnyConv
    conv: Conv
    sliding: Sliding
    inputs: int
    """The channels that one group reads."""
    outputs: int
    """The channels that one group writes."""

    @classmethod
    def of(cls, op: AnyConv) -> "_Case":
        conv = _forward_of(op)
        inputs, outputs = conv.weight_shape[1], conv.weight_shape[0] // conv.groups
        if isinstance(op, ConvTranspose):
            inputs, outputs = outputs, inputs
        return cls(op, conv, Sliding.of(conv), inputs, outputs)

    @property
    def windows(self) -> int:
        """How many there are in the whole batch."""
        return self.conv.input_shape[0] * math.prod(self.sliding.counts)

    @property
    def phases(self) -> int:
        """How many convolutions a transpose is split into."""
        whole = self.conv.groups == 1 and self.sliding.is_tiling
        return (
            math.prod(self.conv.stride) if isinstance(self.op, ConvTranspose) and not whole else 1
        )


def _forward_of(op: AnyConv) -> Conv:
    if isinstance(op, ConvTranspose):
        return op.transposed
    return op if isinstance(op, Conv) else op.conv


_FEWEST_CHANNELS = 32
_MOST_ROW_BYTES = 2**28
_MOST_PHASES = 16
_TOO_MANY_PHASES = f"splits a transpose into at most {_MOST_PHASES} phases"


def _refuse_elementwise(case: _Case, attrs: Attributes) -> str | None:
    grouped, terms = case.conv.groups > 1, case.sliding.area * case.inputs
    depthwise = grouped and case.inputs == 1
    if isinstance(case.op, ConvWeightGrad) and not depthwise:
        return "takes the weight gradient of a depthwise convolution only"
    whole_vectors = grouped and case.inputs == case.outputs == VECTOR
    if case.inputs > 4 and not whole_vectors:
        return f"is faster for at most 4 input channels a group, got {case.inputs}"
    if terms > (most := 256 if depthwise else 75):
        return f"would unroll {terms} products, over {most}"
    if not grouped and (weights := terms * case.outputs) > 1800:
        return f"is faster for at most 1800 weights, got {weights}"
    if not grouped and max(case.sliding.reach) == 1:
        return "is no faster than a matrix product where windows do not overlap"
    return _TOO_MANY_PHASES if case.phases > _MOST_PHASES and not depthwise else None


def _refuse_bfloat16(case: _Case, attrs: Attributes) -> str | None:
    if is_native(attrs.operand_dtype(case.conv.dtype)):
        return None
    return "multiplies in bfloat16, on a processor that has instructions for it"


def _refuse_rows(case: _Case, attrs: Attributes) -> str | None:
    sliding, narrow = case.sliding, min(case.inputs, case.outputs)
    if reason := _refuse_bfloat16(case, attrs):
        return reason
    if case.conv.groups > 1:
        return "takes one group"
    if sliding.is_tiling:
        narrow = min(case.conv.weight_shape[0], case.conv.weight_shape[1] * sliding.area)
    if narrow < _FEWEST_CHANNELS:
        return f"is faster from {_FEWEST_CHANNELS} channels, got {narrow}"
    if (
        sliding.area > 1
        and case.windows <= case.conv.weight_shape[0]
        and not _refuse_patches(case, attrs)
    ):
        return "is slower than patches where the weight is larger than the rows"
    tiles = case.windows // winograd.TILE**2
    if tiles > max(case.inputs, case.outputs) and not _refuse_winograd(case, attrs):
        return "is slower than winograd where there are more tiles than channels"
    if _rows_scratch(case.op) > _MOST_ROW_BYTES and not sliding.is_tiling:
        return f"would lay out over {_MOST_ROW_BYTES} bytes of windows"
    return _TOO_MANY_PHASES if case.phases > _MOST_PHASES else None


def _refuse_bfloat16_winograd(case: _Case, attrs: Attributes) -> str | None:
    if reason := _refuse_bfloat16(case, attrs) or _refuse_winograd(case, attrs):
        return reason
    return None if attrs.training else "rounds too much for anything but a training step"


def _refuse_winograd(case: _Case, attrs: Attributes) -> str | None:
    conv = case.conv
    if (case.sliding.window, conv.stride, conv.dilation, conv.groups) != (
        (3, 3),
        (1, 1),
        (1, 1),
        1,
    ):
        return "takes a 3x3 window with stride 1, no dilation and one group"
    if attrs.precision not in (None, "default", "bfloat16", "float16"):
        return f"rounds more than precision {attrs.precision!r} allows"
    narrow, wide = sorted((case.inputs, case.outputs))
    if narrow < 32:
        return f"is faster from 32 channels, got {narrow}"
    tiles = math.prod(winograd.tiles(case.sliding.counts))
    total = conv.input_shape[0] * tiles
    if math.prod(case.sliding.counts) < 0.75 * tiles * winograd.TILE**2:
        return f"would waste much of its 4x4 tiles on {case.sliding.counts}"
    if total < (least := max(48, wide // 4)):
        return f"needs {least} tiles to pay for transforming the weight, got {total}"
    if tiles * wide > 80_000:
        return "is slower where one example's tiles overflow the cache"
    return None


def _refuse_patches(case: _Case, attrs: Attributes) -> str | None:
    conv = case.conv
    if conv.groups > 1:
        return "takes one group"
    if (channels := conv.weight_shape[1]) < VECTOR:
        return f"is faster from {VECTOR} channels, got {channels}"
    if isinstance(case.op, ConvTranspose) and (overlaps := math.prod(case.sliding.reach)) > 27:
        return f"would unroll {overlaps} overlaps, over 27"
    windows, most = case.windows, 8 * conv.weight_shape[0]
    return f"is faster for at most {most} windows, got {windows}" if windows > most else None


def _refuse_overlap(case: _Case, attrs: Attributes) -> str | None:
    if case.phases == 1:
        return "is for strides above 1 and windows that overlap"
    if case.phases <= _MOST_PHASES and (case.outputs >= 16 or len(case.sliding.window) == 3):
        return "is faster only in 1-D and 2-D with under 16 output channels, or for large strides"
    return None


def _refuse_channels_last(case: _Case, attrs: Attributes) -> str | None:
    return _TOO_MANY_PHASES if case.phases > _MOST_PHASES else None


def _copies(op: AnyConv) -> int:
    """Channels-last copies of the input, the weight and the result, with room for their taps."""
    case = _Case.of(op)
    conv, window = case.conv, case.sliding.window
    stacked = window[0] if len(window) == 3 else 1
    activations = math.prod(conv.input_shape) + math.prod(conv.out_shape)
    size = stacked * activations + math.prod(conv.weight_shape)
    return size * working_dtype(conv.dtype).itemsize


def _elementwise_scratch(op: AnyConv) -> int:
    if not isinstance(op, ConvWeightGrad):
        return _copies(op)
    sums = math.prod(op.conv.out_shape[:2]) * shifted_slices.partial_sums(Sliding.of(op.conv))
    return _copies(op) + sums * working_dtype(op.conv.dtype).itemsize


def _winograd_scratch(op: AnyConv) -> int:
    case = _Case.of(op)
    size = winograd.scratch(
        case.conv.input_shape[0], case.sliding.counts, case.inputs, case.outputs
    )
    return _copies(op) + size * working_dtype(case.conv.dtype).itemsize


def _patches_scratch(op: AnyConv) -> int:
    conv = _forward_of(op)
    rows = math.prod(conv.out_shape) // conv.weight_shape[0]
    return (
        _copies(op) + rows * math.prod(conv.weight_shape[1:]) * working_dtype(conv.dtype).itemsize
    )


def _rows_scratch(op: AnyConv) -> int:
    case = _Case.of(op)
    return _copies(op) + case.windows * case.sliding.area * case.inputs * BFLOAT16.itemsize


def _overlap_scratch(op: AnyConv) -> int:
    case = _Case.of(op)
    products = math.prod(case.conv.out_shape) // case.inputs * case.outputs * case.sliding.area
    return _copies(op) + products * working_dtype(case.conv.dtype).itemsize


@dataclass(frozen=True)
class _Entry:
    """How a formulation takes its operands, channels-last."""

    operand: Callable[[Array], Array]
    gradient: Callable[[Array], Array]
    """For the result's gradient, which is stored once for both operations that read it."""

    def of(self, x: Array) -> Array:
        return self.operand(jnp.moveaxis(x, 1, -1))

    def of_weight(self, weight: Array) -> Array:
        return jnp.moveaxis(self.of(weight), 0, -1)

    def of_gradient(self, grad: Array) -> Array:
        return stored(self.gradient(jnp.moveaxis(grad, 1, -1)))


# Rounding a gradient only to multiply it in float32 would cost a pass over it.
_WIDE = _Entry(lambda x: rounded(x, operand_dtype(x.dtype)), widened)
_UNROUNDED = _Entry(widened, widened)
_NARROW = _Entry(lambda x: x, lambda grad: grad.astype(BFLOAT16))


def _run_forward(
    entry: _Entry, compute: channels_last.Forward, op: Conv, x: Array, weight: Array
) -> Array:
    return leave(compute(Sliding.of(op), entry.of(x), entry.of_weight(weight)), op.dtype)


def _run_transpose(
    entry: _Entry, compute: Callable[..., Array], op: ConvTranspose, grad: Array, weight: Array
) -> Array:
    grad, weight = entry.of_gradient(grad), entry.of_weight(weight)
    result = compute(Sliding.of(op.transposed), op.groups, op.out_shape[2:], grad, weight)
    return leave(result, op.dtype)


def _run_weight_grad(
    entry: _Entry, compute: Callable[..., Array], op: ConvWeightGrad, x: Array, grad: Array
) -> Array:
    result = compute(Sliding.of(op.conv), op.conv.groups, entry.of(x), entry.of_gradient(grad))
    # Unless this is stored, XLA repeats the transpose in each of the optimizer's loops.
    return stored(leave(jnp.moveaxis(result, -1, 0), op.out_dtype))


def _run_on_patches(op: AnyConv, first: Array, second: Array) -> Array:
    dtype, sliding = product_dtype(operand_dtype(op.out_dtype)), Sliding.of(_forward_of(op))
    entry = _NARROW if dtype == BFLOAT16 else _WIDE
    if isinstance(op, ConvWeightGrad):
        x, grad = entry.of(first), entry.of_gradient(second)
        return patches.weight_grad(sliding, x, grad, dtype).astype(op.out_dtype)
    weight = entry.operand(second)
    if isinstance(op, Conv):
        return leave(patches.forward(sliding, entry.of(first), weight, dtype), op.dtype)
    result = patches.transpose(sliding, op.out_shape[2:], entry.of_gradient(first), weight, dtype)
    return leave(result, op.dtype)


def _together(op: GradientsTogether, x: Array, weight: Array) -> tuple[Array, Array]:
    x, weight = gradients_together(jnp.moveaxis(x, 1, -1), weight)
    return jnp.moveaxis(x, -1, 1), weight


def _refuse_together(op: GradientsTogether, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := why_not_shapes(op.input_shape):
        return reason
    return "saves too little memory" if math.prod(op.input_shape) < 2**17 else None


def _formulation(
    name: str,
    rule: Callable[[_Case, Attributes], str | None],
    scratch: Callable[[AnyConv], int],
    runs: dict[type[Any], Callable[..., Array]],
) -> list[Implementation[Any]]:
    def refuse(op: AnyConv, attrs: Attributes, hint: ForwardChoice) -> str | None:
        conv = _forward_of(op)
        if not jnp.issubdtype(conv.dtype, jnp.floating):
            return f"takes floats, got {conv.dtype}"
        if len(conv.stride) not in (1, 2, 3):
            return "takes one to three spatial axes"
        shapes = conv.input_shape, conv.weight_shape, conv.out_shape
        return why_not_shapes(*shapes) or rule(_Case.of(op), attrs)

    return [
        Implementation(name, operation, run, refuse, "cpu", scratch=scratch)
        for operation, run in runs.items()
    ]


def _all_three(
    forward: channels_last.Forward,
    transpose: Callable[..., Array],
    weight_grad: Callable[..., Array],
    *,
    entry: _Entry = _WIDE,
) -> dict[type[Any], Callable[..., Array]]:
    return {
        Conv: partial(_run_forward, entry, forward),
        ConvTranspose: partial(_run_transpose, entry, transpose),
        ConvWeightGrad: partial(_run_weight_grad, entry, weight_grad),
    }


_WINOGRAD = winograd.forward, winograd.transpose, winograd.weight_grad

IMPLEMENTATIONS = [
    *_formulation(
        "elementwise",
        _refuse_elementwise,
        _elementwise_scratch,
        _all_three(
            shifted_slices.forward, shifted_slices.transpose, shifted_slices.depthwise_weight_grad
        ),
    ),
    *_formulation(
        "bfloat16_rows",
        _refuse_rows,
        _rows_scratch,
        _all_three(
            bfloat16_rows.forward, bfloat16_rows.transpose, bfloat16_rows.weight_grad, entry=_NARROW
        ),
    ),
    *_formulation(
        "bfloat16_winograd",
        _refuse_bfloat16_winograd,
        _winograd_scratch,
        _all_three(*(partial(each, dtype=BFLOAT16) for each in _WINOGRAD), entry=_UNROUNDED),
    ),
    *_formulation(
        "winograd",
        _refuse_winograd,
        _winograd_scratch,
        _all_three(*_WINOGRAD),
    ),
    *_formulation(
        "patches",
        _refuse_patches,
        _patches_scratch,
        dict.fromkeys((Conv, ConvTranspose, ConvWeightGrad), _run_on_patches),
    ),
    *_formulation(
        "overlap_add",
        _refuse_overlap,
        _overlap_scratch,
        {ConvTranspose: partial(_run_transpose, _WIDE, channels_last.transpose_by_overlap)},
    ),
    *_formulation(
        "channels_last",
        _refuse_channels_last,
        _copies,
        _all_three(channels_last.forward, channels_last.transpose, channels_last.weight_grad),
    ),
    Implementation("barrier", GradientsTogether, _together, _refuse_together, "cpu"),
]
