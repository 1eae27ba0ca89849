import torch
from torch.utils.data import DataLoader, Dataset


class SyntheticScenes(Dataset):
    def __init__(self, settings):
        self.settings = settings

    def __len__(self):
        return self.settings.data.scenes

    def __getitem__(self, index):
        s = self.settings
        h, w = s.data.height, s.data.width
        photo = torch.randint(0, 256, (h, w, 3), dtype=torch.uint8)
        return {
            "image": photo.permute(2, 0, 1).float() / 255,
            "mask": torch.randint(s.segment_classes, (h, w)),
            "depth": torch.rand(1, h, w),
            "scene": index % s.scene_classes,
        }


def make_loader(settings):
    return DataLoader(SyntheticScenes(settings), batch_size=settings.data.batch_size)
