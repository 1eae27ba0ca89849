import jax.numpy as jnp
import optax
from config import Settings
from data import Pairs
from model import ESPCN
from torch.utils.data import DataLoader

import modkit as mk
from modkit.nn import functional as F


class Upscaler(mk.ModuleHolder[ESPCN]): ...


def reconstruction(net, low, high):
    restored = net(low)
    psnr = -10 * jnp.log10(jnp.mean((restored - high) ** 2))
    return F.l1_loss(restored, high), {"psnr": psnr}


if __name__ == "__main__":
    settings = Settings()
    net = Upscaler(settings)
    loader = DataLoader(Pairs(settings), batch_size=settings.batch_size, shuffle=True)
    history = mk.Trainer(net, optax.adam(1e-3), reconstruction).fit(loader, settings.epochs)
    print(history["psnr"])
