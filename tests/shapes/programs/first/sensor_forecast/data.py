import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset


class WindowDataset(Dataset):
    def __init__(self, path, window, horizon):
        raw = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4, 5), dtype="float32")
        self.series = (raw - raw.mean(axis=0)) / raw.std(axis=0)
        self.window = window
        self.horizon = horizon

    def __len__(self):
        return len(self.series) - self.window - self.horizon

    def __getitem__(self, i):
        end = i + self.window
        past = self.series[i:end]
        future = self.series[end : end + self.horizon, 0]
        return torch.from_numpy(past), torch.from_numpy(future)


def get_loaders(path, window, horizon, batch_size):
    dataset = WindowDataset(path, window, horizon)
    cut = int(0.75 * len(dataset))
    train = Subset(dataset, range(cut))
    valid = Subset(dataset, range(cut, len(dataset)))
    return DataLoader(train, batch_size, shuffle=True), DataLoader(valid, batch_size)
