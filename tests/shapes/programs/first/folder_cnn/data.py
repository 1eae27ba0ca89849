import os

from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def make_loader(cfg, split):
    training = split == "train"
    crop = transforms.RandomCrop(cfg["crop"]) if training else transforms.CenterCrop(cfg["crop"])
    transform = transforms.Compose(
        [
            transforms.Resize(cfg["resize"]),
            crop,
            transforms.ToTensor(),
            transforms.Normalize([0.5], [0.25]),
        ]
    )
    dataset = datasets.ImageFolder(os.path.join(cfg["root"], split), transform=transform)
    return DataLoader(dataset, batch_size=cfg["batch_size"], shuffle=training)
