import itertools

import env
import numpy as np
from tokenizers import Tokenizer

ACTIONS = ["reset", "change", "delete", "export", "share"]
OBJECTS = ["password", "profile"]
tokenizer = Tokenizer.from_pretrained(env.TOKENIZER)
tokenizer.enable_truncation(max_length=env.MAX_TOKENS)
tokenizer.enable_padding(length=env.MAX_TOKENS)


def encode(texts):
    return np.array([encoding.ids for encoding in tokenizer.encode_batch(texts)])


def question_answer_batches():
    topics = list(itertools.product(ACTIONS, OBJECTS))
    for start in range(0, len(topics), env.BATCH):
        chunk = topics[start : start + env.BATCH]
        questions = [f"How do I {verb} my {noun}?" for verb, noun in chunk]
        answers = [f"Open the settings to {verb} your {noun}." for verb, noun in chunk]
        yield encode(questions), encode(answers)
