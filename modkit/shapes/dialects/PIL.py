"""Pillow's images, which act as the arrays that NumPy makes of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import Box, has_run
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval.native import Builtin, implements

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_CHANNELS = {"L": 1, "P": 1, "LA": 2, "RGB": 3, "HSV": 3, "YCbCr": 3, "RGBA": 4, "CMYK": 4}


class Image(Box):
    """An image. Its array is ``(height, width, channels)``, without the last axis if it is grey."""

    acts_as_array = True

    @property
    def sizes(self) -> tuple[Dim, Dim, Dim]:
        """Its channels, height and width."""
        shape = self.array.shape
        height, width, channels = (
            size if isinstance(size, Dim) else dims.unknown_size()
            for size in (*shape, 1 if len(shape) == 2 else None, None, None)[:3]
        )
        return channels if self.array.rank else dims.unknown_size(), height, width

    def attribute(self, m: Machine, name: str) -> Value:
        channels, height, width = self.sizes

        def convert(m: Machine, mode: Value = None, *args: Value, **named: Value) -> Value:
            return image(_channels_of(mode), height, width)

        def resize(m: Machine, size: Value, *args: Value, **named: Value) -> Value:
            return image(channels, *pair(size)[::-1])

        def reshape(m: Machine, *args: Value, **named: Value) -> Value:
            return image(channels, *pair(UNKNOWN))

        methods: dict[str, Callable[..., Value]] = {"convert": convert, "resize": resize}
        methods["copy"] = methods["__enter__"] = lambda m: self
        if type(channels) is int:
            methods["split"] = lambda m: (image(1, height, width),) * channels
        methods |= dict.fromkeys(("crop", "rotate", "transpose", "filter"), reshape)
        if name in methods:
            return Builtin(methods[name])
        return {"size": (width, height), "width": width, "height": height}.get(name, UNKNOWN)


def _channels_of(mode: Value) -> Dim:
    return _CHANNELS.get(mode if type(mode) is str else "") or dims.unknown_size()


def image(channels: Dim, height: Dim, width: Dim) -> Image:
    """An image of these sizes."""
    if type(channels) is not int:
        return Image(Array((height, width, Variadic()), library=NUMPY), "")
    shape = (height, width) if channels == 1 else (height, width, channels)
    return Image(Array(shape, dtypes.NAMED["uint8"], library=NUMPY), "")


def pair(size: Value) -> tuple[Dim, Dim]:
    """The two sizes of a sequence, as far as they are known."""
    known = isinstance(size, tuple | list) and len(size) == 2 and not has_run(size)
    a, b = (
        n if isinstance(n, Dim) else dims.unknown_size()
        for n in (size if known and isinstance(size, tuple | list) else "??")
    )
    return a, b


@implements("PIL.Image", "open")
def _open(m: Machine, *args: Value, **named: Value) -> Value:
    return image(dims.unknown_size(), *pair(UNKNOWN))


@implements("PIL.Image", "new")
def _new(m: Machine, mode: Value, size: Value, color: Value = 0) -> Value:
    return image(_channels_of(mode), *pair(size)[::-1])


@implements("PIL.Image", "fromarray")
def _from_array(m: Machine, array: Value, mode: Value = None) -> Value:
    if type(array) is not Array or array.rank not in (2, 3):
        return image(_channels_of(mode), *pair(UNKNOWN))
    return Image(NUMPY.adopt(array), "")


DIALECT = Dialect(read_only=("PIL.",))
