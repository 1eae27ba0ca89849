"""Adapters and parametrizations, which change how a layer computes its weights, and padding."""

from modkit.nn.utils import parametrizations, parametrize, rnn
from modkit.nn.utils.low_rank import lora, merge_lora

__all__ = ["lora", "merge_lora", "parametrizations", "parametrize", "rnn"]
