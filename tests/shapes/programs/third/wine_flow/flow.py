"""A class-conditional RealNVP."""

import math

import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn


class AffineCoupling(mk.Module):
    def __init__(self, dim: int, context: int, hidden: int) -> None:
        self.kept = dim // 2
        changed = dim - self.kept
        self.net = nn.Sequential(
            nn.Linear(self.kept + context, hidden), nn.Tanh(), nn.Linear(hidden, 2 * changed)
        )

    def parameters_for(self, kept: jax.Array, context: jax.Array):
        log_scale, shift = jnp.split(self.net(jnp.hstack([kept, context])), 2, axis=1)
        return jnp.tanh(log_scale), shift

    def forward(self, x: jax.Array, context: jax.Array):
        a, b = x[:, : self.kept], x[:, self.kept :]
        log_scale, shift = self.parameters_for(a, context)
        return jnp.hstack([a, b * jnp.exp(log_scale) + shift]), log_scale.sum(axis=1)

    def inverse(self, z: jax.Array, context: jax.Array) -> jax.Array:
        a, b = z[:, : self.kept], z[:, self.kept :]
        log_scale, shift = self.parameters_for(a, context)
        return jnp.hstack([a, (b - shift) * jnp.exp(-log_scale)])


class RealNVP(mk.Module):
    def __init__(self, dim: int, context: int, hidden: int, depth: int) -> None:
        self.dim = dim
        self.layers = nn.ModuleList(AffineCoupling(dim, context, hidden) for _ in range(depth))

    def log_prob(self, x: jax.Array, context: jax.Array) -> jax.Array:
        log_det = jnp.zeros(len(x))
        for layer in self.layers:
            x, change = layer(x, context)
            x = jnp.flip(x, axis=1)
            log_det += change
        return log_det - 0.5 * (x**2 + math.log(2 * math.pi)).sum(axis=-1)

    def sample(self, context: jax.Array) -> jax.Array:
        z = jax.random.normal(mk.next_key(), (len(context), self.dim))
        for layer in reversed(self.layers):
            z = layer.inverse(jnp.flip(z, axis=1), context)
        return z
