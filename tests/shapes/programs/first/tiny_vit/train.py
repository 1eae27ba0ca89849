import optax
from data import build_loader, mixup
from model import ViT
from options import get_options

import modkit as mk
from modkit.nn import functional as F


class Experiment:
    def __init__(self, opt):
        self.opt = opt
        self.loader = build_loader(opt)
        self.model = ViT(opt.img_size, opt.patch, opt.dim, opt.heads, opt.num_classes)
        self.trainer = mk.Trainer(self.model, optax.adamw(1e-3), self.loss)

    @staticmethod
    def loss(model, images, targets):
        return -(targets * F.log_softmax(model(images), dim=-1)).sum(-1).mean()

    def run(self):
        for epoch in range(self.opt.epochs):
            for images, labels in self.loader:
                images, targets = mixup(images, labels, self.opt.num_classes)
                loss = self.trainer.step(images.numpy(), targets.numpy())
            print(f"epoch {epoch} loss {float(loss):.3f}")


if __name__ == "__main__":
    Experiment(get_options()).run()
