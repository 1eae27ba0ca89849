import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn

IDS = np.array([[1, 4, 1], [6, 4, 4]])


def build(sparse, **options):
    mk.seed(0)
    return nn.Sequential(nn.Embedding(8, 3, sparse=sparse, **options), nn.Linear(3, 2))


def loss(model, ids):
    return jnp.sin(model(ids)).sum() + model[0](ids[0, :1]).sum()


def trained(model, optimizer, loss=loss, batches=(IDS,) * 3):
    mk.Trainer(model, optimizer, loss).fit(list(batches), progress=False)
    return [np.asarray(array, np.float32) for array in model.state_dict().values()]


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 4}])
def test_the_gradient_is_the_used_rows(options):
    sparse, dense = (
        mk.Trainer(build(s, **options), optax.sgd(1), loss).gradients(IDS)["0.weight"]
        for s in (True, False)
    )
    assert isinstance(sparse, mk.SelectedRows)
    assert (sparse.rows.tolist(), sparse.shape) == ([1, 4, 6], (8, 3))
    assert_close([sparse.to_dense()], [dense])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.sgd(0.1, momentum=0.9),
        optax.adam(optax.linear_schedule(0.0, 0.1, 2)),
        optax.chain(optax.clip_by_global_norm(0.1), optax.adagrad(0.1)),
    ],
)
def test_with_the_same_rows_in_every_step_it_equals_the_dense_update(optimizer):
    assert_close(trained(build(True), optimizer), trained(build(False), optimizer))


def test_bags_and_bfloat16_go_by_rows_too():
    def bags(sparse):
        mk.seed(0)
        model = nn.EmbeddingBag(8, 3, sparse=sparse, dtype=jnp.bfloat16)
        return trained(model, optax.sgd(0.1), lambda m, ids: m(ids).sum())

    assert_close(bags(True), bags(False), 2e-2)


def test_a_row_that_is_not_used_keeps_its_value_and_its_state():
    model = nn.Embedding.from_pretrained(np.zeros((3, 1)), freeze=False, sparse=True)
    steps = [np.array([row]) for row in (0, 1, 1, 0)]
    (table,) = trained(model, optax.sgd(1.0, momentum=0.5), lambda m, ids: m(ids).sum(), steps)
    assert table.ravel().tolist() == [-2.5, -2.5, 0]


def test_a_bad_id_changes_no_row():
    model = build(True)
    before = list(model.state_dict().values())
    with pytest.raises(IndexError, match="got 8"):
        trained(model, optax.adam(0.1), batches=[IDS + 2])
    assert_close(model.state_dict().values(), before, 0)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("optimizer", "objective", "reason"),
    [
        (optax.lamb(0.1), loss, "depends on other rows"),
        (optax.adafactor(0.1), loss, "depends on other rows"),
        (optax.MultiSteps(optax.sgd(0.1), 2), loss, "depends on other rows"),
        (optax.sgd(0.1), lambda m, ids: loss(m, ids) + m[0].weight.value.sum(), "used densely"),
        (optax.sgd(0.1), lambda m, ids: jax.vmap(m)(ids).sum(), "under a transform"),
    ],
)
def test_any_other_case_is_dense_with_one_warning(optimizer, objective, reason):
    batches = [IDS, IDS[:1] + 1]
    with pytest.warns(UserWarning, match=rf"0\.weight is sparse, but .*{reason}") as caught:
        ours = trained(build(True), optimizer, objective, batches)
    assert len(caught) == 1
    assert_close(ours, trained(build(False), optimizer, objective, batches))


def test_accumulation_leaves_unused_rows_alone():
    model = nn.Embedding.from_pretrained(np.zeros((3, 1)), freeze=False, sparse=True)
    optimizer = optax.sgd(1.0, momentum=0.5)
    trainer = mk.Trainer(model, optimizer, lambda m, ids: m(ids).mean(), accumulate=2)
    trainer.fit([np.array([row]) for row in (0, 1, 1, 1)], progress=False)
    assert model.weight.value.ravel().tolist() == [-0.5, -1.75, 0]


def large(params):
    return {name: param.size > 22 for name, param in params.items()}


BY_ROWS = [
    optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1)),
    optax.chain(optax.clip(1.0), optax.zero_nans(), optax.nadam(0.1)),
    optax.inject_hyperparams(optax.adam)(0.1),
    optax.adamw(0.1, mask=lambda params: {name: p.ndim > 1 for name, p in params.items()}),
    optax.lion(0.1),
    optax.rmsprop(0.1),
    optax.adadelta(0.1),
    optax.radam(0.1),
    optax.amsgrad(0.1),
]
DENSE = [
    optax.lars(0.1),
    optax.fromage(0.1),
    optax.flatten(optax.adam(0.1)),
    optax.adamw(0.1, mask=large),
    optax.masked(optax.sgd(0.1), large),
    optax.chain(optax.clip_by_block_rms(1e3), optax.sgd(0.1)),
    optax.chain(optax.adam(0.1), optax.clip_by_global_norm(1e3)),
    optax.noisy_sgd(0.1, key=0),
    optax.sm3(0.1),
    optax.contrib.schedule_free_sgd(0.1),
    optax.stateless_with_tree_map(lambda g, _: -g / len(g)),
]


@pytest.mark.sweep
@pytest.mark.parametrize("optimizer", BY_ROWS)
def test_an_optimizer_that_keeps_rows_apart_stays_sparse(optimizer):
    ours, theirs = (trained(build(sparse), optimizer)[0] for sparse in (True, False))
    assert_close([ours[[1, 4, 6]]], [theirs[[1, 4, 6]]])
    assert_close([ours[0]], [build(True)[0].weight.value[0]], 0)


@pytest.mark.sweep
@pytest.mark.parametrize("optimizer", DENSE)
def test_an_optimizer_that_could_mix_rows_or_see_their_number_is_dense(optimizer):
    with pytest.warns(UserWarning, match="gets a dense update"):
        assert isinstance(
            mk.Trainer(build(True), optimizer, loss).gradients(IDS)["0.weight"], jax.Array
        )


@pytest.mark.sweep
@pytest.mark.parametrize(
    "sizes",
    [[2] * 6, [40, 2, 2, 40, 2, 2]],
    ids=["few rows", "more rows than the last batch expects"],
)
def test_accumulating_in_a_large_table_gives_the_updates_of_the_joined_batches(sizes):
    def trainer(**options):
        mk.seed(0)
        tables = [nn.Embedding(height, 3, sparse=True) for height in (400, 5)]
        optimizer = optax.chain(optax.clip_by_global_norm(0.1), optax.adamw(0.1, eps=1e-3))
        model = nn.ModuleList([*tables, nn.Linear(3, 2)])
        return mk.Trainer(model, optimizer, loss, on_nonfinite="skip", **options)

    def loss(model, ids, scale):
        return scale * jnp.sin(model[2](model[0](ids) + model[1](ids % 5))).mean()

    rng = np.random.default_rng(0)
    batches = [np.append(rng.integers(400, size=size - 1), 399) for size in sizes]
    parts, joined = trainer(accumulate=2), trainer()
    for first, second in zip(batches[::2], batches[1::2], strict=True):
        parts.step(first, 1.0), parts.step(second, 1.0)
        joined.step(np.concatenate([first, second]), 1.0)
        assert parts.gradient_norm == pytest.approx(joined.gradient_norm, rel=1e-4)
    # The rows of a skipped batch must not move, although they have momentum.
    parts.step(batches[1], 1.0), parts.step(batches[2], np.nan), joined.step(batches[1], 1.0)
    assert_close(*(each.model.state_dict().values() for each in (parts, joined)))
