import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class VAE(mk.Module):
    def __init__(self, size, width, latent):
        self.grid = (2 * width, size // 4, size // 4)
        flat = 2 * width * (size // 4) ** 2
        self.encoder = nn.Sequential(
            nn.Conv2d(1, width, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(flat, 2 * latent),
        )
        self.expand = nn.Linear(latent, flat)
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(2 * width, width, 3, stride=2, padding=1, output_padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(width, 1, 4, stride=2, padding=1),
        )

    def decode(self, z):
        return self.decoder(self.expand(z).reshape(-1, *self.grid))

    def forward(self, x):
        mu, logvar = jnp.split(self.encoder(x), 2, axis=1)
        z = mu + jnp.exp(0.5 * logvar) * jax.random.normal(mk.next_key(), mu.shape)
        return self.decode(z), mu, logvar


def elbo(model, x):
    logits, mu, logvar = model(x)
    recon = F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum((1, 2, 3))
    kl = -0.5 * jnp.sum(1 + logvar - mu**2 - jnp.exp(logvar), axis=1)
    return (recon + kl).mean(), {"kl": kl.mean()}
