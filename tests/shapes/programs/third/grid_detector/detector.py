from itertools import pairwise

import jax

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class Down(nn.Sequential):
    def __init__(self, c1, c2, k=3):
        super().__init__(nn.Conv2d(c1, c2, k, 2, k // 2, bias=False), nn.BatchNorm2d(c2), nn.SiLU())


class Detector(mk.Module):
    def __init__(self, widths, na, nc):
        self.na, self.no = na, nc + 5
        self.body = nn.Sequential(*(Down(a, b) for a, b in pairwise([3, *widths])))
        self.head = nn.Conv2d(widths[-1], self.na * self.no, 1)

    def forward(self, x):
        x = self.head(self.body(x))
        bs, _, ny, nx = x.shape
        return x.reshape(bs, self.na, self.no, ny, nx).transpose(0, 1, 3, 4, 2)


class DetectionLoss:
    def __init__(self, box_gain):
        self.box_gain = box_gain

    def __call__(self, model, images, target):
        pred = model(images)
        present = target[..., 4]
        count = present.sum() + 1e-6
        error = (jax.nn.sigmoid(pred[..., :4]) - target[..., :4]) ** 2
        box = (error.sum(-1) * present).sum() / count
        obj = F.binary_cross_entropy_with_logits(pred[..., 4], present)
        cls = F.binary_cross_entropy_with_logits(pred[..., 5:], target[..., 5:], reduction="none")
        cls = (cls * present[..., None]).sum() / count
        return self.box_gain * box + obj + cls, {"box": box, "obj": obj, "cls": cls}
