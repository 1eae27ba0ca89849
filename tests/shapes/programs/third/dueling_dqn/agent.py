import random
from collections import deque, namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

Transition = namedtuple("Transition", "state action reward next_state done")


class ReplayMemory:
    def __init__(self, capacity):
        self.memory = deque(maxlen=capacity)

    def __len__(self):
        return len(self.memory)

    def push(self, *args):
        self.memory.append(Transition(*args))

    def sample(self, batch_size):
        batch = Transition(*zip(*random.sample(self.memory, batch_size), strict=True))
        return (
            np.stack(batch.state),
            np.array(batch.action),
            np.array(batch.reward, dtype=np.float32),
            np.stack(batch.next_state),
            np.array(batch.done, dtype=np.float32),
        )


class DuelingNet(mk.Module):
    def __init__(self, n_obs, n_actions, hidden):
        self.trunk = nn.Sequential(nn.Linear(n_obs, hidden), nn.ReLU())
        self.value_head = nn.Linear(hidden, 1)
        self.advantage_head = nn.Linear(hidden, n_actions)

    def forward(self, obs):
        h = self.trunk(obs)
        advantage = self.advantage_head(h)
        return self.value_head(h) + advantage - advantage.mean(axis=1, keepdims=True)


class Agent:
    def __init__(self, n_obs, n_actions, hidden, gamma):
        self.n_actions, self.gamma = n_actions, gamma
        self.policy = mk.ModuleHolder(DuelingNet(n_obs, n_actions, hidden))
        self.target = DuelingNet(n_obs, n_actions, hidden)
        self.sync()
        self.trainer = mk.Trainer(self.policy, optax.adam(1e-3), self.td_loss)

    def sync(self):
        self.target.load_state_dict(self.policy.state_dict())

    def act(self, state, epsilon):
        if random.random() < epsilon:
            return random.randrange(self.n_actions)
        return int(self.policy(state[None]).argmax())

    def td_loss(self, policy, state, action, reward, next_state, done):
        q = jnp.take_along_axis(policy(state), action[:, None], axis=1).squeeze(1)
        best_next = jax.lax.stop_gradient(self.target(next_state).max(axis=1))
        return F.smooth_l1_loss(q, reward + self.gamma * (1 - done) * best_next)
