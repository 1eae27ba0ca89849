import numpy as np


def get_batch(cfg, rng):
    data = np.memmap("train.bin", dtype=np.uint16, mode="r")
    ix = rng.integers(len(data) - cfg.block_size - 1, size=cfg.batch_size)
    x = np.stack([data[i : i + cfg.block_size] for i in ix])
    y = np.stack([data[i + 1 : i + 1 + cfg.block_size] for i in ix])
    return x.astype(np.int32), y.astype(np.int32)
