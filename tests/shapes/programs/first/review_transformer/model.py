import modkit as mk
from modkit import nn


class ReviewClassifier(mk.Module):
    def __init__(self, vocab_size, cfg):
        self.tokens = nn.Embedding(vocab_size, cfg.d_model)
        self.positions = mk.Parameter(nn.init.normal((cfg.max_length, cfg.d_model), std=0.02))
        layer = nn.TransformerEncoderLayer(cfg.d_model, cfg.heads, 36, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=1)
        self.head = nn.Linear(cfg.d_model, cfg.num_labels)

    def forward(self, ids, mask):
        h = self.tokens(ids) + self.positions.value
        h = self.encoder(h, src_key_padding_mask=mask == 0)
        pooled = (h * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
        return self.head(pooled)
