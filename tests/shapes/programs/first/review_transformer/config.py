import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    tokenizer: str
    max_length: int = 128
    d_model: int = 256
    heads: int = 8
    batch_size: int = 32
    num_labels: int = 3
    epochs: int = 1

    @classmethod
    def from_json(cls, path):
        with open(path) as f:
            return cls(**json.load(f))
