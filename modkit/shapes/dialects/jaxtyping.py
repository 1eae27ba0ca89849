"""jaxtyping's annotations, such as ``Float[Array, "batch 3"]``."""

from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.eval.native import implements

_ELEMENTS = {
    **dict.fromkeys(("Float", "BFloat"), dtypes.ANY_FLOAT),
    **dict.fromkeys(("Int", "UInt", "Integer"), dtypes.ANY_INT),
    **dict.fromkeys(("Shaped", "Num", "Real", "Inexact"), dtypes.ANY),
    "Bool": dtypes.BOOL,
    "Complex": dtypes.ANY_COMPLEX,
}

implements("jaxtyping", "jaxtyped")(transparent)

DIALECT = Dialect(
    array_types={"jaxtyping.Array": JAX},
    element_types={f"jaxtyping.{name}": dtype for name, dtype in _ELEMENTS.items()},
    generic_types=("jaxtyping.",),
)
