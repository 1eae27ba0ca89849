import math

import torch
from torch.utils.data import DataLoader, TensorDataset


def ring(modes, points, batch):
    """Gaussian blobs around the unit circle, each with its own label."""
    labels = torch.arange(points) % modes
    angle = labels * (2 * math.pi / modes)
    centres = torch.stack((angle.cos(), angle.sin()), dim=1)
    samples = centres + 0.05 * torch.randn_like(centres)
    return DataLoader(TensorDataset(samples, labels), batch_size=batch, shuffle=True)
