"""An exception that the checked program raises, with its message and the line to blame."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from modkit.errors import ModkitError, Place
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.objects import Error, Instance
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import Value
from modkit.shapes.state.display import quote
from modkit.shapes.state.submodules import named_modules

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class Failure(Exception):
    """The program raises here, on every execution that follows the present path.

    One that is not ``reportable`` only ends the path: it is meant, or is not about shapes.
    """

    def __init__(self, machine: Machine, error: Error, reportable: bool = True) -> None:
        self.error, self.reportable = error, reportable
        self.chain = machine.chain()
        self._frames = machine.stack[:]
        self.layers = [frame.layer for frame in machine.stack if frame.layer is not None]
        self.operands: tuple[Value, ...] = ()

    def blamed(self) -> int:
        """The position in the chain of the line that is most likely at fault.

        That is the innermost one, unless it only passes on an array that its caller gave.
        """
        position, culprits = len(self.chain) - 1, list(self.operands)
        for frame in reversed(self._frames):
            if frame.is_library or frame.node is None:
                culprits = [given for given, _ in frame.inputs[:1]] or culprits
                continue
            arrays = [
                x for x in culprits if type(x) is tuple or (type(x) is Array and not x.deliberate)
            ]
            culprits = [given for x in arrays for given, held in frame.inputs if held is x]
            if position == 0 or not arrays or len(culprits) < len(arrays):
                break
            position -= 1
        return position

    def callee(self) -> Value:
        """The function that the chain's first line called, and the layer that it was called on."""
        users = [frame for frame in self._frames if not frame.is_library and frame.node is not None]
        called = users[len(users) - len(self.chain) + 1 :]
        return (called[0].function, called[0].layer) if called else None

    def message(self) -> str:
        """The message that running the program would give."""
        error = ModkitError(self.error.message, op=self.error.op or None)
        error.place = self.place()
        return str(error)

    def place(self) -> Place | None:
        """The innermost layer that was being called."""
        if not self.layers:
            return None
        layer = self.layers[-1]
        return Place(self._path(layer), layer.cls.name, layer.cls.scope.module.is_library)

    def notes(self, makers: dict[Value, Instance]) -> list[Note]:
        """Notes at the lines that built the layers. ``makers`` maps a shape to its layer."""
        layers = [layer for layer in self.layers[-1:] if layer.cls.scope.module.is_library]
        notes = [self._built(layer, "is built") for layer in layers]
        for operand in self.operands:
            maker = makers.get(operand.shape) if type(operand) is Array else None
            if maker is not None and maker not in layers:
                layers.append(maker)
                notes.append(
                    self._built(maker, f"gives {show(cast(Array, operand).shape)}, and is built")
                )
        return [note for note in notes if note is not None]

    def _built(self, layer: Instance, words: str) -> Note | None:
        if layer.origin is None:
            return None
        path, node = layer.origin
        return Note(
            path, node.lineno, f"{self._path(layer) or layer.cls.name} {words} by {quote(node)}"
        )

    def _path(self, layer: Instance) -> str:
        for root in self.layers:
            for path, module in named_modules(root):
                if module is layer:
                    return path
        return ""
