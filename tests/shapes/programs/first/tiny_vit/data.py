import torch
import torchvision
import torchvision.transforms as T


def build_loader(opt):
    augment = T.Compose([T.RandomResizedCrop(opt.img_size), T.RandomHorizontalFlip(), T.ToTensor()])
    dataset = torchvision.datasets.FakeData(10, (3, 18, 18), opt.num_classes, transform=augment)
    return torch.utils.data.DataLoader(dataset, batch_size=opt.batch_size, drop_last=True)


def mixup(images, labels, num_classes, lam=0.8):
    targets = torch.nn.functional.one_hot(labels, num_classes).float()
    images = lam * images + (1 - lam) * images.roll(1, 0)
    return images, lam * targets + (1 - lam) * targets.roll(1, 0)
