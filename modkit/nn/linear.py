"""Identity, linear and bilinear layers."""

from typing import TypeVar

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.nn import functional, init, resetting
from modkit.nn.arguments import Device, DType, check_int, place
from modkit.types import Sparse

T = TypeVar("T")


class Identity(Module):
    """Returns its input. It ignores its constructor's arguments, to stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, x: T) -> T:
        return x


class Linear(Module):
    """``y = x @ weight.T + bias``, from ``(..., in_features)`` to ``(..., out_features)``.

    The input may be sparse, a ``BCOO`` or a ``BCSR``.

    ``weight`` is ``(out_features, in_features)``. It and ``bias``, which ``bias=False`` leaves out,
    start uniform within ``±1 / sqrt(in_features)``.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        check_int("in_features", in_features, 0, op="Linear")
        check_int("out_features", out_features, 0, op="Linear")
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(init.fan_in_uniform((out_features, in_features), in_features))
        self.bias = Parameter(init.fan_in_uniform((out_features,), in_features)) if bias else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        resetting.by_fan_in(self.in_features, self.weight, self.bias)

    def forward(self, x: Operand | Sparse) -> Array:
        return functional.linear(x, self.weight, self.bias)


class Bilinear(Module):
    """``y[..., o] = x1 @ weight[o] @ x2 + bias[o]``, giving ``(..., out_features)``.

    The inputs are ``(..., in1_features)`` and ``(..., in2_features)``, and ``weight`` is
    ``(out_features, in1_features, in2_features)``. It and ``bias``, which ``bias=False`` leaves
    out, start uniform within ``±1 / sqrt(in1_features)``.
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        check_int("in1_features", in1_features, op="Bilinear")
        check_int("in2_features", in2_features, 0, op="Bilinear")
        check_int("out_features", out_features, 0, op="Bilinear")
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        shape = (out_features, in1_features, in2_features)
        self.weight = Parameter(init.fan_in_uniform(shape, in1_features))
        self.bias = Parameter(init.fan_in_uniform((out_features,), in1_features)) if bias else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        resetting.by_fan_in(self.in1_features, self.weight, self.bias)

    def forward(self, x1: Operand, x2: Operand) -> Array:
        return functional.bilinear(x1, x2, self.weight, self.bias)
