"""Statements about a shape, which the static checker reads."""

from typing import Any, Protocol, TypeVar

from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError
from modkit.shapes.domain import specs


class _Shaped(Protocol):
    @property
    def shape(self) -> tuple[Any, ...]: ...


T = TypeVar("T")
S = TypeVar("S", bound=_Shaped)


def reveal_shape(x: T) -> T:
    """Have the checker print what it knows of ``x``'s shape. At run time it only returns ``x``."""
    return x


def assert_shape(x: S, spec: str) -> S:
    """Return ``x``, or raise ``ShapeError`` unless its shape fits ``spec``, as in ``"batch 10"``.

    The checker reports an error if the shape differs or is unknown. At run time a name is bound by
    its first use in ``spec``.
    """
    if not isinstance(spec, str):
        raise ArgumentTypeError(
            f'takes a string such as "batch 10", got {spec!r}', op="assert_shape"
        )
    if not hasattr(x, "shape"):
        raise ArgumentTypeError(f"takes an array, got {type(x).__name__}", op="assert_shape")
    axes = specs.parse(spec)
    if axes is None:
        raise ArgumentError(f'cannot read the shape "{spec}"', op="assert_shape")
    if not _fits(axes, tuple(x.shape)):
        raise ShapeError(f'expects "{spec}", got {tuple(x.shape)}', op="assert_shape")
    return x


def _fits(axes: tuple[specs.Axis, ...], shape: tuple[int, ...]) -> bool:
    plain = [axis for axis in axes if not axis.variadic]
    spare = len(shape) - len(plain)
    if spare < 0 or (spare > 0 and len(plain) == len(axes)):
        return False
    start = next((position for position, axis in enumerate(axes) if axis.variadic), len(axes))
    sizes = shape[:start] + shape[start + spare :]
    pairs = [
        pair for pair in zip(plain, sizes, strict=True) if not (pair[0].may_be_one and pair[1] == 1)
    ]
    names = {axis.name: size for axis, size in reversed(pairs) if axis.name}
    return all(axis.size(names) in (None, size) for axis, size in pairs)
