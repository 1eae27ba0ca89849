from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import modkit as mk
from modkit import kernels, nn
from modkit.kernels.cpu.attention import blocked as on_cpu
from modkit.nn import functional as F
from tests.kernels.oracles import FLOAT32, assert_close, normal

pytestmark = pytest.mark.usefixtures("seeded")

REVERSE = kernels.Attributes(derivatives="reverse")
TUNED = {each.name: each for each in on_cpu.IMPLEMENTATIONS}
each_tuned = pytest.mark.parametrize("name", TUNED)


def self_attention(*shape, **options):
    return kernels.Attention(shape, shape, shape, FLOAT32, shape[-1] ** -0.5, **options)


@st.composite
def cases(draw):
    """A descriptor, and for each of its masks whether it is boolean."""

    def thinned(shape):
        sizes = tuple(draw(st.sampled_from([size, size, 1])) for size in shape)
        return sizes[draw(st.integers(0, len(sizes))) :] if draw(st.booleans()) else sizes

    batch = tuple(draw(st.lists(st.integers(1, 3), max_size=3)))
    queries, keys, width, value_width = (draw(st.integers(1, most)) for most in (23, 23, 9, 9))
    grouped = draw(st.booleans())
    heads = [(6,), *[(draw(st.sampled_from([1, 2, 3])),) for _ in "kv"]] if grouped else [()] * 3
    ends = (queries, width), (keys, width), (keys, value_width)
    shapes = [thinned(batch) + head + end for head, end in zip(heads, ends, strict=True)]
    dropout = draw(st.sampled_from([0.0, 0.3]))
    op = kernels.Attention(*shapes, FLOAT32, 0.7, draw(st.booleans()), (), dropout, grouped)
    kinds = draw(st.lists(st.booleans(), max_size=2))
    return replace(op, mask_shapes=tuple(thinned(op.scores_shape) for _ in kinds)), kinds


def operands_of(op, kinds):
    shapes = op.query_shape, op.key_shape, op.value_shape, *op.mask_shapes
    query, key, value, *masks = (normal(shape, seed) for seed, shape in enumerate(shapes))
    masks = [
        mask > -0.5 if boolean else np.where(mask > -1, mask, -np.inf)
        for mask, boolean in zip(masks, kinds, strict=True)
    ]
    return query, key, value, tuple(masks), jax.random.key(1) if op.dropout else None


def both_passes(run, op, operands):
    """The result, and the gradients of every floating-point operand."""

    def compute(*arrays):
        output, pull = jax.vjp(lambda *each: run(*each, operands[-1]), *arrays)
        grads = jax.tree.leaves(pull(normal(op.out_shape, 9).astype(op.dtype)))
        return output, *(grad for grad in grads if grad.dtype != jax.dtypes.float0)

    return [np.asarray(each, float) for each in kernels.jit(compute)(*operands[:-1])]


def assert_agrees(name, op, operands, tolerance=2e-5):
    results = both_passes(partial(TUNED[name].run, op), op, operands)
    for got, want in zip(results, both_passes(op.reference, op, operands), strict=True):
        assert np.isfinite(got).all()
        assert_close(got, want, tolerance)


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in {"_LEAST_BAND": 8, "_LEAST_BLOCK": 4, "_BLOCK_SCORES": 128}.items():
        monkeypatch.setattr(on_cpu, name, size)
    monkeypatch.setattr(on_cpu, "_MOST_BANDS", 2)
    monkeypatch.setattr(on_cpu, "_FEWEST_BLOCKS", 1)


@each_tuned
@pytest.mark.usefixtures("small_blocks")
@settings(max_examples=2)
@example((self_attention(2, 3, 19, 5, causal=True, dropout=0.3, mask_shapes=((3, 19, 19),)), [0]))
@given(cases())
def test_values_and_gradients_agree_with_the_reference(name, case):
    assert_agrees(name, case[0], operands_of(*case))


@pytest.mark.parametrize(("name", "shape"), [("bands", (4, 8, 131, 8)), ("blocks", (1, 1100, 8))])
def test_at_full_size_a_query_that_sees_no_key_gives_zeros(name, shape):
    # XLA hands only large arrays to its matrix library, which has its own exponential and maximum.
    op = self_attention(*shape, mask_shapes=((shape[-2], 1), (shape[-2],)))
    operands = operands_of(op, [True, False])
    assert kernels.explain(op, REVERSE, "cpu").chosen == name
    assert_agrees(name, op, operands)
    run = kernels.jit(kernels.attributes(derivatives="none")(partial(TUNED[name].run, op)))
    blind = ~operands[3][0][:, 0]
    assert not np.asarray(run(*operands))[..., blind, :].any()
    poisoned = np.asarray(run(operands[0] * np.float32("nan"), *operands[1:]))
    assert np.isnan(poisoned[..., ~blind, :]).all()


@each_tuned
def test_a_gradient_penalty_is_finite_where_a_query_sees_no_key(name):
    op = self_attention(1, 3, 2, mask_shapes=((3, 1),))
    query, key, value, _, rng = operands_of(op, [True])
    masks = (np.array([[True], [False], [True]]),)

    def penalty_gradient(run):
        inner = jax.grad(lambda query: jnp.sin(run(query, key, value, masks, rng)).sum())
        return np.asarray(jax.jit(jax.grad(lambda query: (inner(query) ** 2).sum()))(query))

    got = penalty_gradient(partial(TUNED[name].run, op))
    assert np.isfinite(got).all()
    assert_close(got, penalty_gradient(op.reference))


