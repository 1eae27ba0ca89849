from modkit.nn import functional as F


def dice_loss(logits, mask, eps=1.0):
    probs = F.softmax(logits, dim=1)
    target = F.one_hot(mask, logits.shape[1]).transpose(0, 3, 1, 2)
    overlap = (probs * target).sum(axis=(0, 2, 3))
    total = probs.sum(axis=(0, 2, 3)) + target.sum(axis=(0, 2, 3))
    return 1 - ((2 * overlap + eps) / (total + eps)).mean()


def segmentation_loss(model, batch):
    logits = model(batch["image"])
    return F.cross_entropy(logits, batch["mask"]) + dice_loss(logits, batch["mask"])
