"""The arithmetic of each layer, and the checks on its input, as functions."""

from modkit.exports import attach as _attach

__getattr__, __dir__, __all__ = _attach(__name__, __file__)
