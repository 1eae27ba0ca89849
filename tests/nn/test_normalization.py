import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional
from tests.nn.spatial import row, shape_of
from tests.nn.ways import every_way

# Each builds a layer that standardises a `row` of n values.
standardisers = pytest.mark.parametrize(
    "build",
    [
        nn.LayerNorm,
        lambda n: nn.BatchNorm1d(1),
        lambda n: nn.InstanceNorm1d(1),
        lambda n: nn.GroupNorm(1, 1),
    ],
    ids=["layer", "batch", "instance", "group"],
)


@every_way
@standardisers
def test_a_large_offset_costs_no_precision(call, build):
    y = call(build(4), row(10000, 10001, 10002, 10003))
    np.testing.assert_allclose(y, row(-1.342, -0.447, 0.447, 1.342), atol=1e-3)


@every_way
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.BatchNorm1d(1), (2, 1)),
        (lambda: nn.LayerNorm(2, dtype=jnp.float16), (1, 2)),
        (lambda: nn.RMSNorm(2, dtype=jnp.float16), (1, 2)),
        (lambda: nn.GroupNorm(1, 2), (1, 2)),
    ],
    ids=["batch", "layer", "rms", "group"],
)
def test_float16_squares_do_not_overflow(call, build, shape):
    y = call(build(), np.float16([-300, 300]).reshape(shape))
    np.testing.assert_array_equal(y, np.float16([-1, 1]).reshape(shape), strict=True)


@every_way
def test_one_training_call_moves_the_running_statistics_once(call):
    norm = nn.BatchNorm1d(1)
    call(norm, np.float32([[1], [5]]))
    state = norm.state_dict()
    np.testing.assert_allclose(state["running_mean"], [0.3], rtol=1e-6)
    np.testing.assert_allclose(state["running_var"], [0.9 + 0.1 * 8], rtol=1e-6)
    assert state["num_batches_tracked"] == 1


def test_running_statistics_at_a_large_offset_cost_no_precision():
    norm, x = mk.ModuleHolder(nn.BatchNorm1d(1, momentum=1)), row(1e6, 1e6 + 3, 1e6 + 6)
    norm(x)
    np.testing.assert_allclose(norm.eval()(x), row(-1, 0, 1), atol=1e-5)


def test_without_momentum_every_batch_counts_equally_until_a_reset():
    norm = mk.ModuleHolder(nn.BatchNorm1d(1, momentum=None))
    for mean in (1, 2, 6):
        norm(row(mean - 1, mean + 1))
    np.testing.assert_allclose(norm.running_mean.value, [3], rtol=1e-6)
    norm.reset_running_stats()
    assert [value.item() for value in norm.state_dict().values()] == [1, 0, 0, 1, 0]


def test_turning_tracking_off_freezes_the_statistics_that_evaluation_uses():
    norm = nn.BatchNorm1d(1, eps=0)
    norm.track_running_stats = False
    np.testing.assert_allclose(norm(row(1, 5)), row(-1, 1), rtol=1e-6)
    np.testing.assert_allclose(norm.eval()(row(1, 5)), row(1, 5), rtol=1e-6)


def test_a_refused_or_empty_batch_leaves_the_statistics_alone():
    norm = nn.BatchNorm1d(2)
    with pytest.raises(mk.ShapeError, match=r"^BatchNorm1d needs more than one value per channel"):
        norm(np.ones((1, 2), np.float32))
    assert norm.num_batches_tracked.value == 0
    assert norm(np.ones((0, 2), np.float32)).shape == (0, 2)
    np.testing.assert_array_equal(
        [norm.running_mean.value, norm.running_var.value], [[0, 0], [1, 1]]
    )


def test_under_vmap_the_examples_statistics_are_averaged():
    norm = nn.BatchNorm1d(1)
    mk.vmap(norm)(np.stack([row(0, 2), row(4, 6)]))
    np.testing.assert_allclose(norm.running_mean.value, [0.3], rtol=1e-6)
    assert norm.num_batches_tracked.value == 1


def test_a_bare_jit_cannot_lose_the_statistics():
    norm = nn.BatchNorm1d(1)
    with pytest.raises(mk.StateError, match="running_mean"):
        jax.jit(lambda x: norm(x))(row(1, 5))


def test_bfloat16_training_keeps_float32_statistics():
    norm = nn.BatchNorm1d(1, momentum=None, dtype=jnp.bfloat16)
    assert mk.ModuleHolder(norm)(row(1, 5, dtype=jnp.bfloat16)).dtype == jnp.bfloat16
    assert [buffer.dtype for buffer in norm.buffers()] == [jnp.float32, jnp.float32, jnp.int32]


