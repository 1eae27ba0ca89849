import data
import env
import jax.numpy as jnp
import optax
from model import TextCNN

import modkit as mk
from modkit.nn import functional as F


def info_nce(encoder, questions, answers, temperature=0.05):
    q, a = encoder(questions), encoder(answers)
    similarity = q @ a.T / temperature
    return F.cross_entropy(similarity, jnp.arange(len(q)))


vocab = data.tokenizer.get_vocab_size()
encoder = TextCNN(vocab, env.EMBED, env.FILTERS, env.WINDOWS, env.OUTPUT)
trainer = mk.Trainer(encoder, optax.adam(1e-3), info_nce)
trainer.fit(list(data.question_answer_batches()))
print(mk.ModuleHolder(encoder).eval()(data.encode(["I forgot my password"])))
