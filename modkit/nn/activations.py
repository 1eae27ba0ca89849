"""Activation layers. Each calls the function of its name; ``inplace`` has no effect."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.nn import functional
from modkit.nn.arguments import Device, DType, check_choice, check_int, check_number, place
from modkit.nn.functional.activations import Approximation, check_divisor
from modkit.nn.init import constant, constant_


class _TakesInplace(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class _AlongAxis(Module):
    def __init__(self, dim: int | None = None) -> None:
        if dim is not None:
            check_int("dim", dim, None, op=type(self).__name__)
        self.dim = dim


class ReLU(_TakesInplace):
    """``max(x, 0)``."""

    def forward(self, x: Operand) -> Array:
        return functional.relu(x)


class Threshold(Module):
    """``x`` where it is above ``threshold``, and ``value`` elsewhere."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        check_number("threshold", threshold, op="Threshold")
        check_number("value", value, op="Threshold")
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, x: Operand) -> Array:
        return functional.threshold(x, self.threshold, self.value)


class Hardtanh(Module):
    """``x`` clipped to a range. ``min_value`` and ``max_value`` are older names for its ends.

    The range is from ``min_val`` to ``max_val``.
    """

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value
        self.inplace = inplace
        check_number("min_val", self.min_val, op="Hardtanh")
        check_number("max_val", self.max_val, op="Hardtanh")
        if self.min_val >= self.max_val:
            raise ArgumentError(
                f"needs min_val below max_val, got {self.min_val} and {self.max_val}", op="Hardtanh"
            )

    def forward(self, x: Operand) -> Array:
        return functional.hardtanh(x, self.min_val, self.max_val)


class ReLU6(Hardtanh):
    """``min(max(x, 0), 6)``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class LeakyReLU(Module):
    """``x`` where it is positive, and ``negative_slope * x`` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        # LeakyReLU(True) is a common slip for inplace=True. As a slope it would be the identity.
        check_number("negative_slope", negative_slope, op="LeakyReLU")
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Operand) -> Array:
        return functional.leaky_relu(x, self.negative_slope)


class PReLU(Module):
    """Leaky ReLU with a trained slope: a single one, or one for each channel (axis 1).

    ``num_parameters`` is 1 or the number of channels. The slopes, ``weight``, start at ``init``.
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        check_int("num_parameters", num_parameters, op="PReLU")
        check_number("init", init, op="PReLU")
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(constant((num_parameters,), init))
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Set every slope to ``init``."""
        constant_(self.weight, self.init)

    def forward(self, x: Operand) -> Array:
        return functional.prelu(x, self.weight)


class RReLU(Module):
    """Leaky ReLU with slopes uniform from ``lower`` to ``upper``; their mean in evaluation."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        check_number("lower", lower, op="RReLU")
        check_number("upper", upper, lower, op="RReLU")
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, x: Operand) -> Array:
        return functional.rrelu(x, self.lower, self.upper, self.training)


class ELU(Module):
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        check_number("alpha", alpha, op="ELU")
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Operand) -> Array:
        return functional.elu(x, self.alpha)


class CELU(Module):
    """``x`` where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        check_divisor("alpha", alpha, op="CELU")
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Operand) -> Array:
        return functional.celu(x, self.alpha)


class SELU(_TakesInplace):
    """``1.0507 * elu(x, alpha=1.6733)``, which keeps mean 0 and variance 1."""

    def forward(self, x: Operand) -> Array:
        return functional.selu(x)


class GELU(Module):
    """``x`` times the normal distribution function of ``x``: exact, or by its ``tanh`` fit.

    ``approximate`` is ``"none"`` or ``"tanh"``.
    """

    def __init__(self, approximate: Approximation = "none") -> None:
        check_choice("approximate", approximate, ("none", "tanh"), op="GELU")
        self.approximate: Approximation = approximate

    def forward(self, x: Operand) -> Array:
        return functional.gelu(x, self.approximate)


class Sigmoid(Module):
    """``1 / (1 + exp(-x))``."""

    def forward(self, x: Operand) -> Array:
        return functional.sigmoid(x)


class LogSigmoid(Module):
    """``log(sigmoid(x))``."""

    def forward(self, x: Operand) -> Array:
        return functional.logsigmoid(x)


class Hardsigmoid(_TakesInplace):
    """``x / 6 + 1 / 2``, clipped to the range from 0 to 1."""

    def forward(self, x: Operand) -> Array:
        return functional.hardsigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Operand) -> Array:
        return functional.tanh(x)


class SiLU(_TakesInplace):
    """``x * sigmoid(x)``."""

    def forward(self, x: Operand) -> Array:
        return functional.silu(x)


class Hardswish(_TakesInplace):
    """``x * hardsigmoid(x)``."""

    def forward(self, x: Operand) -> Array:
        return functional.hardswish(x)


class Mish(_TakesInplace):
    """``x * tanh(softplus(x))``."""

    def forward(self, x: Operand) -> Array:
        return functional.mish(x)


class Softplus(Module):
    """``log(1 + exp(beta * x)) / beta``, and just ``x`` where ``beta * x`` passes ``threshold``."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        check_divisor("beta", beta, op="Softplus")
        check_number("threshold", threshold, op="Softplus")
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Operand) -> Array:
        return functional.softplus(x, self.beta, self.threshold)


class Softsign(Module):
    """``x / (1 + |x|)``."""

    def forward(self, x: Operand) -> Array:
        return functional.softsign(x)


class Hardshrink(Module):
    """Zero where ``|x| <= lambd``, and ``x`` elsewhere."""

    def __init__(self, lambd: float = 0.5) -> None:
        check_number("lambd", lambd, op="Hardshrink")
        self.lambd = lambd

    def forward(self, x: Operand) -> Array:
        return functional.hardshrink(x, self.lambd)


class Softshrink(Module):
    """``x`` moved towards zero by ``lambd``, and not past it."""

    def __init__(self, lambd: float = 0.5) -> None:
        check_number("lambd", lambd, 0, op="Softshrink")
        self.lambd = lambd

    def forward(self, x: Operand) -> Array:
        return functional.softshrink(x, self.lambd)


class Tanhshrink(Module):
    """``x - tanh(x)``."""

    def forward(self, x: Operand) -> Array:
        return functional.tanhshrink(x)


class GLU(Module):
    """``a * sigmoid(b)``, where ``a`` and ``b`` are the halves of ``x`` along ``dim``."""

    def __init__(self, dim: int = -1) -> None:
        check_int("dim", dim, None, op="GLU")
        self.dim = dim

    def forward(self, x: Operand) -> Array:
        return functional.glu(x, self.dim)


class Softmax(_AlongAxis):
    """``exp(x)``, scaled to sum to 1 along ``dim``."""

    def forward(self, x: Operand) -> Array:
        return functional.softmax(x, self.dim)


class Softmin(_AlongAxis):
    """``softmax(-x)`` along ``dim``."""

    def forward(self, x: Operand) -> Array:
        return functional.softmin(x, self.dim)


class LogSoftmax(_AlongAxis):
    """``log(softmax(x))`` along ``dim``."""

    def forward(self, x: Operand) -> Array:
        return functional.log_softmax(x, self.dim)


class Softmax2d(Module):
    """Softmax over the channels of ``(N, C, H, W)`` or ``(C, H, W)``."""

    def forward(self, x: Operand) -> Array:
        x = as_array(x)
        if x.ndim not in (3, 4):
            raise ShapeError(f"takes (N, C, H, W) or (C, H, W), got {x.shape}", op="Softmax2d")
        return functional.softmax(x, -3)
