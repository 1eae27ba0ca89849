import numpy as np


class Drift:
    """A point that must be pushed back to the origin. It observes position and velocity."""

    def __init__(self, dims, seed=0):
        self.dims = dims
        self.observation_size = 2 * dims
        self.num_actions = 2 * dims + 1
        self.rng = np.random.default_rng(seed)

    def observe(self):
        return np.concatenate([self.position, self.velocity]).astype(np.float32)

    def reset(self):
        self.position = self.rng.uniform(-1, 1, self.dims)
        self.velocity = np.zeros(self.dims)
        return self.observe()

    def step(self, action):
        if action < 2 * self.dims:
            self.velocity[action // 2] += 0.1 if action % 2 else -0.1
        self.position = self.position + self.velocity
        distance = float(np.linalg.norm(self.position))
        return self.observe(), -distance, distance > 2
