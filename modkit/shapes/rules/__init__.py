"""Shape and dtype rules for array functions, which all array libraries share.

Each rule is registered under JAX's name for it, and is tested against that function. Other
dialects register it again under their own names, or wrap it. A rule takes and gives abstract
values, raises `Mismatch` for an operation that always fails, and gives ``UNKNOWN`` for what it
does not understand.
"""

from modkit.shapes.rules.dispatch import assign, attribute, binary, function, index, unary

__all__ = ["assign", "attribute", "binary", "function", "index", "unary"]
