import click
import jax
import numpy as np
import optax
from data import sprite_loaders
from model import VAE, elbo

import modkit as mk


@click.command()
@click.option("--data", "path", default="sprites.npz")
@click.option("--image-size", default=16, show_default=True)
@click.option("--width", default=6)
@click.option("--latent", default=5)
@click.option("--batch-size", default=7)
@click.option("--samples", default=9)
@click.option("--epochs", default=1)
def main(path, image_size, width, latent, batch_size, samples, epochs):
    train, val = sprite_loaders(path, batch_size)
    vae = mk.ModuleHolder(VAE(image_size, width, latent))
    mk.Trainer(vae, optax.adam(1e-3), elbo).fit(train, epochs, validation=val)
    z = jax.random.normal(mk.next_key(), (samples, latent))
    np.save("samples.npy", vae.eval().compiled(VAE.decode)(z))


if __name__ == "__main__":
    main()
