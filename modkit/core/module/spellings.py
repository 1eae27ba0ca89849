"""Notes on how JAX spells the array code that raised an error, where that was PyTorch's."""

import ast
import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from modkit.core.objects import code_origin
from modkit.core.state.cells import Cell
from modkit.errors import ModkitError

_TENSOR_METHODS = {
    "backward": "nothing: return the loss, and mk.Trainer or mk.grad differentiates it",
    "clamp": "x.clip(low, high)",
    "chunk": "jnp.split(x, pieces, axis)",
    "contiguous": "nothing: an array has no strides",
    "detach": "jax.lax.stop_gradient(x)",
    "dim": "x.ndim",
    "expand": "jnp.broadcast_to(x, shape)",
    "flatten": "nn.functional.flatten(x, start_dim)",
    "float": "x.astype(jnp.float32)",
    "long": "x.astype(jnp.int32)",
    "masked_fill": "jnp.where(mask, value, x)",
    "numel": "x.size",
    "permute": "x.transpose(*axes)",
    "pow": "x ** exponent",
    "repeat": "jnp.tile(x, counts)",
    "size": "x.shape[axis]",
    "softmax": "jax.nn.softmax(x, axis)",
    "t": "x.T",
    "to": "x.astype(dtype), and nothing for a device",
    "transpose": "x.swapaxes(a, b) for two axes; x.transpose takes them all",
    "unsqueeze": "jnp.expand_dims(x, axis)",
    "view": "x.reshape(*shape)",
}
_TENSOR_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


def advise(error: Exception) -> None:
    """Add a note on how JAX spells what raised ``error``, if that was PyTorch's spelling."""
    cure = "" if isinstance(error, ModkitError) else _in_jax(error)
    if cure and cure not in getattr(error, "__notes__", ()):
        error.add_note(cure)


@contextmanager
def advising() -> Iterator[None]:
    """``advise`` on an error of the block."""
    try:
        yield
    except Exception as error:
        advise(error)
        raise


def _in_jax(error: Exception) -> str:
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return "Compiled code cannot call NumPy on its arrays: use jax.numpy."
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return "Compiled code cannot branch on an array: use jnp.where or jax.lax.cond."
    if isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        return "Compiled code cannot select by a mask: use jnp.where, or where= in a reduction."
    if isinstance(error, jax.errors.ConcretizationTypeError):
        return "Compiled code cannot read a value: keep the array, and use .item() on the result."
    if isinstance(getattr(error, "obj", None), Cell) or f"'{Cell.__module__}." in str(error):
        return "A parameter or a buffer is not an array: use its .value."
    failed = _failed_expression(error)
    if isinstance(failed, ast.Call):
        if ast.unparse(failed.func).startswith("torch."):
            return "PyTorch's functions take no JAX arrays: use jax.numpy or nn.functional."
        for name in (keyword.arg for keyword in failed.keywords):
            if name in _TENSOR_KEYWORDS and repr(name) in str(error):
                return f"For PyTorch's {name}=, JAX has {_TENSOR_KEYWORDS[name]}=."
        failed = failed.func
    if isinstance(failed, ast.Attribute) and failed.attr in _TENSOR_METHODS:
        owner = getattr(error, "obj", None)
        if owner is None or isinstance(owner, jax.Array):
            return f"For PyTorch's x.{failed.attr}(...), write {_TENSOR_METHODS[failed.attr]}."
    return ""


def _failed_expression(error: Exception) -> ast.expr | None:
    """The user's innermost expression that failed. The error of ``x.size(0)`` names nothing."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = zip(frames, traceback.extract_tb(error.__traceback__), strict=False)
    own = [
        place for frame, place in places if code_origin(frame.f_globals.get("__name__")) == "own"
    ]
    if not own or own[-1].lineno is None or own[-1].lineno != own[-1].end_lineno:
        return None
    line = linecache.getline(own[-1].filename, own[-1].lineno).encode()
    try:
        return ast.parse(line[own[-1].colno : own[-1].end_colno], mode="eval").body
    except SyntaxError:  # it was a statement, or the file has changed
        return None