@each_tuned
def test_half_precision_is_as_close_as_its_rounding(name):
    op = replace(self_attention(2, 9, 8, causal=True), dtype=np.dtype(jnp.bfloat16))
    *arrays, masks, rng = operands_of(op, [])
    assert_agrees(name, op, (*(each.astype(op.dtype) for each in arrays), masks, rng), 0.02)


@each_tuned
def test_vmap_maps_some_operands_and_shares_the_rest(name):
    op = self_attention(2, 9, 4, causal=True)
    _, key, value, masks, rng = operands_of(op, [])

    def gradients(run):
        each = jax.grad(lambda query, key: (run(query, key, value, masks, rng) ** 2).sum(), 1)
        return np.asarray(jax.jit(jax.vmap(each, (1, None)))(normal((2, 3, 9, 4)), key))

    assert_close(gradients(partial(TUNED[name].run, op)), gradients(op.reference))


@pytest.mark.parametrize(("heads", "causal"), [(4, True), (1, False)])
def test_2048_tokens_need_an_eighth_of_the_temporary_memory_of_stock_jax(heads, causal):
    def temporaries(attend, shape, jit):
        def loss(*arrays):
            return (attend(*arrays, is_causal=causal) ** 2).sum()

        cpu = mk.device("cpu").sharding
        x = jax.ShapeDtypeStruct(shape, FLOAT32, sharding=cpu)
        compiled = jit(jax.grad(loss, (0, 1, 2))).lower(x, x, x).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    stock = temporaries(jax.nn.dot_product_attention, (1, 2048, heads, 64), jax.jit)
    with kernels.attributes(derivatives="reverse"):
        ours = temporaries(F.scaled_dot_product_attention, (1, heads, 2048, 64), kernels.jit)
    assert 8 * ours <= stock


@pytest.mark.parametrize(
    ("op", "attrs", "chosen"),
    [
        (self_attention(4, 256, 64), REVERSE, "bands"),
        (self_attention(4, 2048, 64), REVERSE, "blocks"),
        (self_attention(64, 512, 8), replace(REVERSE, memory_limit=32 << 20), "blocks"),
        (self_attention(4, 256, 64), kernels.Attributes(), "reference"),
        (self_attention(4, 8, 64), REVERSE, "reference"),
        (replace(self_attention(4, 4096, 8), query_shape=(4, 1, 8)), REVERSE, "bands"),
        (replace(self_attention(1, 4096, 8), query_shape=(4, 1, 8)), REVERSE, "reference"),
        (self_attention(*jax.export.symbolic_shape("n, 256, 64")), REVERSE, "reference"),
    ],
)
def test_what_the_cpu_chooses(op, attrs, chosen):
    assert kernels.explain(op, attrs, "cpu").chosen == chosen


def test_the_reported_weights_are_those_that_made_the_output():
    layer, x = nn.MultiheadAttention(4, 1, 0.5, bias=False, batch_first=True), normal((2, 17, 4))
    output, weights = jax.device_get(mk.ModuleHolder(layer)(x, x, x, is_causal=True))
    values = x @ np.asarray(layer.in_proj_weight.value)[8:].T
    assert_close(output, weights @ values @ np.asarray(layer.out_proj.weight.value).T)


class Mixing(mk.Module):
    """Attention, GELU and, if asked, dropout: every kernel of a transformer's own."""

    def __init__(self, dropout=0.0):
        self.weight, self.dropout = mk.Parameter(normal((4, 4))), dropout

    def forward(self, x):
        mixed = F.scaled_dot_product_attention(
            x @ self.weight.value, x, x, None, self.dropout, True
        )
        return F.gelu(mixed)


X = normal((2, 16, 4))


def total(model, x):
    return (model(x) ** 2).sum()


@pytest.fixture
def reverse_only():
    """The operations that went to an implementation with a hand-written backward pass."""
    seen = []

    def run(op, *operands):
        seen.append(op)
        return TUNED["bands"].run(op, *operands)

    spy = kernels.register(
        kernels.Implementation("spy", kernels.Attention, run, derivatives="reverse")
    )
    yield seen
    kernels.unregister(spy)


def test_repeated_and_rematerialised_layers_get_the_fast_kernel(reverse_only):
    model = nn.Repeat(lambda: nn.Remat(Mixing(0.25)), 2)

    def gradients():
        mk.seed(1)
        return jax.device_get(dict(mk.Trainer(model, optax.sgd(0.1), total).gradients(X)))

    with kernels.forcing("reference"):
        wanted = gradients()
    assert not reverse_only
    jax.tree.map(assert_close, gradients(), wanted)
    assert reverse_only


def test_a_hand_written_loop_gets_it_only_by_asking(reverse_only):
    apply, params, buffers = mk.functional(Mixing())
    step = jax.jit(jax.grad(lambda params: (apply(params, buffers, None, X)[0] ** 2).sum()))
    unasked = np.asarray(step(params)["weight"])
    assert not reverse_only
    with kernels.attributes(derivatives="reverse"):
        assert_close(step(params)["weight"], unasked)
    assert reverse_only


def test_jvp_hessian_and_a_gradient_penalty_work_inside_a_trainers_loss():
    def loss(model, x):
        tangent = jax.jvp(partial(total, model), (x,), (x,))[1]
        # Its third derivative would take long to compile, and show nothing more.
        curvature = jax.lax.stop_gradient(jax.hessian(lambda scale: total(model, scale * x))(1.0))
        return tangent + curvature + (mk.grad(partial(total, model))(x) ** 2).sum()

    model = Mixing()
    want = float(jax.jit(loss)(model, X))
    trainer = mk.Trainer(model, optax.sgd(1e-6), loss)
    assert float(trainer.step(X)) == pytest.approx(want, rel=1e-4)
    trainer.check()
