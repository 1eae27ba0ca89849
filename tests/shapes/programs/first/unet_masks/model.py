import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


def conv_block(cin, cout):
    return nn.Sequential(
        nn.Conv2d(cin, cout, 3, padding=1, bias=False), nn.BatchNorm2d(cout), nn.ReLU()
    )


class UNet(mk.Module):
    def __init__(self, bands, classes, base):
        self.down = conv_block(bands, base)
        self.bottom = conv_block(base, base * 2)
        self.up = nn.ConvTranspose2d(base * 2, base, kernel_size=2, stride=2)
        self.fuse = conv_block(base * 2, base)
        self.classify = nn.Conv2d(base, classes, 1)

    def forward(self, x):
        skip = self.down(x)
        x = self.bottom(F.max_pool2d(skip, 2))
        x = jnp.concatenate([self.up(x), skip], axis=1)
        return self.classify(self.fuse(x))
