from dataclasses import dataclass

import numpy as np


@dataclass
class Graph:
    features: np.ndarray
    adjacency: np.ndarray
    labels: np.ndarray


def read_graph(papers, cites):
    table = np.loadtxt(papers, dtype=np.float32)
    features, labels = table[:, :-1], table[:, -1].astype(np.int32)
    edges = np.loadtxt(cites, dtype=int)
    adjacency = np.eye(features.shape[0], dtype=np.float32)
    adjacency[edges[:, 0], edges[:, 1]] = 1
    adjacency = np.maximum(adjacency, adjacency.T)
    return Graph(features, adjacency / adjacency.sum(1, keepdims=True), labels)
