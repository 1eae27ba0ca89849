"""LoRA: training a low-rank change to the weights of ``Linear`` layers."""

import copy
from typing import Any, ClassVar, NoReturn, TypeVar

import jax.numpy as jnp
from jax import Array

from modkit.core.graph import names
from modkit.core.graph.patterns import match
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.state.cells import Parameter, as_array
from modkit.core.state.computed import Computed
from modkit.core.state.ownership import current_owner, is_eager
from modkit.errors import ArgumentError, ArgumentTypeError, StateError
from modkit.nn import functional, init, resetting
from modkit.nn.arguments import check_int, check_number, check_positive
from modkit.nn.dropout import Dropout
from modkit.nn.linear import Linear
from modkit.types.tensors import is_sparse

Model = TypeVar("Model", bound=Module | ModuleHolder[Module])


class ZeroLinear(Linear):
    """An adapter's ``lora_B``, whose weight starts at zero."""

    def reset_parameters(self) -> None:
        """Set the weight to zero."""
        init.zeros_(self.weight)


class LoRALinear(Linear):
    """A ``Linear`` after ``lora``: it adds ``lora_scale * lora_B(lora_A(lora_dropout(x)))``.

    The state dict's ``weight`` is still the original. The attribute is the sum of that and the
    adapter, so that code which reads the weight, and never calls the layer, is adapted too.
    """

    _plain: ClassVar[type[Linear]] = Linear
    """The class that the layer had before."""
    lora_A: Linear
    lora_B: Linear
    lora_dropout: Dropout
    lora_scale: float

    @property
    def weight(self) -> Any:
        base = vars(self)["weight"]
        return Computed(base.shape, [base], self._merged, _refuse_write)

    @weight.setter
    def weight(self, weight: Parameter) -> None:
        if not isinstance(weight, Parameter):
            raise ArgumentTypeError(f"a weight is an mk.Parameter, got {type(weight).__name__}")
        vars(self)["weight"] = weight

    def reset_parameters(self) -> None:
        """Draw the original weight and bias afresh. The adapter's layers reset themselves."""
        resetting.by_fan_in(self.in_features, vars(self)["weight"], self.bias)

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        if self._plain.forward is not Linear.forward:  # it reads the adapted weight
            return super().forward(x, *args, **kwargs)
        y = functional.linear(x, vars(self)["weight"], self.bias, *args, **kwargs)
        given: Any = x if is_sparse(x) else as_array(x)
        x = given.astype(self.lora_A.weight.dtype)
        low = self.lora_A(self.lora_dropout(x) if self.lora_dropout.p else x)
        return y + self.lora_B(low * self.lora_scale).astype(y.dtype)

    def _merged(self) -> Array:
        base = as_array(vars(self)["weight"])
        down, up = as_array(self.lora_A.weight), as_array(self.lora_B.weight)
        return (base + self.lora_scale * jnp.matmul(up, down, precision="highest")).astype(
            base.dtype
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._plain,), self.__getstate__()


def _refuse_write(value: Array) -> NoReturn:
    raise StateError(
        "the weight of a layer with an adapter is computed. Write to "
        "layer.get_parameter('weight'), or first call nn.utils.merge_lora."
    )


_ADAPTED_CLASSES: dict[type[Linear], type[LoRALinear]] = {Linear: LoRALinear}


def _adapted_class(plain: type[Linear]) -> type[LoRALinear]:
    if plain not in _ADAPTED_CLASSES:
        name = f"LoRA{plain.__name__}"
        _ADAPTED_CLASSES[plain] = type(name, (LoRALinear, plain), {"_plain": plain})
    return _ADAPTED_CLASSES[plain]


def _unpickled(plain: type[Linear]) -> LoRALinear:
    return _adapted_class(plain)._blank(current_owner())


def _adapted(model: Module) -> list[LoRALinear]:
    if not is_eager():
        raise StateError("add or merge adapters outside of any transform")
    return [layer for layer in model.modules() if isinstance(layer, LoRALinear)]


def lora(model: Model, *patterns: str, rank: int, alpha: float, dropout: float = 0.0) -> Model:
    """Give the ``Linear`` layers whose names match a pattern an adapter, and train only those.

    Each then computes with ``weight + alpha / rank * lora_B.weight @ lora_A.weight``, and drops
    the adapter's input at the rate ``dropout``. ``lora_B`` starts at zero, so results are at first
    unchanged. Adapters are float32 or wider. The model is changed in place, and returned.
    """
    check_int("rank", rank, op="lora")
    check_positive("alpha", alpha, op="lora")
    check_number("dropout", dropout, 0, 1, op="lora")
    root = module_of(model)
    layers = _chosen(root, patterns, dropout)
    for layer in layers:
        dtype = jnp.promote_types(layer.weight.dtype, jnp.float32)
        outputs, inputs = layer.weight.shape
        up = ZeroLinear(rank, outputs, bias=False, dtype=dtype)
        up.reset_parameters()
        parts = {
            "lora_dropout": Dropout(dropout),
            "lora_A": Linear(inputs, rank, bias=False, dtype=dtype),
            "lora_B": up,
        }
        object.__setattr__(layer, "__class__", _adapted_class(type(layer)))
        for name, part in parts.items():
            layer._set(name, part.train(layer.training))
        layer._set("lora_scale", alpha / rank)
    trained = {part.weight for layer in _adapted(root) for part in (layer.lora_A, layer.lora_B)}
    for parameter in root.parameters():
        parameter.frozen = parameter not in trained
    return model


def _chosen(root: Module, patterns: tuple[str, ...], dropout: float) -> list[Linear]:
    """The layers to adapt, once each. Raises if any of them cannot be."""
    if not patterns:
        raise ArgumentError("takes at least one pattern, such as '*.q_proj'", op="lora")
    adapters = {id(part) for layer in _adapted(root) for part in (layer.lora_A, layer.lora_B)}
    linear = {
        name: layer
        for name, layer in names.named_modules(root, repeats=True)
        if isinstance(layer, Linear) and id(layer) not in adapters
    }
    chosen = {}
    for name in (name for found in match(patterns, linear, "Linear").values() for name in found):
        layer = chosen[id(linear[name])] = linear[name]
        if isinstance(layer, LoRALinear):
            raise ArgumentError(f"{name!r} has an adapter already: call merge_lora first")
        if "weight" not in vars(layer):
            raise ArgumentError(f"{name!r} has a parametrized weight, which takes no adapter")
        if dropout and type(layer).forward is not Linear.forward:
            raise ArgumentError(f"{name!r} has a forward of its own, so its dropout must be 0")
    return list(chosen.values())


def merge_lora(model: Model) -> Model:
    """Add each adapter into its layer's weight and remove it, in place; return the model.

    The names are then the original ones, and every parameter is still frozen. A merged weight is
    a new parameter, so a layer that was tied to it keeps the old values.
    """
    layers = _adapted(module_of(model))
    if not layers:
        raise ArgumentError("found no adapter in the model", op="merge_lora")
    for layer in layers:
        merged = copy.copy(layer.get_parameter("weight"))
        merged.value = layer._merged()
        object.__setattr__(layer, "__class__", layer._plain)
        layer._set("weight", merged)
        for name in "lora_dropout", "lora_A", "lora_B", "lora_scale":
            delattr(layer, name)
    return model
