"""Modules and holders as JAX pytrees, with one leaf for each cell, however often it is used."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from modkit.core.graph.copying import copy_graph
from modkit.core.graph.walk import Structure
from modkit.core.state import invalidation
from modkit.core.state.cells import Buffer, Cell
from modkit.core.state.ownership import NOBODY, is_eager, owner_of_unflattened
from modkit.errors import StateError


class Blueprint:
    """A model without its arrays."""

    def __init__(self, root: object, structure: Structure) -> None:
        self._fingerprint, self._hash = structure.fingerprint, hash(structure.fingerprint)
        self._template = copy_graph(root, lambda cell: cell._like(None, NOBODY), NOBODY, structure)
        self._structure = Structure(self._template)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blueprint) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        structure = self._structure
        training = sum(module.training for module in structure.modules)
        frozen = sum(cell.frozen for cell in structure.cells)
        return (
            f"{type(self._template).__name__}({training} of {len(structure.modules)} modules "
            f"training, {frozen} of {len(structure.cells)} arrays not trained)"
        )

    def build(self, leaves: Iterable[Any]) -> Any:
        owner = owner_of_unflattened()
        structure = self._structure
        cells = {
            cell: cell._like(_guarded(leaf, cell, path) if owner is NOBODY else leaf, owner)
            for cell, path, leaf in zip(structure.cells, structure.paths, leaves, strict=True)
        }
        return copy_graph(self._template, cells.__getitem__, owner, structure)


def _guarded(leaf: Any, cell: Cell, path: str) -> Any:
    """The leaf, made to refuse a derivative if its cell is not to be trained."""
    traced = isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.inexact)
    if not (cell.frozen and traced):
        return leaf
    what = "buffer" if isinstance(cell, Buffer) else "frozen parameter"

    def refuse(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
        if not isinstance(tangents[0], SymbolicZero):
            raise StateError(
                f"a bare JAX transform differentiates with respect to the {what} {path!r}, which "
                "an optimizer would then move. Use mk.grad, mk.Trainer or mk.functional."
            )
        return primals[0], tangents[0]

    identity: Any = jax.custom_jvp(lambda x: x)
    identity.defjvp(refuse, symbolic_zeros=True)
    return identity(leaf)


def _flatten(root: Any) -> tuple[list[Any], Blueprint]:
    if root._flat is None or not root._flat[0].current():
        structure = Structure(root)
        object.__setattr__(root, "_flat", (structure, Blueprint(root, structure)))
    structure, blueprint = root._flat
    if not is_eager():
        for module in structure.modules:
            invalidation.note_use(module, module._owner)
    return [cell.value for cell in structure.cells], blueprint


def _flatten_with_keys(root: Any) -> tuple[list[tuple[Any, Any]], Blueprint]:
    leaves, blueprint = _flatten(root)
    keys = map(jax.tree_util.GetAttrKey, root._flat[0].paths)
    return list(zip(keys, leaves, strict=True)), blueprint


def register(kind: type) -> None:
    jax.tree_util.register_pytree_with_keys(kind, _flatten_with_keys, Blueprint.build, _flatten)
