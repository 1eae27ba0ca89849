import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class SEBlock(mk.Module):
    def __init__(self, inplanes, planes, stride=1):
        self.conv1 = nn.Conv2d(inplanes, planes, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(planes)
        self.conv2 = nn.Conv2d(planes, planes, 3, 1, 1, bias=False)
        self.gate = nn.Linear(planes, planes)
        self.shortcut = nn.Identity()
        if stride != 1 or inplanes != planes:
            self.shortcut = nn.Conv2d(inplanes, planes, 1, stride=stride)

    def forward(self, x):
        out = self.conv2(F.relu(self.bn1(self.conv1(x))))
        weights = F.sigmoid(self.gate(out.mean(axis=(2, 3))))
        return F.relu(out * weights[:, :, None, None] + self.shortcut(x))


class SEResNet(mk.Module):
    def __init__(self, channels, stem, planes, classes):
        self.stem = nn.Conv2d(channels, stem, 3, padding=1)
        self.layer1 = SEBlock(stem, planes, stride=2)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(planes, classes)

    def forward(self, x):
        x = self.avgpool(self.layer1(self.stem(x)))
        return self.fc(x.reshape(x.shape[0], -1))
