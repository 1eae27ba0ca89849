"""Losses as layers. Each holds the options of its function in ``nn.functional``.

``size_average`` and ``reduce`` are PyTorch's older spelling of ``reduction``, and overrule it.
"""

from typing import Literal, cast

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Buffer, Operand, as_array
from modkit.nn import functional
from modkit.nn.arguments import check_int, check_number, check_positive
from modkit.nn.functional.classification import KL_REDUCTIONS
from modkit.nn.functional.reduction import Reduction, chosen_reduction
from modkit.nn.inputs import Lengths


class Loss(Module):
    """The base of the losses, which holds their ``reduction``."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        how = chosen_reduction(reduction, size_average, reduce, op=type(self).__name__)
        self.reduction = cast(Reduction, how)


class WeightedLoss(Loss):
    """The base of the losses that keep a ``weight``, as a buffer."""

    def __init__(
        self,
        weight: Operand | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.weight = None if weight is None else Buffer(as_array(weight))


class _LabelLoss(WeightedLoss):
    def __init__(
        self,
        weight: Operand | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        check_int("ignore_index", ignore_index, None, op=type(self).__name__)
        self.ignore_index = ignore_index


class CrossEntropyLoss(_LabelLoss):
    """``-log(softmax(input))`` at the target: labels ``(N, ...)``, or probabilities.

    The logits are ``(N, C, ...)`` or ``(C,)``. A label equal to ``ignore_index`` is left out, and
    any other outside ``[0, C)`` is an ``IndexError``.

    ``weight`` has a factor for each class, by which a mean over labels is weighted too.
    ``label_smoothing`` is the share of each target that is spread over all classes. ``reduction``
    is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        weight: Operand | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction)
        check_number("label_smoothing", label_smoothing, 0, 1, op="CrossEntropyLoss")
        self.label_smoothing = label_smoothing

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class NLLLoss(_LabelLoss):
    """``-input`` at the label: cross-entropy for an input of log-probabilities.

    The input is ``(N, C, ...)`` and the labels ``(N, ...)``. Those equal to ``ignore_index`` are
    left out. ``weight`` has a factor for each class, by which the mean is weighted too.
    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class BCELoss(WeightedLoss):
    """``-(target * log(input) + (1 - target) * log(1 - input))``, for probabilities.

    The input and the target have one shape, to which ``weight`` broadcasts. ``reduction`` is
    ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(WeightedLoss):
    """Binary cross-entropy of ``sigmoid(input)``. ``pos_weight`` scales the positive term.

    The input and the target have one shape, to which ``weight`` and ``pos_weight`` broadcast.
    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        weight: Operand | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
        pos_weight: Operand | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.pos_weight = None if pos_weight is None else Buffer(as_array(pos_weight))

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Module):
    """``target * (log(target) - input)``, for an input of log-probabilities.

    ``"batchmean"`` gives the divergence for each example; ``"mean"`` divides by every element.

    The input and the target have one shape. With ``log_target`` the target is log-probabilities
    too. ``reduction`` may also be ``"sum"`` or ``"none"``.
    """

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction | Literal["batchmean"] = "mean",
        log_target: bool = False,
    ) -> None:
        how = chosen_reduction(reduction, size_average, reduce, KL_REDUCTIONS, op="KLDivLoss")
        self.reduction = cast('Reduction | Literal["batchmean"]', how)
        self.log_target = log_target

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.kl_div(
            input, target, reduction=self.reduction, log_target=self.log_target
        )


class MSELoss(Loss):
    """``(input - target)**2``, for an input and a target of the same shape.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.mse_loss(input, target, reduction=self.reduction)


class L1Loss(Loss):
    """``|input - target|``, for an input and a target of the same shape.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.l1_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(Loss):
    """``d**2 / (2 * beta)`` for a distance ``d`` under ``beta``, and ``d - beta / 2`` beyond.

    The input and the target have one shape. ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"``
    for all the terms.
    """

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        check_number("beta", beta, 0, op="SmoothL1Loss")
        self.beta = beta

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(Loss):
    """``d**2 / 2`` for a distance ``d`` under ``delta``, and ``delta * (d - delta / 2)`` beyond.

    The input and the target have one shape. ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"``
    for all the terms.
    """

    def __init__(self, reduction: Reduction = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        check_positive("delta", delta, op="HuberLoss")
        self.delta = delta

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.huber_loss(input, target, self.reduction, self.delta)


class PoissonNLLLoss(Loss):
    """``rate - target * log(rate)``, for a target of counts shaped like the input.

    The input is ``log(rate)``. With ``log_input=False`` it is the rate, and its log adds ``eps``.
    ``full`` adds Stirling's approximation of ``log(target!)``.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-8,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        check_number("eps", eps, 0, op="PoissonNLLLoss")
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Operand, target: Operand) -> Array:
        return functional.poisson_nll_loss(
            log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction
        )


class GaussianNLLLoss(Loss):
    """``(log(var) + (input - target)**2 / var) / 2``, plus ``log(2 * pi) / 2`` if ``full``.

    The target is shaped like the input. So is ``var``, but for one axis of size 1 or but for the
    last axis; or it is a number. It is raised to at least ``eps``, and a negative one is an error.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self, *, full: bool = False, eps: float = 1e-6, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction=reduction)
        check_number("eps", eps, 0, op="GaussianNLLLoss")
        self.full, self.eps = full, eps

    def forward(self, input: Operand, target: Operand, var: Operand | float) -> Array:
        return functional.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class CTCLoss(Loss):
    """Minus the log-probability of all alignments of each target with ``log_probs (T, N, C)``.

    The targets are ``(N, S)``, padded, or all in a row; both lengths are ``(N,)``. ``blank`` is the
    class for no symbol. With ``zero_infinity``, a target that cannot be aligned adds 0. The mean
    first divides each term by its target's length. ``reduction`` is ``"mean"``, ``"sum"``, or
    ``"none"`` for all the terms.
    """

    def __init__(
        self, blank: int = 0, reduction: Reduction = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        check_int("blank", blank, 0, op="CTCLoss")
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self, log_probs: Operand, targets: Operand, input_lengths: Lengths, target_lengths: Lengths
    ) -> Array:
        options = (self.blank, self.reduction, self.zero_infinity)
        return functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)
