import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split


def sprite_loaders(path, batch_size):
    images = np.load(path)["images"]
    tensor = torch.from_numpy(images).float().div(255).unsqueeze(1)
    n_val = len(tensor) // 3
    train, val = random_split(TensorDataset(tensor), [len(tensor) - n_val, n_val])
    return DataLoader(train, batch_size=batch_size, shuffle=True), DataLoader(val, batch_size)
