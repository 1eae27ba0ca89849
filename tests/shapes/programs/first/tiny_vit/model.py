import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class ViT(mk.Module):
    def __init__(self, img_size, patch, dim, heads, num_classes):
        num_patches = (img_size // patch) ** 2
        self.patch_embed = nn.Conv2d(3, dim, patch, stride=patch)
        self.cls_token = mk.Parameter(nn.init.zeros((1, 1, dim)))
        self.pos_embed = mk.Parameter(nn.init.normal((1, num_patches + 1, dim), std=0.02))
        self.norm = nn.LayerNorm(dim)
        self.attn = nn.MultiheadAttention(dim, heads, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(dim, dim * 2), nn.GELU(), nn.Linear(dim * 2, dim))
        self.head = nn.Linear(dim, num_classes)

    def forward(self, images):
        x = F.flatten(self.patch_embed(images), 2).swapaxes(1, 2)
        cls = jnp.tile(self.cls_token.value, (x.shape[0], 1, 1))
        x = jnp.concatenate((cls, x), axis=1) + self.pos_embed.value
        h = self.norm(x)
        x = x + self.attn(h, h, h)[0]
        x = x + self.mlp(x)
        return self.head(x[:, 0])
