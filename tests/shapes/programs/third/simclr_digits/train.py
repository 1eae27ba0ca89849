from functools import partial

import click
import optax
from augment import GaussianNoise, RandomCrop, TwoViews
from simclr import SimCLR, nt_xent
from torch.utils.data import DataLoader

import modkit as mk


@click.command()
@click.option("--batch-size", default=9, show_default=True)
@click.option("--crop", default=6)
@click.option("--channels", default=4)
@click.option("--feature-dim", default=20)
@click.option("--projection-dim", default=11)
@click.option("--temperature", default=0.5)
@click.option("--limit", default=27, help="How many images to use.")
def pretrain(batch_size, crop, channels, feature_dim, projection_dim, temperature, limit):
    mk.seed(0)
    views = TwoViews([RandomCrop(crop), GaussianNoise(0.1)], limit)
    loader = DataLoader(views, batch_size, shuffle=True, drop_last=True)
    model = SimCLR(channels, feature_dim, projection_dim)
    trainer = mk.Trainer(model, optax.sgd(0.1, 0.9), partial(nt_xent, temperature=temperature))
    for step, (a, b) in enumerate(loader):
        click.echo(f"{step}: {float(trainer.step(a, b)):.4f}")


if __name__ == "__main__":
    pretrain()
