import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

PAD, BOS, EOS = 0, 1, 2


def make_pair(length, symbols):
    source = torch.randint(3, symbols, (length,))
    return source, torch.cat([torch.tensor([BOS]), source.flip(0), torch.tensor([EOS])])


def pad_pairs(pairs):
    """Time-major batches."""
    src = pad_sequence([p[0] for p in pairs], padding_value=PAD)
    tgt = pad_sequence([p[1] for p in pairs], padding_value=PAD)
    return src, tgt[:-1], tgt[1:]


def pair_loader(cfg):
    pairs = [make_pair(cfg.longest - i % 3, cfg.model.symbols) for i in range(cfg.pairs)]
    return DataLoader(pairs, batch_size=cfg.batch_size, collate_fn=pad_pairs)
