"""A denoising diffusion model (DDPM) that learns to draw points on a ring.

    python examples/diffusion.py

The Trainer keeps a moving average of the weights, from which one compiled loop samples.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

LEVELS, WIDTH, BATCH, RADIUS = 100, 64, 256, 2.0


class Denoiser(mk.Module):
    """Predicts the noise in ``(batch, 2)`` points, each at one of ``levels`` levels of noise."""

    def __init__(self, levels: int, width: int) -> None:
        betas = np.linspace(1e-4, 0.15, levels)
        self.betas = mk.Buffer(betas)
        self.signal = mk.Buffer(np.cumprod(1 - betas))  # the share of variance that is not noise
        self.level = nn.Embedding(levels, width)
        self.point = nn.Linear(2, width)
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 2),
        )

    def forward(self, points: Array, levels: Array) -> Array:
        return self.layers(self.point(points) + self.level(levels))


def loss(model: Denoiser, points: Array) -> Array:
    levels = jax.random.randint(mk.next_key(), (len(points),), 0, model.betas.size)
    noise = jax.random.normal(mk.next_key(), points.shape)
    signal = model.signal.value[levels][:, None]
    noisy = jnp.sqrt(signal) * points + jnp.sqrt(1 - signal) * noise
    return F.mse_loss(model(noisy, levels), noise)


def sample(model: Denoiser, count: int) -> Array:
    """``(count, 2)`` new points, denoised from pure noise one level at a time."""

    def denoise(points: Array, level: Array) -> tuple[Array, None]:
        beta, signal = model.betas.value[level], model.signal.value[level]
        noise = model(points, jnp.full(count, level))
        mean = (points - beta / jnp.sqrt(1 - signal) * noise) / jnp.sqrt(1 - beta)
        fresh = jax.random.normal(mk.next_key(), points.shape)  # another key in each pass
        return mean + jnp.where(level > 0, jnp.sqrt(beta), 0) * fresh, None

    start = jax.random.normal(mk.next_key(), (count, 2))
    points, _ = mk.scan(denoise, start, jnp.arange(model.betas.size), reverse=True)
    return points


def train(steps: int) -> Denoiser:
    """The moving average of a model that was trained for this many steps."""
    trainer = mk.Trainer(Denoiser(LEVELS, WIDTH), optax.adam(5e-3), loss, ema=0.99)
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (steps, BATCH))
    trainer.fit(list(RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=-1)))
    return trainer.ema_model


def main() -> None:
    mk.seed(0)
    model = mk.ModuleHolder(train(steps=2000))
    radii = jnp.linalg.norm(model.compiled(sample)(1000), axis=1)
    print(f"radius of the samples: {radii.mean():.2f} ± {radii.std():.2f}, and {RADIUS} is right")


if __name__ == "__main__":
    main()
