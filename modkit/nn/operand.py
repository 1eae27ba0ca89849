"""``nn.Operand``, the type of what layers take. A lazy export must come from within its package."""

from modkit.core.state.cells import Operand

__all__ = ["Operand"]
