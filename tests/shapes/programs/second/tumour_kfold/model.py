import jax

import modkit as mk
from modkit import nn


class Residual(mk.Module):
    def __init__(self, width, bottleneck):
        self.norm = nn.LayerNorm(width)
        self.squeeze = nn.Linear(width, bottleneck)
        self.widen = nn.Linear(bottleneck, width)

    def forward(self, x):
        return x + self.widen(jax.nn.relu(self.squeeze(self.norm(x))))


def make_network(inputs, width, bottleneck, blocks, outputs):
    trunk = [Residual(width, bottleneck) for _ in range(blocks)]
    return nn.Sequential(nn.Linear(inputs, width), *trunk, nn.Linear(width, outputs))
