"""Layers that hold a classifier's last linear map together with its loss."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.nn import functional
from modkit.nn.arguments import Device, DType, check_int, check_number, check_positive, per_axis
from modkit.nn.containers import ModuleList, Sequential
from modkit.nn.functional.reduction import Reduction, reduced
from modkit.nn.inputs import check_shape, widened
from modkit.nn.linear import Linear
from modkit.nn.losses import WeightedLoss


class LinearCrossEntropyLoss(WeightedLoss):
    """A `Linear` and a `CrossEntropyLoss` in one, which never holds all the logits.

    The input is ``(N, in_features)`` or ``(in_features,)``. The target is labels
    ``(N, *out_features)``, or probabilities ``(N, num_classes, *out_features)``. The map is the
    child ``linear``, which starts as any `Linear` does, and gives logits for predictions. The other
    arguments are those of :func:`~modkit.nn.functional.linear_cross_entropy`.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: Sequence[int] = (),
        bias: bool = False,
        device: Device = None,
        dtype: DType = None,
        reduction: Reduction = "mean",
        weight: Operand | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: object = None,
    ) -> None:
        op = "LinearCrossEntropyLoss"
        super().__init__(weight, reduction=reduction)
        check_int("in_features", in_features, 0, op=op)
        check_int("num_classes", num_classes, op=op)
        check_number("label_smoothing", label_smoothing, 0, 1, op=op)
        if ignore_index is not None:
            check_int("ignore_index", ignore_index, None, op=op)
        if weight is not None:
            check_shape("class weights", as_array(weight), (num_classes,), op=op)
        rank = len(out_features) if isinstance(out_features, Sequence) else 1
        self.out_features = per_axis("out_features", out_features, rank, op=op)
        self.num_classes, self.ignore_index = num_classes, ignore_index
        self.label_smoothing = label_smoothing
        logits = num_classes * math.prod(self.out_features)
        self.linear = Linear(in_features, logits, bias, device, dtype)

    def forward(self, input: Operand, target: Operand) -> Array:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return functional.linear_cross_entropy(
            input,
            as_array(self.linear.weight).reshape((*shape, self.linear.in_features)),
            target,
            linear_bias=None if bias is None else as_array(bias).reshape(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
        )


class AdaptiveOutput(NamedTuple):
    """What an `AdaptiveLogSoftmaxWithLoss` returns."""

    output: Array
    """The log-probability of each example's label."""
    loss: Array
    """Minus their mean."""


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over ``n_classes`` that gives the rare ones fewer features, and its loss.

    Number the classes from the most frequent. ``head`` scores those under ``cutoffs[0]``, and one
    cluster from each cutoff on. ``tail[i]`` scores cluster ``i`` through
    ``in_features // div_value ** (i + 1)`` features. All start as any `Linear` does, and only the
    head can have a bias. A call takes ``(N, in_features)`` and labels ``(N,)``, or one example, and
    returns ``(output, loss)``. Shapes are static, so every cluster is scored for every example.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        op = "AdaptiveLogSoftmaxWithLoss"
        check_int("in_features", in_features, op=op)
        check_int("n_classes", n_classes, op=op)
        check_positive("div_value", div_value, op=op)
        if not isinstance(cutoffs, Sequence) or len(cutoffs) == 0:
            raise ArgumentError(f"needs a list of one or more cutoffs, got {cutoffs!r}", op=op)
        self.cutoffs = (*per_axis("cutoffs", cutoffs, len(cutoffs), op=op), n_classes)
        sizes = [high - low for low, high in itertools.pairwise(self.cutoffs)]
        if min(sizes) < 1:
            raise ArgumentError(f"needs rising cutoffs under {n_classes}, got {cutoffs}", op=op)
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.head = Linear(in_features, self.cutoffs[0] + len(sizes), head_bias, device, dtype)
        widths = [int(in_features // div_value ** (i + 1)) for i in range(len(sizes))]
        self.tail = ModuleList(
            Sequential(
                Linear(in_features, width, False, device, dtype),
                Linear(width, size, False, device, dtype),
            )
            for width, size in zip(widths, sizes, strict=True)
        )

    def forward(self, input: Operand, target: Operand) -> AdaptiveOutput:
        logs, dtype = self._log_probabilities(input)
        # No label is ignored, and no int32 one is this low but by mistake.
        terms = functional.nll_loss(logs, target, ignore_index=-(2**31), reduction="none")
        return AdaptiveOutput((-terms).astype(dtype), reduced(terms, "mean", dtype))

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def log_prob(self, input: Operand) -> Array:
        """The log-probabilities of all the classes, ``(N, n_classes)``."""
        logs, dtype = self._log_probabilities(input)
        return logs.astype(dtype)

    def predict(self, input: Operand) -> Array:
        """The likeliest class of each example, ``(N,)``."""
        return self._log_probabilities(input)[0].argmax(-1)

    def _log_probabilities(self, input: Operand) -> tuple[Array, DTypeLike]:
        x, common = as_array(input), self.cutoffs[0]
        if x.ndim not in (1, 2):
            raise ShapeError(
                f"takes an input (N, {self.in_features}), got {x.shape}", op=type(self).__name__
            )
        scores = self.head(x)
        head = jax.nn.log_softmax(widened(scores))
        parts = [head[..., :common]]
        for i, cluster in enumerate(self.tail):
            parts.append(head[..., common + i, None] + jax.nn.log_softmax(widened(cluster(x))))
        return jnp.concatenate(parts, -1), scores.dtype
