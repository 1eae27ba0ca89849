"""Compares the checker with ``jax.eval_shape`` on calls of another JAX library's layers."""

import re

import jax

from tests.shapes.checking import check


def disagreements(header, call, shapes):
    """For ``x`` of each shape, the real outcome of ``call`` and the checker's, where they differ.

    An outcome is a shape, or "fails".
    """
    found = []
    for shape in shapes:
        source = f"{header}\ndef run():\n    x = jnp.ones({shape})\n    return {call}\n"
        names = {}
        exec(source, names)
        try:
            real = str(jax.eval_shape(names["run"]).shape)
        except (AssertionError, IndexError, TypeError, ValueError):
            real = "fails"
        first = check(f"import modkit as mk\n{source}mk.reveal_shape(run())")[0]
        shown = re.sub(r"Revealed shape is (\(.*\)).*", r"\1", first.message)
        if real != ("fails" if first.code == "shape" and first.severity == "error" else shown):
            found.append((shape, real, first.message))
    return found
