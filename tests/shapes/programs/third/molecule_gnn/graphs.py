"""Random molecules, joined into one disconnected graph for each batch."""

from typing import NamedTuple

import numpy as np


class GraphBatch(NamedTuple):
    nodes: np.ndarray
    edges: np.ndarray
    edge_index: np.ndarray
    graph_ids: np.ndarray
    energy: np.ndarray


def random_molecules(rng, count, max_atoms, max_bonds, atom_features, bond_features):
    molecules = []
    for _ in range(count):
        atoms = rng.normal(size=(max_atoms, atom_features)).astype("float32")
        molecules.append(
            {
                "atoms": atoms,
                "bonds": rng.random((max_bonds, bond_features), dtype="float32"),
                "pairs": rng.integers(max_atoms, size=(2, max_bonds)),
                "energy": float(atoms.sum()),
            }
        )
    return molecules


def collate(molecules):
    pairs, ids, offset = [], [], 0
    for i, molecule in enumerate(molecules):
        size = len(molecule["atoms"])
        pairs.append(molecule["pairs"] + offset)
        ids.append(np.full(size, i))
        offset += size
    return GraphBatch(
        nodes=np.concatenate([m["atoms"] for m in molecules]),
        edges=np.concatenate([m["bonds"] for m in molecules]),
        edge_index=np.concatenate(pairs, axis=1),
        graph_ids=np.concatenate(ids),
        energy=np.array([m["energy"] for m in molecules], dtype="float32"),
    )
