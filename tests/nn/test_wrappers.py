import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from tests.nn.ways import every_way

MEAN_3 = np.array([[2], [4]], np.float32)


class Masks(mk.Module):
    """Writes the dropout mask that it drew into a buffer."""

    def __init__(self):
        self.dropout, self.mask = nn.Dropout(), mk.Buffer(np.zeros(64, np.float32))

    def forward(self, x):
        self.mask.value = self.dropout(jnp.ones(64))
        return x


class Block(mk.Module):
    def __init__(self):
        self.fc = nn.Linear(3, 3)

    def forward(self, x, shift, *, scale=1.0):
        return jnp.tanh(self.fc(x)) * scale + shift


def traced(function, *args):
    return str(jax.make_jaxpr(function)(*args))


@every_way
def test_remat_updates_a_buffer_once(call):
    model = nn.Remat(nn.BatchNorm1d(1))
    call(model, MEAN_3)
    state = model.state_dict()
    assert state["running_mean"] == pytest.approx(0.3)
    assert state["num_batches_tracked"] == 1


@pytest.mark.parametrize("wrap", [lambda make: nn.Remat(make()), lambda make: nn.Repeat(make, 2)])
def test_a_bare_jit_still_refuses_to_lose_the_write(wrap):
    model = wrap(lambda: nn.BatchNorm1d(1))
    with pytest.raises(mk.StateError):
        jax.jit(lambda m, x: m(x))(model, MEAN_3)


def test_remat_recomputes_with_the_same_mask(seeded):
    model = nn.Remat(nn.Dropout())

    def total(x):
        y = model(x)
        return y.sum(), y

    gradient, y = mk.grad(total, has_aux=True)(jnp.ones(64))
    np.testing.assert_array_equal(gradient, y)
    assert not np.array_equal(model(jnp.ones(64)), y)


def test_remat_runs_its_layer_again_in_the_backward_pass():
    block, x = Block(), np.ones(3, np.float32)

    def tanhs(model):
        return traced(jax.grad(lambda x: model(x, 0.0).sum()), x).count(" tanh ")

    assert (tanhs(block), tanhs(nn.Remat(block))) == (1, 2)


@every_way
def test_repeat_gives_each_layer_its_own_buffers(call):
    model = nn.Repeat(lambda: nn.BatchNorm1d(1), 2)
    call(model, MEAN_3)
    assert [float(layer.running_mean.value[0]) for layer in model] == pytest.approx([0.3, 0])


@every_way
def test_repeat_draws_a_new_mask_for_each_layer_and_each_call(call, seeded):
    model, masks = nn.Repeat(Masks, 3), set()
    for _ in range(2):
        call(model, np.float32(0))
        masks |= {np.asarray(layer.mask.value).tobytes() for layer in model}
    assert len(masks) == 6


def test_repeat_traces_one_layer_however_many_it_has():
    model = nn.Repeat(Block, 12)
    assert traced(lambda x: model(x, 0.0), np.ones(3, np.float32)).count(" tanh ") == 1


def test_repeat_over_remat_has_the_gradients_of_a_plain_loop(seeded):
    model = nn.Repeat(lambda: nn.Remat(Block()), 3)
    plain = nn.ModuleList([Block() for _ in range(3)])
    plain.load_state_dict(model.state_dict())

    def scanned(model, x, shift):
        return model(x, shift, scale=2.0).sum()

    def looped(blocks, x, shift):
        for block in blocks:
            x = block(x, shift, scale=2.0)
        return x.sum()

    batch = MEAN_3 * np.ones(3, np.float32), np.float32(0.5)
    got = mk.Trainer(model, optax.sgd(0.1), scanned).gradients(*batch)
    want = mk.Trainer(plain, optax.sgd(0.1), looped).gradients(*batch)
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-6)


def test_the_wrappers_say_what_they_take():
    with pytest.raises(mk.ArgumentTypeError, match="a function that makes a layer"):
        nn.Repeat(Block(), 2)
    with pytest.raises(mk.ArgumentError, match="n of at least 1"):
        nn.Repeat(Block, 0)
    with pytest.raises(mk.ArgumentTypeError, match="Remat takes modules"):
        nn.Remat(jnp.tanh)


class Remembering(Block):
    def forward(self, x, memory):
        return self.fc(x) + memory["last"], {"last": x}


@pytest.mark.parametrize("pass_as", [list, lambda items: {"memory": items}])
def test_repeat_scans_over_inputs_and_results_of_each_layer(pass_as):
    model, x = nn.Repeat(Remembering, 3), jnp.ones(3)
    memories = [{"last": x * i} for i in range(3)]
    got, results = mk.ModuleHolder(model).compiled(nn.Repeat.scan)(x, pass_as(memories))
    assert traced(lambda x: model.scan(x, pass_as(memories)), x).count("scan[") == 1
    for layer, memory, result in zip(model, memories, results, strict=True):
        np.testing.assert_allclose(result["last"], x, atol=1e-5)
        x, _ = layer(x, memory)
    np.testing.assert_allclose(got, x, atol=1e-5)
    with pytest.raises(mk.ArgumentError, match="has 3 layers, got inputs for 2"):
        model.scan(x, pass_as(memories[:2]))
