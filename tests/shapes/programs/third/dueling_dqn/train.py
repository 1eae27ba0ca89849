import os
import random

from agent import Agent, ReplayMemory
from environment import Drift

DIMS = int(os.environ.get("DIMS", "3"))
HIDDEN = int(os.environ.get("HIDDEN", "20"))
BATCH_SIZE = int(os.getenv("BATCH_SIZE", "8"))
STEPS = int(os.getenv("STEPS", "14"))
GAMMA = float(os.getenv("GAMMA", "0.99"))

random.seed(0)
env = Drift(DIMS)
agent = Agent(env.observation_size, env.num_actions, HIDDEN, GAMMA)
memory = ReplayMemory(1000)

state = env.reset()
for t in range(STEPS):
    action = agent.act(state, epsilon=1 - t / STEPS)
    next_state, reward, done = env.step(action)
    memory.push(state, action, reward, next_state, done)
    state = env.reset() if done else next_state
    if len(memory) >= BATCH_SIZE:
        print(t, float(agent.trainer.step(*memory.sample(BATCH_SIZE))))
    if t % 5 == 0:
        agent.sync()
