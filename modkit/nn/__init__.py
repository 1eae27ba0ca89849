"""Layers, containers and losses. One with a PyTorch name has its arguments, state and numbers."""

from modkit.exports import attach as _attach

__getattr__, __dir__, __all__ = _attach(__name__, __file__)