@standardisers
def test_second_derivatives_are_those_of_the_formula(build):
    layer = build(3)
    layer.track_running_stats = False

    def plain(x):
        return (x - x.mean()) / jnp.sqrt(x.var() + 1e-5)

    got, want = jax.jit(lambda x: [jax.hessian(f)(x) for f in (layer, plain)])(row(1, 2, 4))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_norms_between_convolutions_leave_no_transpose_in_a_cpu_training_step():
    norms = [nn.BatchNorm2d(16), nn.GroupNorm(2, 16), nn.InstanceNorm2d(16)]
    blocks = [nn.Sequential(nn.Conv2d(n, 16, 1), norms.pop(), nn.ReLU()) for n in (3, 16, 16)]
    x = np.ones((5, 3, 13, 11), np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        apply, parameters, buffers = mk.functional(nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1)))
        state = jax.device_get(buffers), jax.random.key(0)
        step = jax.grad(lambda p, x: jnp.square(apply(p, *state, x)[0]).sum())
        text = jax.jit(step).lower(jax.device_get(parameters), x).compile().as_text()
    assert "f32[5,13,11,16]{3,2,1,0}" in text
    assert "f32[5,16,13,11]{3,2,1,0}" not in text


@pytest.mark.parametrize(
    ("statistics", "training", "message"),
    [
        ((np.zeros(1), np.ones(1)), True, "must be Buffers, not arrays"),
        ((None, None), False, "needs running statistics"),
        ((np.zeros(1), None), False, "both running_mean and running_var"),
        ((np.zeros(2), np.ones(2)), False, r"running_mean of shape \(1,\)"),
    ],
)
def test_the_function_refuses_statistics_that_it_cannot_use(statistics, training, message):
    with pytest.raises(mk.ModkitError, match=f"^batch_norm .*{message}"):
        functional.batch_norm(row(1, 5), *statistics, training=training)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.BatchNorm2d(0), "num_features of at least 1"),
        (lambda: nn.BatchNorm2d(4, eps=-1), "eps of at least 0"),
        (lambda: nn.InstanceNorm2d(4, momentum=2), "momentum of at most 1"),
        (lambda: nn.GroupNorm(3, 8), "cannot split 8 channels into 3 groups"),
        (lambda: nn.LayerNorm(()), "at least one size"),
        (lambda: nn.RMSNorm((4, 0)), "normalized_shape of at least 1"),
        (lambda: nn.LocalResponseNorm(0), "size of at least 1"),
    ],
)
def test_bad_arguments_are_refused_by_the_constructor(build, message):
    with pytest.raises(mk.ModkitError, match=rf"^\w+Norm(2d)? .*{message}"):
        build()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.BatchNorm2d(4), (2, 3, 5, 5), r"takes 4 channels, got 3 in \(2, 3, 5, 5\)"),
        (nn.BatchNorm2d(4), (4, 4, 4), r"takes \(batch, channels, height, width\), got"),
        (nn.BatchNorm1d(4), (4,), r"takes \(batch, channels\) or \(batch, channels, length\)"),
        (nn.InstanceNorm1d(4), (3, 5), "takes 4 channels, got 3"),
        (nn.InstanceNorm1d(4), (2, 4, 1), "needs more than one value per channel"),
        (nn.GroupNorm(2, 4, affine=False), (2, 6), "takes 4 channels, got 6"),
        (nn.LayerNorm(4), (4, 1), r"takes an input whose shape ends in \(4,\), got \(4, 1\)"),
        (nn.LayerNorm((4, 4)), (4,), r"takes an input whose shape ends in \(4, 4\)"),
        (nn.LocalResponseNorm(2), (4, 4), r"takes .* at least 3 axes"),
    ],
)
def test_a_bad_input_names_the_layer(layer, shape, message):
    with pytest.raises(mk.ShapeError, match=f"^{type(layer).__name__} {message}"):
        shape_of(layer, *shape)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.LayerNorm(768), (3, 768)),
        (lambda: nn.GroupNorm(2, 4), (3, 4, 192)),
        (lambda: nn.InstanceNorm1d(2), (3, 2, 768)),
        (lambda: nn.BatchNorm1d(3), (768, 3)),
    ],
)
def test_a_large_constant_is_standardised_to_zero(build, shape):
    got = mk.ModuleHolder(build())(np.full(shape, 10000.1, np.float32))
    np.testing.assert_allclose(got, 0, atol=1e-4)


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.InstanceNorm1d])
@pytest.mark.parametrize("stop", ["eval", "freeze"])
def test_held_running_statistics_are_used_and_broadcast_explicitly(kind, stop):
    norm = getattr(kind(2, eps=0.0, affine=True, track_running_stats=True), stop)()
    norm.running_mean.value, norm.running_var.value = np.array([1.0, 2.0]), np.array([4.0, 16.0])
    with jax.numpy_rank_promotion("raise"):
        y = norm(np.full((1, 2, 3), 5, np.float32))
    np.testing.assert_allclose(y[0, :, 0], [2, 0.75], rtol=1e-6)
    assert norm.running_mean.value.tolist() == [1, 2]
