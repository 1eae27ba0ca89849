"""What to tell someone who writes PyTorch, Keras or Flax where modkit expects its own way."""

import difflib
import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType

from modkit.core.objects import ARRAYS, code_origin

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

_LAYER_LIBRARIES = {"torch": "PyTorch", "flax": "Flax", "keras": "Keras"}


def lacking(module: object, name: str) -> str:
    """The cure for reading an attribute that a module lacks, after a colon, or else nothing."""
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
    """The other library whose layer or tensor this is, if any."""
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if kind.__module__.startswith("equinox.nn."):
            return "Equinox"
        if package in _LAYER_LIBRARIES and kind.__name__ in ("Module", "Layer", "Tensor"):
            return _LAYER_LIBRARIES[package]
    return None


def not_a_module(value: object) -> str:
    """What stands where a module belongs, and the cure. It follows the word "got"."""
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
    """The cure, as a further sentence, if a layer's constructor was given its input."""
    if not any(isinstance(value, ARRAYS) and value.ndim for value in given):
        return ""
    return f". Build a layer first, and then call it: {layer}(...)(x)"


def methods_naming(kind: type, name: str) -> Iterator[FunctionType]:
    """The user's methods of a class, inherited ones too, that read or set an attribute."""
    for base in kind.__mro__:
        if code_origin(base.__module__) != "trusted":
            methods = (inspect.unwrap(m) for m in vars(base).values() if inspect.isfunction(m))
            yield from (m for m in methods if inspect.isfunction(m) and name in m.__code__.co_names)
