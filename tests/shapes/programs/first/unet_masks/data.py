import settings
import torch


def tiles(steps):
    """Synthetic satellite tiles: a pixel's class is its brightest band."""
    for _ in range(steps):
        image = torch.rand(settings.BATCH, settings.BANDS, settings.HEIGHT, settings.WIDTH)
        mask = image[:, : settings.CLASSES].argmax(dim=1)
        if torch.rand(()) < 0.5:
            image, mask = image.flip(-1), mask.flip(-1)
        yield {"image": image, "mask": mask}
