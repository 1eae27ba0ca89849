import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


def conv_block(c_in, c_out, stride=1):
    return nn.Sequential(nn.Conv2d(c_in, c_out, 3, stride, 1), nn.ReLU())


class MultiTaskNet(mk.Module):
    def __init__(self, s):
        self.shallow = conv_block(3, s.base_channels)
        self.deep = conv_block(s.base_channels, s.deep_channels, stride=2)
        fused = s.base_channels + s.deep_channels
        self.dense_heads = nn.ModuleDict(
            {"mask": nn.Conv2d(fused, s.segment_classes, 1), "depth": nn.Conv2d(fused, 1, 1)}
        )
        self.scene_head = nn.Linear(s.deep_channels, s.scene_classes)

    def forward(self, image):
        skip = self.shallow(image)
        deep = self.deep(skip)
        features = jnp.concatenate([skip, F.interpolate(deep, scale_factor=2)], axis=1)
        outputs = {name: head(features) for name, head in self.dense_heads.items()}
        outputs["scene"] = self.scene_head(deep.mean(axis=(2, 3)))
        return outputs
