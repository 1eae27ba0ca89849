import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO, BCSR

import modkit as mk
from modkit import kernels, nn, types

pytestmark = pytest.mark.usefixtures("seeded")

rng = np.random.default_rng(0)
DENSE = np.float32(rng.normal(size=(2, 4, 6)) * (rng.random((2, 4, 6)) < 0.4))
FORMS = {
    "coo": lambda: BCOO.fromdense(DENSE[0]),
    "csr": lambda: BCSR.fromdense(DENSE[0]),
    "padded coo": lambda: BCOO.fromdense(DENSE[0], nse=30),
    "padded csr": lambda: BCSR.fromdense(DENSE[0], nse=30),
    "vector": lambda: BCOO.fromdense(DENSE[0, 0]),
    "three axes": lambda: BCOO.fromdense(DENSE),
    "batched coo": lambda: BCOO.fromdense(DENSE, n_batch=1),
    "batched csr": lambda: BCSR.fromdense(DENSE, n_batch=1),
    "whole rows": lambda: BCOO.fromdense(DENSE[0], n_dense=1),
    "repeats": lambda: BCOO((jnp.ones(2), jnp.array([[1, 2], [1, 2]])), shape=(3, 6)),
    "no entries": lambda: BCOO((jnp.ones(0), jnp.zeros((0, 2), int)), shape=(3, 6)),
}


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def by_numpy(layer, x):
    return np.asarray(x.todense()) @ np.asarray(layer.weight.value).T + np.asarray(layer.bias.value)


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
def test_a_holder_takes_every_sparse_form(form):
    layer, x = nn.Linear(6, 3), FORMS[form]()
    np.testing.assert_allclose(mk.ModuleHolder(layer)(x), by_numpy(layer, x), atol=1e-5)


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_the_eager_call_goes_through_the_kernel_list(form):
    layer, x = nn.Linear(6, 3), FORMS[form]()
    with mk.trace() as log:
        np.testing.assert_allclose(layer(x), by_numpy(layer, x), atol=1e-5)
    assert "Linear: sparse" in str(log)
    with kernels.forcing("reference"):
        np.testing.assert_allclose(layer(x), by_numpy(layer, x), atol=1e-5)


def test_the_sparse_kernel_refuses_dense_input():
    with kernels.forcing("sparse"), pytest.raises(mk.NoImplementationError, match="a DenseTensor"):
        nn.Linear(6, 3)(DENSE)


@pytest.mark.parametrize("form", ["padded coo", "padded csr"])
def test_a_trainer_takes_the_same_steps_as_on_dense_input(form):
    x, y = FORMS[form](), np.ones((4, 3), np.float32)
    sparse = nn.Linear(6, 3)
    dense = sparse.clone()
    for model, batch in (sparse, x), (dense, x.todense()):
        trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, x, y: nn.functional.mse_loss(m(x), y))
        trainer.fit([(batch, y)] * 2, progress=False)
    np.testing.assert_allclose(sparse.weight.value, dense.weight.value, atol=1e-5)


def test_the_dense_input_is_never_made():
    x = BCOO((jnp.ones(2), jnp.array([[0, 1], [2, 3]])), shape=(1000, 50_000))
    program = jax.jit(lambda layer, x: layer(x)).lower(nn.Linear(50_000, 2), x).as_text()
    assert "1000x2x" in program
    assert "1000x50000" not in program


def test_half_precision_is_summed_in_float32():
    x = BCOO((jnp.ones(1024, jnp.bfloat16), jnp.arange(1024)[:, None]), shape=(1024,))
    y = nn.functional.linear(x, jnp.ones((1, 1024), jnp.bfloat16))
    assert (y.dtype, y.item()) == (jnp.bfloat16, 1024)


def test_sparse_input_has_the_guards_of_dense_input():
    with pytest.raises(mk.ShapeError, match=r"takes 5 features, got 6 in \(4, 6\)"):
        nn.Linear(5, 3)(FORMS["csr"]())
    with pytest.raises(mk.ShapeError, match=r"got SparseCooTensor int32\[4, 6\]"):
        nn.Linear(6, 3)(FORMS["coo"]().astype(jnp.int32))


@pytest.mark.parametrize("kind", [types.SparseCooTensor, types.SparseCsrTensor])
def test_the_result_of_a_sparse_type_is_dense(kind):
    result = mk.return_type_of_forward(nn.Linear(6, 3), mk.TensorType(float, ("batch", 6), kind))
    assert result == mk.TensorType(float, ("batch", 3))


def test_a_mean_over_batches_counts_rows_and_not_stored_values():
    trainer = mk.Trainer(nn.Linear(6, 3), optax.sgd(0.1), lambda m, x, loss: jnp.asarray(loss))
    batches = [(FORMS["padded coo"](), 7.0), (FORMS["repeats"](), 0.0)]
    assert trainer.evaluate(batches)["loss"] == pytest.approx(7 * 4 / (4 + 3))
