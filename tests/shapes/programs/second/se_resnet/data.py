import torch
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import FakeData
from torchvision.transforms import v2


def loaders(resolution, classes, batch_size):
    pipeline = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize((resolution, resolution)),
            v2.Grayscale(num_output_channels=1),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    everything = FakeData(size=12, image_size=(3, 20, 26), num_classes=classes, transform=pipeline)
    parts = random_split(everything, [8, 4])
    return [DataLoader(part, batch_size=batch_size) for part in parts]
