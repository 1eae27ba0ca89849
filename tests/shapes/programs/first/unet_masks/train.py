import optax
from data import tiles
from losses import segmentation_loss
from model import UNet
from settings import BANDS, BASE, CLASSES, STEPS

import modkit as mk


def run():
    net = UNet(BANDS, CLASSES, BASE)
    trainer = mk.Trainer(net, optax.sgd(0.05, momentum=0.9), segmentation_loss)
    for step, batch in enumerate(tiles(STEPS)):
        print(step, float(trainer.step(batch)))
    print(trainer.evaluate(tiles(1)))


if __name__ == "__main__":
    run()
