from dataclasses import dataclass


@dataclass
class GPTConfig:
    vocab_size: int = 50257
    block_size: int = 10
    n_embd: int = 24
    n_head: int = 4
    n_layer: int = 1
    batch_size: int = 3
    max_iters: int = 2
    learning_rate: float = 1e-3
