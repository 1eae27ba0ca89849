"""Layers that change how other layers are compiled, and neither their numbers nor their names."""

from collections.abc import Callable
from typing import Any, Generic, SupportsIndex, cast

from typing_extensions import ParamSpec, TypeVar

from modkit.core.holder import ModuleHolder
from modkit.core.module.base import Module
from modkit.core.transforms.remat import remat
from modkit.core.transforms.scan import scan_layers
from modkit.errors import ArgumentTypeError
from modkit.nn.arguments import check_int
from modkit.nn.containers import Layer, Ordered, check_layer

P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)


class Remat(Module, Generic[P, R]):
    """Runs ``layer`` again in the backward pass, in place of keeping its intermediate results.

    Buffers are updated once, and both passes see the same random numbers. It adds no level to
    names, so the state dict is that of ``layer``.
    """

    _unnamed = ("layer",)

    def __init__(self, layer: Callable[P, R]) -> None:
        check_layer(layer, op="Remat")
        self.layer: Any = layer

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, remat(self.layer)(*args, **kwargs))

    def _stages(self) -> list[Layer]:
        return [self.layer]


class Repeat(Ordered[Any], Generic[P, R]):
    """``n`` layers from ``make_layer()``, run in order under one scan, and so compiled once.

    The first argument passes from layer to layer and must keep its shape and dtype; any others go
    to every layer. Each has its own weights, buffers and random numbers. Names are as in
    ``Sequential``.
    """

    def __init__(self, make_layer: Callable[[], Callable[P, R]], n: int) -> None:
        check_int("n", n, op="Repeat")
        if isinstance(make_layer, (Module, ModuleHolder)) or not callable(make_layer):
            raise ArgumentTypeError(
                f"takes a function that makes a layer, such as `lambda: Block(64)`, "
                f"got {type(make_layer).__name__}",
                op="Repeat",
            )
        self.extend([make_layer() for _ in range(n)])

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if len(args) == 0:
            raise ArgumentTypeError("takes its input as a positional argument", op="Repeat")
        return cast(R, scan_layers(list(self._layers.values()), args[0], *args[1:], **kwargs))

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._layers[self._name_at(index)]

    def _stages(self) -> list[Layer]:
        return list(self._layers.values())
