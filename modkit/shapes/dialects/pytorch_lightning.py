"""Lightning, under the name of its older package."""

from modkit.shapes.dialects.lightning import DIALECT

__all__ = ["DIALECT"]
