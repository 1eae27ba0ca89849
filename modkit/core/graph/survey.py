"""The old name of ``walk.Structure``, until its last importers have moved."""

from modkit.core.graph.walk import Structure


class Survey(Structure):
    def __init__(self, roots: list[tuple[str, object]], follow: bool) -> None:
        super().__init__(roots[0][1])
