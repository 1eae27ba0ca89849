import argparse

import optax
import yaml
from boxes import GridCollator, Rectangles
from detector import DetectionLoss, Detector
from torch.utils.data import DataLoader
from tqdm import tqdm

import modkit as mk


def train(hyp, opt):
    loader = DataLoader(Rectangles(hyp), batch_size=hyp["batch"], collate_fn=GridCollator(hyp))
    model = Detector(hyp["widths"], na=len(hyp["anchors"]), nc=len(hyp["names"]))
    trainer = mk.Trainer(model, optax.sgd(opt.lr, momentum=0.9), DetectionLoss(hyp["box_gain"]))
    for epoch in range(opt.epochs):
        bar = tqdm(loader, desc=f"epoch {epoch}")
        for images, target in bar:
            trainer.step(images, target)
            bar.set_postfix({k: float(v) for k, v in trainer.metrics.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--hyp", default="hyp.yaml")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lr", type=float, default=0.01)
    opt = parser.parse_args()
    with open(opt.hyp) as stream:
        train(yaml.safe_load(stream), opt)
