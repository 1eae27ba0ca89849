"""Features that must not change what training gives, and the same training done by hand.

The model is a table, two adapted blocks and a head. ``by_hand`` is plain JAX on its state dict.
"""

from functools import cache
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import optax

import modkit as mk
from modkit import nn

FEATURES = ["accumulate", "ema", "lora", "autocast", "capture", "scan", "sparse", "remat", "resume"]
PAIRS = list(combinations(FEATURES, 2))
RATE, DECAY, PENALTY, SCALE, EPOCHS = 0.5, 0.75, 0.1, 2.0, 2
IDS = np.random.default_rng(0).integers(20, size=(2, 8))
LABELS = np.where(IDS % 5 == 0, -100, IDS % 3)  # so that the halves of a batch weigh differently


class Network(mk.Module):
    def __init__(self, on):
        def block():
            layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
            return nn.Remat(layer) if "remat" in on else layer

        self.table = nn.Embedding(20, 4, sparse="sparse" in on)
        self.blocks = nn.Repeat(block, 2) if "scan" in on else nn.Sequential(block(), block())
        self.head, self.looped = nn.Linear(4, 3), "scan" in on

    def forward(self, ids):
        x = self.table(ids)
        if self.looped:
            return self.head(mk.fori_loop(0, 2, lambda _, x: self.blocks(x).astype(x.dtype), x))
        return self.head(self.blocks(self.blocks(x)))


def built(on):
    mk.seed(0)
    model = Network(on)
    if "lora" in on:
        nn.utils.lora(model, "blocks.*", rank=2, alpha=2 * SCALE).table.unfreeze()
    return model


def loss(model, ids, labels):
    return nn.functional.cross_entropy(model(ids), labels)


def captured_loss(model, ids, labels):
    with mk.capture(model, "blocks.0.0") as seen:
        total = nn.functional.cross_entropy(model(ids), labels, reduction="sum")
    hidden = seen["blocks.0.0"][-1] if model.looped else seen["blocks.0.0"]
    counted = labels >= 0
    return mk.Mean(total + PENALTY * (counted * (hidden**2).sum(-1)).sum(), counted.sum())


def loss_by_hand(weights, ids, labels, penalty):
    x = weights["table.weight"][ids]
    for block in 0, 1, 0, 1:
        name = f"blocks.{block}.0"
        weight = weights[f"{name}.weight"]
        if f"{name}.lora_A.weight" in weights:
            weight += SCALE * weights[f"{name}.lora_B.weight"] @ weights[f"{name}.lora_A.weight"]
        y = x @ weight.T + weights[f"{name}.bias"]
        if block == 0:
            hidden = y
        x = jnp.tanh(y)
    logits = x @ weights["head.weight"].T + weights["head.bias"]
    each = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    return jnp.mean(each + penalty * (hidden**2).sum(-1), where=labels >= 0)


@cache
def by_hand(lora, capture):
    """The weights and their moving average after training."""
    weights = average = jax.device_get(built({"lora"} if lora else ()).state_dict())
    trained = [name for name in weights if not lora or "lora" in name or "table" in name]
    gradient = jax.jit(jax.grad(loss_by_hand))
    for ids, labels in [*zip(IDS, LABELS, strict=True)] * EPOCHS:
        grads = jax.device_get(gradient(weights, ids, labels, PENALTY * capture))
        weights = weights | {name: weights[name] - RATE * grads[name] for name in trained}
        average = {name: DECAY * average[name] + (1 - DECAY) * weights[name] for name in weights}
    return weights, average


class Stop(mk.callbacks.Callback):
    def on_step(self, run, values):
        if run.step == 3:  # inside an epoch, and under accumulation inside an update
            run.stop()


def check(on, path, mesh=None):
    """Train with these features on, and compare with the same work by hand."""
    parts = 2 if "accumulate" in on else 1
    batches = list(zip(IDS.reshape(2 * parts, -1), LABELS.reshape(2 * parts, -1), strict=True))

    def fitted(*callbacks):
        model = built(on)
        trainer = mk.Trainer(
            mk.shard(model, mesh, {"blocks.?.0.weight": jax.P("data")}) if mesh else model,
            optax.sgd(RATE),
            captured_loss if "capture" in on else loss,
            mesh,
            accumulate=parts,
            ema=DECAY if "ema" in on else None,
            precision="bfloat16" if "autocast" in on else None,
        )
        options = {"checkpoint": path, "checkpoint_only": "trainable", "resume": True}
        trainer.fit(batches, EPOCHS, callbacks=callbacks, progress=False, **options)
        return trainer

    if "resume" in on:
        assert fitted(Stop()).steps == 3
    trainer, (weights, average) = fitted(), by_hand("lora" in on, "capture" in on)
    tolerance = 0.02 if "autocast" in on else 1e-5
    compared = [(trainer.model, weights), *([(trainer.ema_model, average)] if "ema" in on else [])]
    for model, expected in compared:
        for name, array in model.state_dict().items():
            np.testing.assert_allclose(
                array, expected[name], atol=tolerance, err_msg=f"{on} {name}"
            )


def on_a_mesh(folder):
    """Each feature is in one of these runs. It needs four devices."""
    mesh = jax.make_mesh((4,), ("data",))
    check(set(FEATURES) - {"autocast", "remat"}, f"{folder}/first", mesh)
    check({"autocast", "remat"}, f"{folder}/second", mesh)

    def stateful(mesh):
        mk.seed(0)
        layer = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
        model = nn.Sequential(layer, nn.BatchNorm1d(4), nn.Dropout(0.1))

        def loss(model, x):
            with mk.patch(model, {"0": jnp.sin}):
                return jnp.cos(mk.cond(x.sum() > 0, model, jnp.negative, x)).mean()

        if mesh:
            mk.shard(model, mesh, {"*.original": jax.P(None, "data")})
        mk.Trainer(model, optax.sgd(RATE), loss, mesh).step(np.float32(IDS.reshape(4, 4)) / 20)
        return model.state_dict()

    alone = stateful(None)
    for name, array in stateful(mesh).items():
        np.testing.assert_allclose(array, alone[name], atol=1e-4, err_msg=name)
