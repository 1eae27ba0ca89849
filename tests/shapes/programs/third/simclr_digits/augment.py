import numpy as np
from sklearn.datasets import load_digits
from torch.utils.data import Dataset


class RandomCrop:
    def __init__(self, size):
        self.size = size

    def __call__(self, image):
        top, left = np.random.randint(0, image.shape[-1] - self.size + 1, size=2)
        return image[:, top : top + self.size, left : left + self.size]


class GaussianNoise:
    def __init__(self, std):
        self.std = std

    def __call__(self, image):
        return (image + self.std * np.random.randn(*image.shape)).astype(np.float32)


class TwoViews(Dataset):
    def __init__(self, transforms, limit):
        self.images = load_digits().images[:limit, None] / 16.0
        self.transforms = transforms

    def __len__(self):
        return len(self.images)

    def view(self, image):
        for transform in self.transforms:
            image = transform(image)
        return image

    def __getitem__(self, i):
        return self.view(self.images[i]), self.view(self.images[i])
