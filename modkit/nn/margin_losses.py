"""Losses that ask for a margin between scores or distances, as layers."""

from jax import Array

from modkit.core.state.cells import Operand
from modkit.errors import ShapeError
from modkit.nn import functional
from modkit.nn.arguments import check_choice, check_number, check_positive
from modkit.nn.functional.margins import Distance, check_distance
from modkit.nn.functional.reduction import Reduction
from modkit.nn.losses import Loss, WeightedLoss


class _MarginLoss(Loss):
    def __init__(
        self,
        margin: float = 0.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        check_number("margin", margin, op=type(self).__name__)
        self.margin = margin


class CosineEmbeddingLoss(_MarginLoss):
    """``1 - cos`` where the target is 1, and ``max(0, cos - margin)`` where it is -1.

    The inputs are ``(N, D)`` with a target ``(N,)``, or ``(D,)`` with a scalar. ``reduction`` is
    ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input1: Operand, input2: Operand, target: Operand) -> Array:
        return functional.cosine_embedding_loss(
            input1, input2, target, self.margin, reduction=self.reduction
        )


class MarginRankingLoss(_MarginLoss):
    """``max(0, margin - target * (input1 - input2))``. All three have one shape.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input1: Operand, input2: Operand, target: Operand) -> Array:
        return functional.margin_ranking_loss(
            input1, input2, target, self.margin, reduction=self.reduction
        )


class TripletMarginLoss(_MarginLoss):
    """``max(0, margin + d(anchor, positive) - d(anchor, negative))``, in the ``p``-norm.

    The inputs are ``(N, D)`` or ``(D,)``, and ``eps`` is added to their differences. With ``swap``,
    the negative is measured from the anchor or the positive, whichever is nearer. ``reduction`` is
    ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(margin, size_average, reduce, reduction)
        check_positive("margin", margin, op="TripletMarginLoss")
        check_number("p", p, op="TripletMarginLoss")
        check_number("eps", eps, op="TripletMarginLoss")
        self.p, self.eps, self.swap = p, eps, swap

    def forward(self, anchor: Operand, positive: Operand, negative: Operand) -> Array:
        options = (self.margin, self.p, self.eps, self.swap)
        return functional.triplet_margin_loss(
            anchor, positive, negative, *options, reduction=self.reduction
        )


class TripletMarginWithDistanceLoss(Loss):
    """``max(0, margin + d(anchor, positive) - d(anchor, negative))``, for any distance ``d``.

    ``distance_function`` takes two arrays ``(N, ...)`` and gives ``(N,)``. It may be a module, and
    is the Euclidean distance by default. With ``swap``, the negative is measured from the anchor or
    the positive, whichever is nearer.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        *,
        distance_function: Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        check_positive("margin", margin, op="TripletMarginWithDistanceLoss")
        check_distance(distance_function, op="TripletMarginWithDistanceLoss")
        self.distance_function, self.margin, self.swap = distance_function, margin, swap

    def forward(self, anchor: Operand, positive: Operand, negative: Operand) -> Array:
        return functional.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )


class HingeEmbeddingLoss(_MarginLoss):
    """``input`` where the target is 1, and ``max(0, margin - input)`` where it is -1.

    The input, usually of distances, and the target have one shape.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        margin: float = 1.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(margin, size_average, reduce, reduction)

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class SoftMarginLoss(Loss):
    """``log(1 + exp(-target * input))``, for a target of 1 and -1 shaped like the input.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(WeightedLoss):
    """Binary cross-entropy of logits ``(..., C)``, averaged over the classes.

    The target is 1 for each of an example's classes and 0 for the rest. ``weight`` broadcasts to
    the input, and usually has one factor for each class.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.multilabel_soft_margin_loss(
            input, target, self.weight, reduction=self.reduction
        )


class MultiMarginLoss(WeightedLoss):
    """``sum(max(0, margin - input[label] + input[other]) ** p) / C`` over the other classes.

    The scores are ``(N, C)`` with labels ``(N,)``, or ``(C,)`` with one label. ``p`` is 1 or 2, and
    ``weight`` has one factor for each label.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Operand | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        op = "MultiMarginLoss"
        super().__init__(weight, size_average, reduce, reduction)
        check_choice("p", p, (1, 2), op=op)
        check_number("margin", margin, op=op)
        if self.weight is not None and len(self.weight.shape) != 1:
            raise ShapeError(f"takes class weights (C,), got {self.weight.shape}", op=op)
        self.p, self.margin = p, margin

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.multi_margin_loss(
            input, target, self.p, self.margin, self.weight, reduction=self.reduction
        )


class MultiLabelMarginLoss(Loss):
    """``sum(max(0, 1 - input[label] + input[other])) / C`` over the labels and the other classes.

    The scores and the target are ``(N, C)`` or ``(C,)``. A row of the target lists an example's
    labels, up to its first -1.

    ``reduction`` is ``"mean"``, ``"sum"``, or ``"none"`` for all the terms.
    """

    def forward(self, input: Operand, target: Operand) -> Array:
        return functional.multilabel_margin_loss(input, target, reduction=self.reduction)
