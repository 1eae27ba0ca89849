from torch.utils.data import Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF


class Pairs(Dataset):
    def __init__(self, s):
        self.photos = ImageFolder(s.folder, transforms.RandomCrop(s.crop))
        self.shrink = transforms.Resize(s.low_res)

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, i):
        photo, _ = self.photos[i]
        return TF.to_tensor(self.shrink(photo)), TF.to_tensor(photo)
