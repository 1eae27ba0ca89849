"""JAX. Its array functions are the shared rules, and its transforms and random numbers are here."""

import math

from modkit.shapes.dialects.jax import (
    control,
    initializers,
    random,
    registration,
    transforms,
    trees,
)
from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.eval.native import identity, implements
from modkit.shapes.rules import (
    creation,
    elementwise,
    indexing,
    joining,
    layout,
    linalg_fft,
    products,
    queries,
    reductions,
    windows,
)

# Importing a module registers its rules.
FAMILIES = (
    *(control, creation, elementwise, indexing, joining, layout, linalg_fft, products, queries),
    *(initializers, random, reductions, registration, transforms, trees, windows),
)
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}

implements("jax.lax", "ConvDimensionNumbers")(lambda m, *specs: specs)
implements("jax.lax", "pmax pmean pmin psum")(identity)
implements("jax", "named_scope")(transparent)
implements("jax.tree_util", "register_static")(identity)

DIALECT = Dialect(
    arrays=JAX,
    array_types={"jax.Array": JAX, "jax.numpy.ndarray": JAX},
    constants={f"jax.numpy.{name}": value for name, value in CONSTANTS.items()},
    device_errors=frozenset({"jax.errors.JaxRuntimeError"}),
    read_only=("jax.",),
    callers=("jax.tree",),
    objects=("jax.",),
)
