from modkit import Module, nn
from modkit.nn import functional as F


class ResidualUnit(Module):
    def __init__(self, channels, dilation):
        self.conv = nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x):
        return x + F.relu(self.norm(self.conv(x)))


class RawWaveNet(Module):
    def __init__(self, n_words, width, stride, dilations):
        self.stem = nn.Sequential(
            nn.Conv1d(1, width, kernel_size=16, stride=stride),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.MaxPool1d(4),
        )
        self.units = nn.ModuleList([ResidualUnit(width, d) for d in dilations])
        self.widen = nn.Conv1d(width, 2 * width, 3)
        self.classifier = nn.Linear(2 * width, n_words)

    def forward(self, wave):
        x = self.stem(wave)
        for unit in self.units:
            x = unit(x)
        x = F.relu(self.widen(x))
        x = F.adaptive_avg_pool1d(x, 1).squeeze(-1)
        return F.log_softmax(self.classifier(x), dim=-1)
