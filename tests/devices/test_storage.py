import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.layout import Format, Layout

import modkit as mk
from modkit import devices, nn
from modkit.devices import storage_properties

pytestmark = pytest.mark.usefixtures("seeded")

X = np.float32([[1, 2, 3], [0, -1, 5]])


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Repeat(lambda: nn.Linear(4, 4), 2))


def homes(model):
    cells = [*model.parameters(), *model.buffers()]
    return {context for cell in cells for context in storage_properties(cell.value).contexts}


def test_an_array_reports_its_layout_memory_and_sharding():
    x = jnp.asarray(X)
    stored = storage_properties(x)
    assert devices.LocalProperties.classof(stored)
    assert (stored.layout.major_to_minor, stored.memory_kind) == ((0, 1), "device")
    assert (stored.sharding, stored.contexts) == (x.sharding, (mk.device(jax.devices()[0]),))
    by_columns = jax.device_put(x, Format(Layout((1, 0)), x.sharding))
    assert storage_properties(by_columns).layout.major_to_minor == (1, 0)
    assert storage_properties(jax.random.key(0)).contexts == stored.contexts


def test_only_a_concrete_array_is_stored_anywhere():
    with pytest.raises(mk.ArgumentTypeError, match="got a ndarray"):
        storage_properties(X)
    with pytest.raises(mk.ArgumentTypeError, match="got a traced array"):
        jax.jit(storage_properties)(X)


def test_a_model_moves_between_every_memory_and_runs_in_each():
    net = mk.ModuleHolder(network().eval())
    expected = np.asarray(net(X))
    for name in "pinned", "cpu", "pinned", "cpu_pinned", jax.default_backend():
        context = mk.device(name)
        assert homes(net.to(name)) == {context}
        for y in net(X), net.get()(X):
            assert storage_properties(y).contexts == (mk.device(context.jax_device),)
            np.testing.assert_allclose(y, expected, atol=1e-2)


@pytest.mark.parametrize("wrap", [mk.ModuleHolder, lambda model: model], ids=["holder", "eager"])
def test_buffers_that_are_written_stay_pinned(wrap):
    plain = network()
    pinned = wrap(plain.clone().to("pinned"))
    for _ in range(2):
        plain(X), pinned(X)
    assert homes(pinned) == {mk.device("pinned")}
    for name, array in plain.state_dict().items():
        np.testing.assert_allclose(np.asarray(pinned.state_dict()[name]), array, atol=1e-2)


def test_a_pinned_model_is_cast_saved_and_loaded_in_place(tmp_path):
    model = network().to("pinned").to(jnp.bfloat16)
    other = network().to("pinned", jnp.bfloat16)
    mk.save(model, tmp_path / "file")
    mk.load(other, tmp_path / "file")
    assert homes(model) == homes(other) == {mk.device("pinned")}
    assert repr(other[0].weight) == f"Parameter(bfloat16[4, 3] on {mk.device('pinned')})"
    assert np.asarray(other[0].weight.value).tolist() == np.asarray(model[0].weight.value).tolist()


def test_copies_of_a_pinned_model_run():
    model = nn.Linear(3, 4).to("pinned")
    for twin in model.clone(), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(mk.ModuleHolder(twin)(X), mk.ModuleHolder(model)(X))


def test_a_pinned_teacher_serves_but_pinned_weights_are_not_trained():
    teacher, student = nn.Linear(3, 4).to("pinned"), nn.Linear(3, 4)

    def loss(model, x):
        return nn.functional.mse_loss(model(x), teacher(x))

    trainer = mk.Trainer(student, optax.sgd(0.01), loss)
    assert trainer.step(X) > trainer.step(X)
    student.to("pinned")
    with pytest.raises(mk.ArgumentError, match=r"weight is in pinned host memory.*\.to\('"):
        trainer.step(X)
