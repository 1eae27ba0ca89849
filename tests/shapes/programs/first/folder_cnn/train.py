import optax
import yaml
from data import make_loader
from model import ConvNet

import modkit as mk
from modkit import nn

with open("config.yaml") as f:
    config = yaml.safe_load(f)

mk.seed(1)
train_loader = make_loader(config["data"], "train")
val_loader = make_loader(config["data"], "val")
model = ConvNet(config["data"]["crop"], **config["model"])
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
trainer = mk.Trainer(
    model, optax.adam(config["train"]["lr"]), lambda m, images, labels: criterion(m(images), labels)
)
print(trainer.fit(train_loader, config["train"]["epochs"], validation=val_loader))
