import torch
from torch.utils.data import DataLoader, Subset, TensorDataset


def make_clouds(count, args):
    kind = torch.randint(args.shapes, (count,))
    clouds = torch.randn(count, args.points, 3) * (1 + kind).view(-1, 1, 1)
    yaw = torch.rand(count, 1) * 6.28
    pose = torch.cat([yaw.sin(), yaw.cos()], dim=1)
    return TensorDataset(clouds, kind, pose)


def jitter(samples):
    clouds, kind, pose = (torch.stack(column) for column in zip(*samples, strict=True))
    clouds = clouds + 0.01 * torch.randn(clouds.shape)
    return clouds.permute(0, 2, 1), kind, pose


def split_loaders(args):
    dataset = make_clouds(18, args)
    order = torch.randperm(len(dataset)).tolist()
    return {
        name: DataLoader(Subset(dataset, rows), batch_size=args.batch_size, collate_fn=jitter)
        for name, rows in {"train": order[:12], "val": order[12:]}.items()
    }
