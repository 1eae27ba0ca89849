import modkit as mk
from modkit import nn


class MLP(mk.Module):
    def __init__(self, in_features, hidden_sizes, num_classes, dropout=0.1):
        layers = []
        width = in_features
        for size in hidden_sizes:
            layers += [nn.Linear(width, size), nn.BatchNorm1d(size), nn.ReLU()]
            width = size
        self.body = nn.Sequential(*layers)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(width, num_classes)

    def forward(self, x):
        return self.head(self.drop(self.body(x)))
