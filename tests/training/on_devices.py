"""Checks that need several devices. ``test_sharding.py`` runs them in processes of their own."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import modkit as mk
from modkit import nn
from tests.training import runs

RULES = {"0.weight": jax.P("data"), "5.weight": jax.P(None, "data"), "*bias": jax.P("data")}


def assert_same(model, expected):
    for name, array in expected.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], array, atol=1e-5, err_msg=name)


def trained(model, mesh=None, rows=slice(None)):
    trainer = runs.trainer(model, mesh)
    batches = runs.Shuffled(rows=rows)
    return trainer, trainer.fit(batches, validation=batches, progress=False)


def four_devices(folder):
    alone, history = trained(runs.model())
    explicit, automatic = jax.make_mesh((4,), ("data",)), Mesh(jax.devices(), ("data",))
    for mesh, rules, context in [
        (explicit, {}, contextlib.nullcontext),
        (automatic, {}, contextlib.nullcontext),
        (explicit, RULES, lambda: jax.set_mesh(explicit)),
        (explicit, RULES, contextlib.nullcontext),
    ]:
        with context():
            model = mk.shard(runs.model(), mesh, rules) if rules else runs.model()
            trainer, losses = trained(model, mesh)
        assert_same(model, alone.model)
        assert losses["val_loss"] == pytest.approx(history["val_loss"], abs=1e-5)

    def quarter(array):
        return {shard.data.size for shard in array.addressable_shards} == {array.size // 4}

    mk.save(trainer, f"{folder}/sharded")
    mk.load(trainer, f"{folder}/sharded")
    trainer.step(*next(iter(runs.Shuffled())))
    moments = [a for name, a in trainer._snapshot().arrays.items() if name.endswith("5.weight")]
    assert [quarter(a) for a in (model[0].weight.value, model[5].weight.value, *moments)] == [
        True
    ] * 4
    assert mk.ModuleHolder(model).eval()(np.ones((3, 2, 4, 4))).shape == (3, 4)

    uneven = slice(0, 7)
    assert_same(
        trained(runs.model(), explicit, uneven)[0].model,
        trained(runs.model(), None, uneven)[0].model,
    )

    def with_every_option(model, mesh):
        optimizer = optax.inject_hyperparams(optax.sgd)(0.1, momentum=0.9)
        trainer = mk.Trainer(model, optimizer, runs.loss, mesh, accumulate=2, ema=0.5)
        trainer.hyperparameters["learning_rate"] = 0.05
        trainer.fit(runs.Shuffled(), progress=False)
        mk.save(trainer, f"{folder}/options")
        mk.load(trainer, f"{folder}/options")
        trainer.fit(runs.Shuffled(), progress=False)
        assert trainer.optimizer_state.count == 5
        return trainer.ema_model

    average = with_every_option(mk.shard(runs.model(), explicit, RULES), explicit)
    assert_same(average, with_every_option(runs.model(), None))
    assert quarter(average[0].weight.value)

    masks = []
    noisy = nn.Sequential(nn.Linear(1, 64), nn.Dropout())
    noisy.register_forward_hook(lambda module, args, output: masks.append(output))
    mk.Trainer(noisy, optax.sgd(0.1), lambda m, x: m(x).sum(), explicit).step(jnp.ones((4, 1)))
    assert len({np.asarray(row == 0).tobytes() for row in np.asarray(masks[0])}) == 4

    with pytest.raises(mk.ShapeError, match=r"0\.weight, of shape \(4, 2, 3, 3\), cannot be split"):
        mk.shard(runs.model(), explicit, {"0.weight": jax.P(None, "data")})
    with pytest.raises(mk.ArgumentError, match=r"no array's name matches \['head\.\*'\]"):
        mk.shard(runs.model(), explicit, {"head.*": jax.P()})
    with pytest.raises(mk.ArgumentError, match="split over another mesh"):
        trained(model, Mesh(jax.devices(), ("other",)))


def one_of_two_processes(rank, port, folder):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    mesh, rows = jax.make_mesh((4,), ("data",)), slice(4 * rank, 4 * rank + 4)
    with pytest.raises(mk.ArgumentError, match="may span two processes"):
        runs.trainer(runs.model(), jax.make_mesh((1, 4), ("data", "model")))
    # The second process starts from other weights and keys, which the first's must replace.
    trainer, _ = trained(runs.model(seed=rank), mesh, rows)
    mk.save(trainer.model, f"{folder}/replicated")
    with pytest.raises(mk.ShapeError, match="must divide among its 2 devices, got 3 examples"):
        trainer.step(np.ones((3, 2, 4, 4)), np.ones(3, int))

    trainer, _ = trained(mk.shard(runs.model(seed=rank), mesh, RULES), mesh, rows)
    mk.save(trainer, f"{folder}/sharded")
    resumed = runs.trainer(mk.shard(runs.model(seed=2), mesh, RULES), mesh)
    mk.load(resumed, f"{folder}/sharded")
    batch = next(iter(runs.Shuffled(rows=rows)))
    assert [float(resumed.step(*batch)) for _ in "ab"] == [
        float(trainer.step(*batch)) for _ in "ab"
    ]
