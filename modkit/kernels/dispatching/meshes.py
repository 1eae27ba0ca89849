"""Lets a kernel take arrays whose types say how they are laid out over a mesh of devices."""

from collections.abc import Callable, Sequence

import jax
from jax import Array, lax
from jax.sharding import NamedSharding, auto_axes

from modkit.kernels.dispatching.operation import PrimitiveOperation


def is_typed_by_mesh(operand: Array) -> bool:
    """Whether its type names mesh axes, which only a reference is written to follow."""
    form = jax.typeof(operand)
    return bool(form.manual_axis_type.varying or form.sharding.mesh.explicit_axes)


def on_mesh(run: Callable[..., Array], op: PrimitiveOperation, operands: Sequence[Array]) -> Array:
    """Calls ``run`` with operands that vary alike, and with no explicit mesh axes.

    Under explicit axes the result is split as the batch is, and the compiler places the rest.
    """
    types = [jax.typeof(operand) for operand in operands]
    varying = [each.manual_axis_type.varying for each in types]
    if axes := frozenset().union(*varying):
        operands = [
            lax.pcast(operand, tuple(axes - own), to="varying")
            for operand, own in zip(operands, varying, strict=True)
        ]
    mesh = next((each.sharding.mesh for each in types if each.sharding.mesh.explicit_axes), None)
    if mesh is None:
        return run(*operands)
    batch = types[0].sharding.spec[0] if op.per_example[0] and op.per_example[-1] else None
    split = NamedSharding(mesh, jax.P(batch))
    result: Array = auto_axes(run, axes=mesh.explicit_axes, out_sharding=split)(*operands)
    return result
