"""The memory that a Trainer keeps for a large step's temporaries."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.kernels.cpu.passes import scratch
from modkit.kernels.cpu.passes.lifetimes import temporaries

ROWS = jax.ShapeDtypeStruct((8192, 256), np.float32)
WEIGHTS = [jax.ShapeDtypeStruct((256, 256), np.float32)] * 12


def gradient(weights, x):
    def loss(weights, x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x.sum()

    return jax.grad(loss)(weights, x)


def test_a_product_is_stored_until_the_last_loop_that_reads_it_and_a_result_is_not_counted():
    def chain(x):
        first = x @ x
        second = x @ first
        return (jnp.sin(first) + second).T @ x

    jaxpr = jax.make_jaxpr(chain)(np.ones((4, 4), np.float32))
    first, second, summed = temporaries(jaxpr, smallest=0)
    assert first.first < second.first < first.last == second.last == summed.first < summed.last
    assert first.nbytes == 64


def reserved(workspace, rows):
    return workspace.sizes_for(scratch.slots_of(jax.make_jaxpr(gradient)(WEIGHTS, rows)))


def test_xla_moves_most_of_its_temporaries_into_the_spare_arrays():
    def step(spare, weights, x):
        grads = gradient(weights, x)
        return scratch.overwritten(spare, sum(grads)), grads

    def temporary_bytes(sizes):
        spare = [jax.ShapeDtypeStruct((size // 4,), np.float32) for size in sizes]
        with jax.default_device(jax.devices("cpu")[0]):
            lowered = kernels.jit(step, 0).lower(spare, WEIGHTS, ROWS)
        memory = lowered.compile().memory_analysis()
        assert memory.alias_size_in_bytes == sum(sizes)
        return memory.temp_size_in_bytes

    sizes = reserved(scratch.Workspace(), ROWS)
    without = temporary_bytes(())
    assert temporary_bytes(sizes) < without / 3
    assert sum(sizes) < 2 * without


def test_what_is_kept_for_many_shapes_of_batch_is_bounded():
    kept = scratch.Workspace()
    batches = (jax.ShapeDtypeStruct((rows, 256), np.float32) for rows in range(8192, 8212))
    total = sum(sum(reserved(kept, batch)) for batch in batches)
    assert 2**29 < total <= 2**30


def test_spare_arrays_change_no_result_and_outlive_a_failed_step(monkeypatch):
    def trained():
        mk.seed(0)
        model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 1))
        traces = []
        trainer = mk.Trainer(
            model, optax.adam(0.1), lambda m, x: traces.append(x.shape) or (m(x) ** 2).mean()
        )
        x = np.linspace(-1, 1, 4096, dtype=np.float32).reshape(512, 8)
        trainer.step(x)
        trainer.step(x * np.nan)
        with pytest.raises(mk.NonFiniteError):
            trainer.check()
        trainer.step(x[:256])
        trainer.step(x)
        assert traces[-1] == (256, 8)  # the first shape's program was kept
        return jax.device_get(model.state_dict())

    plain = trained()
    monkeypatch.setattr(scratch, "_LEFT_TO_MALLOC", 0)
    jax.tree.map(np.testing.assert_array_equal, trained(), plain)


def test_a_token_takes_no_memory():
    def waiting():
        return jax.lax.while_loop(lambda _: False, lambda token: token, jax.lax.create_token())

    assert temporaries(jax.make_jaxpr(waiting)(), smallest=1) == []


def test_equal_products_are_stored_once():
    jaxpr = jax.make_jaxpr(lambda x: jnp.sin(x @ x) + x @ x)(np.ones((4, 4), np.float32))
    assert [array.nbytes for array in temporaries(jaxpr, smallest=0)] == [64]


def test_rows_written_into_an_argument_need_no_temporary():
    def sizes(start):
        jaxpr = jax.make_jaxpr(lambda table: start(table).at[0].set(1).sum())(np.ones((64, 4), "f"))
        return {array.nbytes for array in temporaries(jaxpr, smallest=100)}

    assert (sizes(lambda table: table), sizes(lambda table: 2 * table)) == (set(), {1024})


def test_a_depthwise_convolutions_padded_input_is_counted_once_and_until_the_backward_pass():
    layer, x = nn.Conv2d(8, 8, 3, padding=1, groups=8), np.ones((2, 8, 4, 4), np.float32)
    jaxpr = jax.make_jaxpr(jax.grad(lambda layer: jnp.sin(layer(x)).sum()))(layer)
    found = temporaries(jaxpr, smallest=0)
    (padded,) = [each for each in found if each.nbytes == 4 * 2 * 8 * 6 * 6]
    result = next(each for each in found if each.nbytes == x.nbytes)
    assert padded.first < result.first < padded.last
