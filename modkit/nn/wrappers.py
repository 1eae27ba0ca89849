"""Layers that change how other layers are compiled, and neither their numbers nor their names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, SupportsIndex, cast

from typing_extensions import ParamSpec, TypeVar

from modkit.core.holder import ModuleHolder
from modkit.core.module.base import Module
from modkit.core.transforms.layer_stacks import scan_layers, scan_stack
from modkit.core.transforms.remat import remat
from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.nn.arguments import check_int
from modkit.nn.containers import Layer, Ordered, check_layer

P = ParamSpec("P", default=...)
X = TypeVar("X")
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
    ``Sequential``. For inputs and results that belong to one layer, such as caches, use ``scan``.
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

    def scan(
        self,
        x: X,
        inputs: Sequence[Any] | Mapping[str, Sequence[Any]],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[X, list[Any]]:
        """Run ``x, result = layer(x, input, *args, **kwargs)``; return ``x`` and all results.

        ``inputs`` has one item for each layer. A dict of such lists, as in ``{"cache": caches}``,
        passes the items by keyword, and an empty dict passes none.
        """
        layers = list(self._layers.values())
        for items in inputs.values() if isinstance(inputs, Mapping) else [inputs]:
            if len(items) != len(layers):
                raise ArgumentError(
                    f"has {len(layers)} layers, got inputs for {len(items)}", op="Repeat"
                )

        def step(layer: Any, x: Any, given: Any) -> tuple[Any, Any]:
            if isinstance(inputs, Mapping):
                result = layer(x, *args, **given, **kwargs)
            else:
                result = layer(x, given, *args, **kwargs)
            if not isinstance(result, tuple) or len(result) != 2:
                raise ArgumentTypeError("needs layers that return (x, result)", op="Repeat.scan")
            return result[0], result[1]

        if isinstance(inputs, Mapping):
            named = [{key: items[i] for key, items in inputs.items()} for i in range(len(layers))]
            return scan_stack(step, layers, x, named)
        return scan_stack(step, layers, x, list(inputs))

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._layers[self._name_at(index)]

    def _stages(self) -> list[Layer]:
        return list(self._layers.values())
