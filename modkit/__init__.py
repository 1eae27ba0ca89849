"""Neural modules for JAX. Names load on first use, so the mypy plugin never imports JAX."""

from modkit.exports import attach as _attach

__getattr__, __dir__, __all__ = _attach(__name__, __file__)
