"""Flax NNX's layers are followed through their installed source."""

import pytest

from tests.shapes.checking import check, expect, program
from tests.shapes.dialects.jax_libraries import disagreements
from tests.shapes.mutation_score import failure

HEADER = """\
import jax, jax.numpy as jnp
from flax import nnx
def r():
    return dict(rngs=nnx.Rngs(0))
"""
VECTORS = [(4,), (3, 5), (2, 3, 4)]
IMAGES = [(2, 9, 8, 4), (2, 4, 9, 8), (9, 8, 4)]
CALLS = {
    "nnx.Linear(4, 7, **r())(x)": VECTORS,
    "nnx.Linear(4, 7, use_bias=False, kernel_init=nnx.initializers.normal(0.1), **r())(x)": VECTORS,
    "nnx.LinearGeneral(4, (2, 7), **r())(x)": VECTORS,
    "nnx.LinearGeneral((3, 4), 7, axis=(-2, -1), **r())(x)": VECTORS[1:],
    "nnx.Einsum('bta,ah->bth', (4, 7), **r())(x)": VECTORS,
    "nnx.Conv(4, 6, (3, 3), 2, **r())(x)": IMAGES,
    "nnx.Conv(4, 6, (3, 2), padding='VALID', feature_group_count=2, **r())(x)": IMAGES,
    "nnx.Conv(4, 6, (3, 3), padding=((1, 0), 2), kernel_dilation=2, **r())(x)": IMAGES,
    "nnx.Conv(4, 6, 3, padding='CAUSAL', **r())(x)": VECTORS[1:],
    "nnx.Conv(4, 6, (3, 3), padding='CIRCULAR', **r())(x)": IMAGES,
    "nnx.ConvTranspose(4, 6, (3, 3), (2, 2), **r())(x)": IMAGES,
    "nnx.ConvTranspose(4, 6, (2, 2), 2, padding='VALID', **r())(x)": IMAGES,
    "nnx.max_pool(x, (2, 2), (2, 2))": IMAGES,
    "nnx.avg_pool(x, (3, 3), strides=(2, 2), padding='SAME')": IMAGES,
    "nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))": IMAGES,
    "nnx.BatchNorm(4, **r())(x)": IMAGES,
    "nnx.BatchNorm(4, use_running_average=True, **r())(x)": IMAGES,
    "nnx.LayerNorm(4, **r())(x)": VECTORS,
    "nnx.RMSNorm(4, **r())(x)": VECTORS,
    "nnx.GroupNorm(4, 2, **r())(x)": IMAGES,
    "nnx.InstanceNorm(4, **r())(x)": IMAGES,
    "nnx.Dropout(0.5, **r())(nnx.gelu(x))": VECTORS,
    "nnx.Embed(9, 4, **r())(x.astype(int))": VECTORS,
    "nnx.Embed(9, 4, **r()).attend(x)": VECTORS,
    "nnx.MultiHeadAttention(2, 4, 6, 5, decode=False, **r())(x)": VECTORS[1:],
    "nnx.dot_product_attention(x, x[:, :5], x[:, :5])": IMAGES[:1],
    "nnx.make_causal_mask(x)": VECTORS,
    "nnx.GRUCell(4, 7, **r())(jnp.ones(7), x)[1]": VECTORS,
    "nnx.LSTMCell(4, 7, **r())((jnp.ones(7), jnp.ones(7)), x)[1]": VECTORS,
    "nnx.Sequential(nnx.Linear(4, 7, **r()), nnx.relu, nnx.Linear(7, 2, **r()))(x)": VECTORS,
    "nnx.jit(lambda x: x @ nnx.Param(nnx.Rngs(0).normal((4, 2))))(x)": VECTORS,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_layers_shape_and_errors_are_predicted(call):
    assert disagreements(HEADER, call, CALLS[call]) == []


def test_a_module_is_followed_into_a_training_step_and_a_variable_may_grow():
    expect("""
        from flax import nnx
        class Net(nnx.Module):
            def __init__(self, rngs: nnx.Rngs):
                self.layers = nnx.List([nnx.Linear(4, 2, rngs=rngs)])
                self.scale, self.seen = nnx.Param(jnp.ones(2)), nnx.Variable(jnp.ones((0, 4)))
            def __call__(self, x):
                self.seen.value = jnp.concatenate([self.seen.value, x])
                return self.layers[0](x) * self.scale
        net = Net(nnx.Rngs(0))
        optimizer = nnx.Optimizer(net, optax.sgd(0.1), wrt=nnx.Param)
        @nnx.jit
        def step(net, x, y):
            loss, grads = nnx.value_and_grad(lambda net: (net(x) - y).mean())(net)
            optimizer.update(net, grads)
        net.train()
        step(net, jnp.ones((8, 4)), jnp.ones((8, 2)))
        net.seen[...] + jnp.ones((8, 4))
        net(jnp.ones((8, 5)))  # shape
    """)


def test_an_nnx_model_is_merged_from_the_parts_that_split_gave():
    expect(
        """
        from flax import nnx
        model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
        nnx.update(model, jax.device_put(nnx.state(model)))
        run = nnx.cached_partial(lambda model, x: model(x), model)
        mk.reveal_shape(run(jnp.ones(3)))  # reveal: (2,)
        graph, weights, rest = nnx.split(model, nnx.Param, ...)
        def loss(weights):
            merged = nnx.merge(graph, weights, rest)
            return mk.reveal_shape(merged(jnp.ones(3))).sum()  # reveal: (2,)
        jax.grad(loss)(weights)
        weights["kernel"].value = jnp.ones((4, 2))
        nnx.merge(graph, weights, rest)(jnp.ones(4))
    """
    )


@pytest.mark.parametrize(("n", "codes"), [(4, []), (5, ["shape"])])
def test_flaxs_structs_are_pytrees(n, codes):
    body = """
        from flax import struct
        @struct.dataclass
        class Body:
            h: Array
        class State(struct.PyTreeNode):
            body: Body
            n: int = struct.field(pytree_node=False, default=N)
        def step(s):
            return s.replace(body=Body(s.body.h @ jnp.eye(s.n)))
        return jax.vmap(step)(State(Body(jnp.ones((3, 4)))))
    """
    source = program(f"N = {n}\ndef main():{body}")
    assert (failure(source) is None) == (not codes)
    assert [finding.code for finding in check(source)] == codes
