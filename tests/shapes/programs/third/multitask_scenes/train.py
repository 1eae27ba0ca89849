import optax
from heads import MultiTaskNet
from scenes import make_loader
from settings import Settings

import modkit as mk
from modkit.nn import functional as F

CRITERIA = {"mask": F.cross_entropy, "depth": F.l1_loss, "scene": F.cross_entropy}


class Experiment:
    def __init__(self, settings):
        self.settings = settings
        self.net = MultiTaskNet(settings)
        self.trainer = mk.Trainer(self.net, optax.adamw(settings.lr), self.loss)

    def loss(self, net, batch):
        outputs = net(batch["image"])
        parts = {task: fn(outputs[task], batch[task]) for task, fn in CRITERIA.items()}
        total = sum(self.settings.task_weights[task] * value for task, value in parts.items())
        return total, parts

    def run(self):
        return self.trainer.fit(make_loader(self.settings), progress=False)


if __name__ == "__main__":
    print(Experiment(Settings()).run())
