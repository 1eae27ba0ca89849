import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn


class MessagePassing(mk.Module):
    def __init__(self, hidden, edge_in):
        self.message = nn.Sequential(nn.Linear(2 * hidden + edge_in, hidden), nn.SiLU())
        self.update = nn.GRUCell(hidden, hidden)

    def forward(self, h, edges, edge_index):
        senders, receivers = edge_index
        messages = self.message(jnp.concatenate([h[senders], h[receivers], edges], axis=-1))
        incoming = jax.ops.segment_sum(messages, receivers, num_segments=h.shape[0])
        degree = jnp.zeros(h.shape[0]).at[receivers].add(1.0)
        return self.update(incoming / jnp.maximum(degree, 1.0)[:, None], h)


class MPNN(mk.Module):
    def __init__(self, node_in, edge_in, hidden, rounds):
        self.embed = nn.Linear(node_in, hidden)
        self.rounds = [MessagePassing(hidden, edge_in) for _ in range(rounds)]
        self.readout = nn.Linear(hidden, 1)

    def forward(self, graph):
        h = self.embed(graph.nodes)
        for layer in self.rounds:
            h = layer(h, graph.edges, graph.edge_index)
        pooled = jax.ops.segment_sum(h, graph.graph_ids, num_segments=len(graph.energy))
        return self.readout(pooled)[:, 0]
