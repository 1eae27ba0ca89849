from pathlib import Path

import optax
import yaml
from dataset import Clips
from model import Spotter
from torch.utils.data import DataLoader, random_split

import modkit as mk
from modkit.nn import functional as F

CONF = yaml.safe_load(Path(__file__).with_name("conf.yml").read_text())


def nll(model, batch):
    return F.nll_loss(model(batch["mel"]), batch["keyword"])


def main():
    train_clips, test_clips = random_split(Clips(CONF["features"]["frames"]), [13, 5])
    model = Spotter(CONF["features"]["n_mels"], **CONF["net"])
    trainer = mk.Trainer(model, optax.rmsprop(1e-3), nll)
    trainer.fit(DataLoader(train_clips, shuffle=True, **CONF["loader"]), CONF["epochs"])
    print(trainer.evaluate(DataLoader(test_clips, **CONF["loader"])))


if __name__ == "__main__":
    main()
