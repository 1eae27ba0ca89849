"""Callbacks for ``Trainer.fit``: early stopping, keeping the best weights, and TensorBoard."""

from modkit.callbacks.base import Callback, Run
from modkit.callbacks.monitoring import EarlyStopping, KeepBest
from modkit.callbacks.tensorboard import TensorBoard

__all__ = ["Callback", "EarlyStopping", "KeepBest", "Run", "TensorBoard"]
