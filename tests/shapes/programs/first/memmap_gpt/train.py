import jax
import numpy as np
import optax
from config import GPTConfig
from data import get_batch
from model import GPT

import modkit as mk
from modkit.nn import functional as F

cfg = GPTConfig()
mk.seed(1337)
rng = np.random.default_rng(1337)
model = GPT(cfg)
apply, params, buffers = mk.functional(model)
optimizer = optax.adamw(cfg.learning_rate)
opt_state = optimizer.init(params)


def compute_loss(params, key, x, y):
    logits, _ = apply(params, buffers, key, x)
    return F.cross_entropy(logits.reshape(-1, cfg.vocab_size), y.reshape(-1))


@jax.jit
def train_step(params, opt_state, key, x, y):
    loss, grads = jax.value_and_grad(compute_loss)(params, key, x, y)
    updates, opt_state = optimizer.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), opt_state, loss


for it in range(cfg.max_iters):
    xb, yb = get_batch(cfg, rng)
    params, opt_state, loss = train_step(params, opt_state, mk.next_key(), xb, yb)
    print(f"iter {it}: loss {loss:.4f}")
mk.update(model, params, buffers)
