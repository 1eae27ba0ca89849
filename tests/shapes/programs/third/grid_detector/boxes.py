import numpy as np
from torch.utils.data import IterableDataset


class Rectangles(IterableDataset):
    """Images, each with a varying number of (class, x, y, anchor) objects."""

    def __init__(self, hyp):
        self.hyp = hyp

    def __iter__(self):
        rng, size = np.random.default_rng(1), self.hyp["image_size"]
        for _ in range(self.hyp["images"]):
            image, objects = np.zeros((size, size, 3), np.float32), []
            for _ in range(rng.integers(1, 4)):
                x, y = rng.integers(size, size=2)
                label = rng.integers(len(self.hyp["names"]))
                anchor = rng.integers(len(self.hyp["anchors"]))
                w, h = self.hyp["anchors"][anchor]
                image[y : y + h, x : x + w, label % 3] = 1.0
                objects.append((label, x, y, anchor))
            yield image, objects


class GridCollator:
    def __init__(self, hyp):
        self.stride = hyp["stride"]
        self.cells = hyp["image_size"] // hyp["stride"]
        self.na, self.nc = len(hyp["anchors"]), len(hyp["names"])

    def __call__(self, samples):
        images = np.stack([image for image, _ in samples]).transpose(0, 3, 1, 2)
        target = np.zeros((len(samples), self.na, self.cells, self.cells, 5 + self.nc), "f4")
        for i, (_, objects) in enumerate(samples):
            for label, x, y, anchor in objects:
                (col, dx), (row, dy) = divmod(x, self.stride), divmod(y, self.stride)
                target[i, anchor, row, col, :5] = dx / self.stride, dy / self.stride, 0.5, 0.5, 1
                target[i, anchor, row, col, 5 + label] = 1
        return images, target
