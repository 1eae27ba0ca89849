from pathlib import Path

import torch
from scipy.io import wavfile
from torch.utils.data import Dataset


class KeywordClips(Dataset):
    def __init__(self, root, num_samples):
        self.files = sorted(Path(root).glob("*/*.wav"))
        self.words = sorted({path.parent.name for path in self.files})
        self.num_samples = num_samples

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path = self.files[index]
        _, audio = wavfile.read(path)
        mono = torch.from_numpy(audio).mean(dim=1)
        clip = torch.zeros(self.num_samples)
        keep = min(len(mono), self.num_samples)
        clip[:keep] = mono[:keep]
        return clip.unsqueeze(0), self.words.index(path.parent.name)
