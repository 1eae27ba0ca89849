import numpy as np

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class GraphConv(mk.Module):
    def __init__(self, n_in, n_out):
        self.weight = mk.Parameter(nn.init.xavier_uniform((n_in, n_out)))
        self.bias = mk.Parameter(np.zeros(n_out))

    def forward(self, h, adjacency):
        return adjacency @ (h @ self.weight.value) + self.bias.value


class GCN(mk.Module):
    def __init__(self, nfeat, nhid, nclass):
        self.gc1 = GraphConv(nfeat, nhid)
        self.gc2 = GraphConv(nhid, nclass)

    def forward(self, x, adjacency):
        h = F.dropout(F.relu(self.gc1(x, adjacency)), p=0.5, training=self.training)
        return self.gc2(h, adjacency)
