import optax
from config import Config
from data import review_loader
from model import ReviewClassifier
from transformers import AutoTokenizer

import modkit as mk
from modkit.nn import functional as F


def loss(model, batch):
    return F.cross_entropy(model(batch["ids"], batch["mask"]), batch["labels"])


def main():
    cfg = Config.from_json("config.json")
    tokenizer = AutoTokenizer.from_pretrained(cfg.tokenizer)
    model = ReviewClassifier(tokenizer.vocab_size, cfg)
    trainer = mk.Trainer(model, optax.adamw(5e-4), loss)
    trainer.fit(review_loader(tokenizer, cfg), epochs=cfg.epochs)


if __name__ == "__main__":
    main()
