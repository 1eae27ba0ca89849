import numpy as np
import torch


class Clips(torch.utils.data.Dataset):
    def __init__(self, frames):
        self.mels = np.load("mels.npy", mmap_mode="r")
        self.labels = np.load("labels.npy")
        self.frames = frames

    def __len__(self):
        return self.labels.shape[0]

    def __getitem__(self, idx):
        mel = torch.tensor(self.mels[idx, : self.frames])
        mel = mel - mel.mean(dim=0, keepdim=True)
        return {"mel": mel.transpose(0, 1), "keyword": int(self.labels[idx])}
