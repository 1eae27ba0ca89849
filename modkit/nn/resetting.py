"""What the layers' ``reset_parameters`` share. Each passes over a parameter that is None."""

from collections.abc import Mapping

from modkit.core.state.cells import Cell
from modkit.nn import init


def by_fan_in(fan_in: int, *parameters: Cell | None) -> None:
    """Draw each uniformly within ``±1 / sqrt(fan_in)``."""
    for parameter in parameters:
        if parameter is not None:
            init.fan_in_uniform_(parameter, fan_in)


def to_identity(scale: Cell | None, shift: Cell | None = None) -> None:
    """Set a norm's scale to one and its shift to zero."""
    for parameter, value in (scale, 1), (shift, 0):
        if parameter is not None:
            init.constant_(parameter, value)


def recurrent_cell(weights: Mapping[str, Cell | None], hidden_size: int) -> None:
    """Reset one recurrent cell's weights, which have the names of ``CellWeights``."""
    by_fan_in(hidden_size, *(weight for name, weight in weights.items() if name != "weight_ln"))
    to_identity(weights["weight_ln"])
