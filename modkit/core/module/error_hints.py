"""Hints for error messages: how modkit and JAX spell what was written for PyTorch or Keras."""

import ast
import difflib
import inspect
import linecache
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType

import jax

from modkit.core.objects import ARRAYS, code_origin
from modkit.core.state.cells import Cell
from modkit.errors import ModkitError

_TRAINER = "mk.Trainer(model, optimizer, loss_fn)"
_MODULE_METHODS = {
    "add_module": "assign the layer to an attribute",
    "bfloat16": "use .to(jnp.bfloat16)",
    "compile": "use mk.ModuleHolder(model)",
    "cpu": "use .to('cpu')",
    "cuda": "a model is built on JAX's default device, a GPU if there is one; .to('gpu') moves it",
    "double": "use .to(jnp.float64), with jax_enable_x64 set",
    "fit": f"use {_TRAINER}.fit(batches)",
    "float": "use .to(jnp.float32)",
    "half": "use .to(jnp.float16)",
    "init": "a module makes its weights when it is built; mk.functional(model) hands them out",
    "load": "use mk.load(model, path)",
    "predict": "use model.eval()(x)",
    "register_buffer": "assign `self.name = mk.Buffer(array)`",
    "register_parameter": "assign `self.name = mk.Parameter(array)`",
    "requires_grad_": "use .freeze() or .unfreeze()",
    "save": "use mk.save(model, path)",
    "summary": "use mk.summary(model, x)",
    "zero_grad": f"{_TRAINER}.step(*batch) computes fresh gradients and applies them",
}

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

_LAYER_LIBRARIES = {"torch": "PyTorch", "flax": "Flax", "keras": "Keras"}


def lacking(module: object, name: str) -> str:
    """A hint for a missing attribute of a module, starting with a colon; empty if there is none."""
    if name in _MODULE_METHODS:
        return f": {_MODULE_METHODS[name]}"
    kind = type(module)
    if name.startswith("_") or hasattr(kind, name):
        return ""
    setters = [method for method in methods_naming(kind, name) if method.__name__ == "__init__"]
    if setters and inspect.unwrap(kind.__init__) not in setters:
        return f": {setters[0].__qualname__} may set it, so call super().__init__(...)"
    if kind.__init__ is object.__init__:
        near = difflib.get_close_matches("__init__", [*vars(kind)], cutoff=0.8)
        if near := near or sorted(vars(kind).keys() & {"build", "init", "setup"}):
            return f": layers are made in __init__, and {kind.__name__} has only {near[0]}"
    return ""


def library_of(value: object) -> str | None:
    """The name of the library, such as PyTorch, if ``value`` is its layer or tensor."""
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if kind.__module__.startswith("equinox.nn."):
            return "Equinox"
        if package in _LAYER_LIBRARIES and kind.__name__ in ("Module", "Layer", "Tensor"):
            return _LAYER_LIBRARIES[package]
    return None


def not_a_module(value: object) -> str:
    """Describe a value that was given in place of a module, to follow "got " in an error."""
    name = type(value).__name__
    if isinstance(value, type):
        return f"the class {value.__name__} itself: call it first, as in {value.__name__}(...)"
    if library := library_of(value):
        return f"{library}'s {name}: build it from modkit.nn and mk.Module, and load its weights"
    if isinstance(value, Iterator | Mapping):
        return f"a {name}: pass the module itself, and not its parameters() or its state_dict()"
    if inspect.isroutine(value) or hasattr(value, "__wrapped__"):
        return (
            f"function {getattr(value, '__name__', name)}: use a layer such as nn.ReLU(), "
            "or call it in the forward of an mk.Module"
        )
    return f"{name}: make it a subclass of mk.Module" if callable(value) else name


def build_first(layer: str, *given: object) -> str:
    """A sentence to add to an error if a layer's constructor was given an input array."""
    if not any(isinstance(value, ARRAYS) and value.ndim for value in given):
        return ""
    return f". Build a layer first, and then call it: {layer}(...)(x)"


def methods_naming(kind: type, name: str) -> Iterator[FunctionType]:
    """The user's methods of a class, inherited ones too, that read or set an attribute."""
    for base in kind.__mro__:
        if code_origin(base.__module__) != "trusted":
            methods = (inspect.unwrap(m) for m in vars(base).values() if inspect.isfunction(m))
            yield from (m for m in methods if inspect.isfunction(m) and name in m.__code__.co_names)


def advise(error: Exception) -> None:
    """Add a note on how JAX spells what raised ``error``, if that was PyTorch's spelling."""
    cure = "" if isinstance(error, ModkitError) else _in_jax(error)
    if cure and cure not in getattr(error, "__notes__", ()):
        error.add_note(cure)


@contextmanager
def advising() -> Iterator[None]:
    """Call ``advise`` on any error that the block raises."""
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
