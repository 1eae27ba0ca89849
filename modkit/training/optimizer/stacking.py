"""Keeps a pytree of many small arrays as a few stacks.

Each array costs a dispatch and a kernel of its own, and that is most of a small model's update.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from modkit.training.optimizer.paths import label

LARGEST_STACKED = 2**14
"""The most elements that an array in a stack has."""
_MOST = 8
"""XLA's CPU code for a concatenation tests every piece for every element: keep stacks low."""


class Stacking:
    """How the leaves of one pytree are stacked: like with like, such as one moment's biases."""

    def __init__(self, tree: Any, enabled: bool) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten_with_path(tree)
        alike = defaultdict(list)
        for index, (path, leaf) in enumerate(leaves):
            small = enabled and leaf.size <= LARGEST_STACKED
            alike[(path[:-1], leaf.shape, leaf.dtype) if small else index].append(index)
        self._stacks = [
            indices[start : start + _MOST]
            for indices in alike.values()
            for start in range(0, len(indices), _MOST)
        ]
        self.places: dict[str, tuple[int, Any]] = {
            label(leaves[index][0]): (number, row if len(indices) > 1 else ...)
            for number, indices in enumerate(self._stacks)
            for row, index in enumerate(indices)
        }
        """For each leaf's label, the number of its stack and its index in that."""

    def stack(self, tree: Any) -> list[jax.Array]:
        leaves = self._structure.flatten_up_to(tree)
        return [
            jnp.stack([leaves[i] for i in indices]) if len(indices) > 1 else leaves[indices[0]]
            for indices in self._stacks
        ]

    def unstack(self, arrays: Sequence[jax.Array]) -> Any:
        leaves: dict[int, jax.Array] = {}
        for indices, array in zip(self._stacks, arrays, strict=True):
            parts = [array[row] for row in range(len(indices))] if len(indices) > 1 else [array]
            leaves.update(zip(indices, parts, strict=True))
        return self._structure.unflatten(leaves[index] for index in range(len(leaves)))
