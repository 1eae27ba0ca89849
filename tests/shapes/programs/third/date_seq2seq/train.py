import sys
from pathlib import Path

import optax
import yaml
from data import PAD, batches, build_tokenizer, make_pairs
from model import Seq2Seq

import modkit as mk
from modkit.nn import functional as F


def teacher_forced_loss(model, src, tgt):
    logits = model(src, tgt[:, :-1])
    labels = tgt[:, 1:]
    flat = logits.reshape(-1, logits.shape[-1])
    return F.cross_entropy(flat, labels.reshape(-1), ignore_index=PAD)


def main(config_path):
    cfg = yaml.safe_load(Path(config_path).read_text())
    pairs = make_pairs(cfg["data"]["examples"])
    src_tok = build_tokenizer([s for s, _ in pairs], cfg["data"]["source_length"])
    tgt_tok = build_tokenizer([t for _, t in pairs], cfg["data"]["target_length"])

    model = Seq2Seq(src_tok.get_vocab_size(), tgt_tok.get_vocab_size(), **cfg["model"])
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(cfg["train"]["lr"]))
    trainer = mk.Trainer(model, optimizer, teacher_forced_loss)
    for epoch in range(cfg["train"]["epochs"]):
        for src, tgt in batches(pairs, src_tok, tgt_tok, cfg["train"]["batch_size"]):
            loss = trainer.step(src, tgt)
        print(f"epoch {epoch}: {float(loss):.3f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "config.yaml")
