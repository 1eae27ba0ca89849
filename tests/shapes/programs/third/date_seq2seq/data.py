"""Dates in words, to be rewritten as ISO dates."""

import datetime
import random

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors, trainers

PAD = 0


def make_pairs(count):
    rng = random.Random(0)
    start = datetime.date(1990, 1, 1)
    days = [start + datetime.timedelta(rng.randrange(12000)) for _ in range(count)]
    return [(day.strftime("%d %B %Y"), day.isoformat()) for day in days]


def build_tokenizer(texts, length):
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    specials = ["<pad>", "<s>", "</s>", "<unk>"]
    tokenizer.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=specials))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer.enable_padding(pad_id=PAD, pad_token="<pad>", length=length)
    tokenizer.enable_truncation(length)
    return tokenizer


def batches(pairs, src_tok, tgt_tok, batch_size):
    for i in range(0, len(pairs), batch_size):
        sources, targets = zip(*pairs[i : i + batch_size], strict=True)
        src = np.array([e.ids for e in src_tok.encode_batch(list(sources))])
        tgt = np.array([e.ids for e in tgt_tok.encode_batch(list(targets))])
        yield src, tgt
