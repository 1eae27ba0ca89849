import numpy as np


def stream(path, seq_len, micro_batch):
    tokens = np.memmap(path, dtype=np.uint8, mode="r")
    span = micro_batch * (seq_len + 1)
    offset = 0
    while offset + span <= tokens.size:
        rows = tokens[offset : offset + span].astype(np.int32).reshape(micro_batch, seq_len + 1)
        yield rows[:, :-1], rows[:, 1:]
        offset += span
