import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class Tagger(mk.Module):
    def __init__(self, hp):
        self.embed = nn.Embedding(hp.vocab_size, hp.embedding_dim, padding_idx=0)
        self.lstm = nn.LSTM(
            hp.embedding_dim, hp.hidden_dim, batch_first=True, bidirectional=hp.bidirectional
        )
        self.hidden2tag = nn.Linear(2 * hp.hidden_dim, hp.num_tags)

    def forward(self, words, lengths):
        states, _ = self.lstm(self.embed(words), lengths=lengths)
        return self.hidden2tag(F.dropout(states, 0.2, training=self.training))
