"""What all losses share: the check of their target, and the reduction of their terms."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit.core.state.cells import Operand, as_array
from modkit.core.state.means import divisor
from modkit.errors import ShapeError
from modkit.nn.arguments import check_choice
from modkit.nn.inputs import floating, widened

Reduction: TypeAlias = Literal["none", "mean", "sum"]
REDUCTIONS = ("none", "mean", "sum")


def chosen_reduction(
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    choices: tuple[str, ...] = REDUCTIONS,
    *,
    op: str,
) -> str:
    """The reduction to use. PyTorch's two older switches overrule ``reduction`` when given."""
    check_choice("size_average", size_average, (None, True, False), op=op)
    check_choice("reduce", reduce, (None, True, False), op=op)
    if size_average is None and reduce is None:
        check_choice("reduction", reduction, choices, op=op)
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(
    terms: Array, reduction: str, dtype: DTypeLike, total: Array | int | None = None
) -> Array:
    """The terms, their sum or their mean, as ``dtype``. The mean divides by ``total`` if given.

    Every loss ends here, so that a Trainer learns what it is a mean over.
    """
    if reduction == "none":
        return terms.astype(dtype)
    if reduction == "sum":
        return terms.sum().astype(dtype)
    mean = terms.sum() / divisor(terms.size if total is None else total)
    return mean.reshape(()).astype(dtype)  # the shape checker cannot see into divisor


def paired(input: Operand, target: Operand, *, op: str) -> tuple[Array, Array, DTypeLike]:
    """A prediction and its target in float32 or wider, and the dtype of their loss.

    They must have one shape: ``(n, 1)`` against ``(n,)`` would broadcast, and train on every pair.
    """
    input, target = floating(input, op=op), as_array(target)
    if input.shape != target.shape:
        raise ShapeError(
            f"takes a target shaped like its input, {input.shape}, got {target.shape}", op=op
        )
    return widened(input), widened(target), jnp.promote_types(input.dtype, target.dtype)


def stretched(name: str, weight: Operand, shape: tuple[int, ...], *, op: str) -> Array:
    """``weight`` broadcast to ``shape``, and refused if it would enlarge that."""
    weight = as_array(weight)
    pairs = zip(weight.shape[::-1], shape[::-1], strict=False)
    if weight.ndim > len(shape) or any(size != 1 and size != full for size, full in pairs):
        raise ShapeError(f"takes a {name} that broadcasts to {shape}, got {weight.shape}", op=op)
    return jnp.broadcast_to(widened(weight), shape)
