import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn


class Seq2Seq(mk.Module):
    def __init__(self, c):
        self.embed = nn.Embedding(c.symbols, c.embed)
        self.encoder = nn.GRU(c.embed, c.encoder_hidden, batch_first=False)
        self.bridge = nn.Linear(c.encoder_hidden, c.decoder_hidden)
        self.decoder = nn.GRU(c.embed, c.decoder_hidden, batch_first=False)
        self.generator = nn.Linear(c.encoder_hidden + c.decoder_hidden, c.symbols)

    def forward(self, src, tgt_in):
        memory, state = self.encoder(self.embed(src))
        outputs, _ = self.decoder(self.embed(tgt_in), jnp.tanh(self.bridge(state)))
        scores = jnp.einsum("tbh,sbh->bts", outputs, self.bridge(memory))
        scores = jnp.where((src != 0).T[:, None, :], scores, -1e9)
        context = jnp.einsum("bts,sbh->tbh", jax.nn.softmax(scores), memory)
        return self.generator(jnp.concatenate([outputs, context], -1))
