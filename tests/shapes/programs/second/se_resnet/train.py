import click
import optax
from data import loaders
from resnet import SEResNet

import modkit as mk
from modkit.nn import functional as F


def objective(net, images, labels):
    logits = net(images)
    return F.cross_entropy(logits, labels), {"top1": (logits.argmax(1) == labels).mean()}


@click.command()
@click.option("--resolution", type=int, default=14)
@click.option("--channels", type=int, default=1)
@click.option("--widths", type=(int, int), default=(6, 10))
@click.option("--classes", type=int, default=5)
@click.option("--batch-size", "-b", type=int, default=4)
@click.option("--epochs", type=int, default=1)
def train(**kw):
    train_dl, val_dl = loaders(kw["resolution"], kw["classes"], kw["batch_size"])
    net = SEResNet(kw["channels"], *kw["widths"], kw["classes"])
    schedule = optax.cosine_decay_schedule(0.1, kw["epochs"] * len(train_dl))
    trainer = mk.Trainer(net, optax.sgd(schedule, momentum=0.9), objective)
    click.echo(trainer.fit(train_dl, epochs=kw["epochs"], validation=val_dl))


if __name__ == "__main__":
    train()
