import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class ESPCN(mk.Module):
    def __init__(self, s):
        self.scale = s.scale
        self.extract = nn.Conv2d(s.colours, s.features, (5, 5), padding=(2, 2))
        self.act = nn.PReLU(s.features)
        self.subpixels = nn.Conv2d(s.features, s.colours * s.scale**2, 3, padding="same")
        self.shuffle = nn.PixelShuffle(s.scale)

    def forward(self, low):
        detail = self.shuffle(self.subpixels(self.act(self.extract(low))))
        return detail + F.interpolate(low, scale_factor=self.scale, mode="nearest")
