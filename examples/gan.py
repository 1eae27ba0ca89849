"""A Wasserstein GAN with a gradient penalty, which learns to draw points on a ring.

    python examples/gan.py

Each network has a Trainer of its own. A loss may call the other network, which it does not train.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

import modkit as mk
from modkit import nn

NOISE, WIDTH, BATCH, RADIUS = 8, 64, 128, 2.0


class Generator(mk.Module):
    def __init__(self, noise: int, width: int) -> None:
        self.noise = noise
        self.layers = nn.Sequential(
            nn.Linear(noise, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, 2),
        )

    def forward(self, count: int) -> Array:
        return self.layers(jax.random.normal(mk.next_key(), (count, self.noise)))


class Critic(mk.Module):
    def __init__(self, width: int) -> None:
        self.layers = nn.Sequential(
            nn.Linear(2, width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, 1),
        )

    def forward(self, points: Array) -> Array:
        return self.layers(points)[:, 0]


def ring(count: int) -> Array:
    """Real points."""
    angles = jax.random.uniform(mk.next_key(), (count,), maxval=2 * jnp.pi)
    return RADIUS * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)


def gradient_penalty(critic: Critic, real: Array, fake: Array) -> Array:
    """How far the critic's slope is from 1, at random places between real and fake points."""
    share = jax.random.uniform(mk.next_key(), (len(real), 1))
    # Unlike jax.grad, mk.grad would also do for a critic with dropout or running statistics.
    slopes = mk.grad(lambda points: critic(points).sum())(share * real + (1 - share) * fake)
    return jnp.square(jnp.sqrt(jnp.square(slopes).sum(1) + 1e-12) - 1).mean()


def train(generator: Generator, critic: Critic, steps: int) -> None:
    def critic_loss(critic: Critic) -> Array:
        real, fake = ring(BATCH), generator(BATCH)
        return (
            critic(fake).mean() - critic(real).mean() + 0.1 * gradient_penalty(critic, real, fake)
        )

    def generator_loss(generator: Generator) -> Array:
        return -critic(generator(BATCH)).mean()

    optimizer = optax.adam(1e-3, b1=0.5, b2=0.9)  # a recipe: each Trainer keeps its own state
    critic_trainer = mk.Trainer(critic, optimizer, critic_loss)
    generator_trainer = mk.Trainer(generator, optimizer, generator_loss)
    for _ in range(steps):
        for _ in range(5):
            critic_trainer.step()
        generator_trainer.step()
    critic_trainer.check()
    generator_trainer.check()


def main() -> None:
    mk.seed(0)
    generator = Generator(NOISE, WIDTH)
    train(generator, Critic(WIDTH), steps=800)
    radii = jnp.linalg.norm(mk.ModuleHolder(generator).eval()(1000), axis=1)
    print(f"radius of the samples: {radii.mean():.2f} ± {radii.std():.2f}, and {RADIUS} is right")


if __name__ == "__main__":
    main()
