from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    user: np.ndarray
    history: np.ndarray
    context: np.ndarray
    candidates: np.ndarray


class ClickLog:
    """A simulated log. The first candidate of each row is the one that was clicked."""

    def __init__(self, opts, rows, seed=0):
        rng = np.random.default_rng(seed)
        self.batch_size = opts.batch_size
        self.users = rng.integers(opts.users, size=rows)
        self.history = rng.integers(opts.items, size=(rows, opts.history))
        hour = rng.uniform(0, 2 * np.pi, rows)
        self.context = np.stack([np.sin(hour), np.cos(hour)], axis=1).astype("float32")
        clicked = rng.integers(opts.items, size=(rows, 1))
        negatives = rng.integers(opts.items, size=(rows, opts.negatives))
        self.candidates = np.hstack([clicked, negatives])

    def __iter__(self):
        for i in range(0, len(self.users), self.batch_size):
            s = slice(i, i + self.batch_size)
            yield Batch(self.users[s], self.history[s], self.context[s], self.candidates[s])
