import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class ConvNet(mk.Module):
    def __init__(self, image_size, in_channels, channels, hidden, num_classes):
        c1, c2 = channels
        self.conv1 = nn.Conv2d(in_channels, c1, kernel_size=3, padding=1)
        self.conv2 = nn.Conv2d(c1, c2, kernel_size=5, padding=2)
        self.pool = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(c2 * (image_size // 4) ** 2, hidden)
        self.fc2 = nn.Linear(hidden, num_classes)

    def forward(self, x):
        x = self.pool(F.relu(self.conv1(x)))
        x = self.pool(F.relu(self.conv2(x)))
        x = F.relu(self.fc1(F.flatten(x, 1)))
        x = F.dropout(x, 0.25, training=self.training)
        return self.fc2(x)
