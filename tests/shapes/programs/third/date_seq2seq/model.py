import jax
import jax.numpy as jnp
from data import PAD

import modkit as mk
from modkit import nn


class Encoder(mk.Module):
    def __init__(self, vocab, embed_dim, hidden, bidirectional):
        self.embed = nn.Embedding(vocab, embed_dim, padding_idx=PAD)
        self.rnn = nn.GRU(embed_dim, hidden, batch_first=True, bidirectional=bidirectional)

    def forward(self, src):
        memory, h = self.rnn(self.embed(src))
        return memory, jnp.concatenate([h[0], h[-1]], axis=-1)


class LuongAttention(mk.Module):
    def __init__(self, query_dim, memory_dim):
        self.proj = nn.Linear(query_dim, memory_dim, bias=False)

    def forward(self, query, memory, mask):
        scores = self.proj(query) @ memory.swapaxes(1, 2)
        scores = jnp.where(mask[:, None, :], scores, -1e9)
        return jax.nn.softmax(scores, axis=-1) @ memory


class Seq2Seq(mk.Module):
    def __init__(
        self, src_vocab, tgt_vocab, embed_dim, encoder_hidden, decoder_hidden, bidirectional
    ):
        memory_dim = 2 * encoder_hidden
        self.encoder = Encoder(src_vocab, embed_dim, encoder_hidden, bidirectional)
        self.bridge = nn.Linear(memory_dim, decoder_hidden)
        self.embed = nn.Embedding(tgt_vocab, embed_dim, padding_idx=PAD)
        self.decoder = nn.GRU(embed_dim, decoder_hidden, batch_first=True)
        self.attention = LuongAttention(decoder_hidden, memory_dim)
        self.out = nn.Linear(decoder_hidden + memory_dim, tgt_vocab)

    def forward(self, src, tgt_in):
        memory, summary = self.encoder(src)
        h0 = jnp.tanh(self.bridge(summary))[None]
        states, _ = self.decoder(self.embed(tgt_in), h0)
        context = self.attention(states, memory, src != PAD)
        return self.out(jnp.concatenate([states, context], axis=-1))
