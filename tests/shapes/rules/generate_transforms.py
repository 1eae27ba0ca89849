"""Arguments for the transforms, loops and random functions. Each body runs on both sides."""

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from tests.shapes.rules.cases import FLOATS, INTEGERS, call, generate, generates

KEY = Array((), dtypes.KEY)

generate(lambda g: call(g.array(g.like(()), "int32")), random="key PRNGKey")
generate(lambda g: call(g.key(), *g.one((), (3,), ((2, 3),))), random="split")
generate(lambda g: call(g.key(), g.array(g.like(()), "int32")), random="fold_in")


def sized(g, names=FLOATS):
    return g.maybe(shape=g.shape(), dtype=g.dtype(("int32",) if g.fault() else names))


generate(
    lambda g: call(g.key(), **sized(g)),
    random="normal exponential gumbel laplace logistic cauchy rademacher",
)
generate(lambda g: call(g.key(), **sized(g, ("uint8", "uint32"))), random="bits")
generate(
    lambda g: call(g.key(), s := g.shape(), **g.maybe(maxval=g.floats(g.stretching(s)))),
    random="uniform",
)
generate(
    lambda g: call(
        g.key(), s := g.shape(), 0, g.array(g.stretching(s), "int32"), g.dtype(INTEGERS)
    ),
    random="randint",
)


def parameters(g, number):
    shape = g.shape()
    arrays = [g.floats(g.stretching(shape)) for _ in range(number)]
    return call(g.key(), *arrays, **g.maybe(shape=shape))


generate(lambda g: parameters(g, 1), random="bernoulli gamma loggamma chisquare poisson")
generate(lambda g: parameters(g, 2), random="truncated_normal beta")
generate(
    lambda g: call(
        g.key(), x := g.some(names=FLOATS), g.axis(x), **g.maybe(shape=(2, *x.shape[:-1]))
    ),
    random="categorical",
)
generate(
    lambda g: call(g.key(), x := g.floats(), **g.maybe(shape=g.like(x.shape[:-1]))),
    random="dirichlet",
)
generate(lambda g: call(g.key(), g.size(), g.shape(0, 1)), random="orthogonal")
generate(
    lambda g: call(g.key(), *g.one([4], [x := g.array(g.shape(1)), g.axis(x)])),
    random="permutation",
)
generate(
    lambda g: call(
        g.key(),
        g.one(4, g.floats((4, 2))),
        g.shape(0, 1),
        g.flag(),
        **g.maybe(p=g.floats(g.like((4,)))),
    ),
    random="choice",
)


def tree(g, shape=None):
    x = g.floats(shape)
    return g.one(x, x, (x, [x, None]), {"b": x, "a": (x,)})


generate(lambda g: call(lambda x: x[None].sum(-1), tree(g)), jax="tree.map tree_util.tree_map")
generate(
    lambda g: call(tree(g)),
    jax="tree.leaves tree_util.tree_leaves device_put block_until_ready",
    lax="stop_gradient",
)
generate(
    lambda g: call(lambda x, y: x @ y).returning(g.floats((2, 3)), g.floats(g.like((3, 4)))),
    jax="jit checkpoint remat named_call custom_jvp custom_vjp",
)


@generates(jax="vmap")
def vmap(g):
    x, y = g.floats(g.like((4, 3))), g.floats(g.one((4, 3), (4, 3), (3, 4), (3,)))
    body = g.one(lambda a, b: a + b, lambda a, b: (a @ b.T, {"a": a}))
    in_axes = g.one(0, 0, -1, (0, None), (0, 1), [0, 0], (0,) * g.near(2))
    return call(body, in_axes, g.one(0, 0, -1, 1)).returning(x, y)


@generates(jax="grad value_and_grad")
def grad(g):
    has_aux = g.flag()
    bodies = [lambda x, y: (x * y).sum(), lambda x, y: ((x * y).sum(), y)]
    body = (lambda x, y: x * y) if g.fault() else bodies[has_aux != g.fault()]
    x = g.array(names="int32" if g.fault() else FLOATS)
    return call(body, g.one(0, 1, (0, 1)), has_aux).returning(x, g.floats(g.like(x.shape)))


generate(
    lambda g: call(g.one(lambda x: x * x, lambda x: x.sum(0))).returning(g.floats(g.shape(0, 2))),
    jax="jacfwd jacrev jacobian hessian",
)
generate(
    lambda g: call(lambda x: x.sum(0), (x := g.floats(),), (g.floats(g.like(x.shape)),)), jax="jvp"
)
generate(
    lambda g: call(lambda x: x.sum(0), x := g.floats()).returning(g.floats(g.like(x.shape[1:]))),
    jax="vjp",
)


def carry(g, shape):
    return g.one(0, 0.0, *[g.array(g.like(shape), "float16" if g.fault() else "float32")] * 4)


@generates(lax="scan")
def scan(g):
    row = g.shape(0, 2)
    xs = g.floats((5, *row))
    if g.flag():
        body = g.one(*[lambda c, x: (c + x, x.sum())] * 4, lambda c, x: ((c, c), None))
        return call(body, carry(g, row), xs, **g.maybe(length=g.near(5)))
    state = (g.floats(row), g.floats(g.like(row)))
    pairs = (xs, g.floats((g.near(5), *row)))
    return call(lambda c, x: ((c[1] + x[0], c[0] * x[1]), {"h": c[0]}), state, pairs)


def step(g):
    return g.one(lambda x: x * 2.0, lambda x: x + x.sum(), lambda x: x.T, lambda x: x[None])


generate(lambda g: call(step(g), g.floats()), lax="map")
generate(
    lambda g: call(0, 3, g.one(lambda i, x: x + i, lambda i, x: x.T), g.floats()), lax="fori_loop"
)
generate(
    lambda g: call(g.one(*[lambda x: x.sum() < 9] * 3, lambda x: x < 9), step(g), g.floats()),
    lax="while_loop",
)
generate(lambda g: call(g.array(g.like(()), "bool"), step(g), step(g), g.array()), lax="cond")
generate(lambda g: call(g.integers(g.like(())), [step(g), step(g)], g.floats()), lax="switch")
generate(
    lambda g: call(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
        (x := g.floats((4, 3)), g.floats(g.one((4, 3), (5, 3), (4, 2)))),
        axis=g.one(0, 0, x.rank),
    ),
    lax="associative_scan",
)
generate(
    lambda g: call(
        g.key(), g.floats(g.like((2, 3))), g.floats(g.like((3, 3))), **g.maybe(shape=(4, 2))
    ),
    random="multivariate_normal",
)


def initializer(*options):
    return lambda g: call(*options, **g.maybe(dtype="float32")).returning(
        KEY, g.shape(2), *g.one((), ["float32"])
    )


generate(
    lambda g: call(KEY, g.shape(), *g.one((), ["float16"])),
    nn="initializers.zeros initializers.ones",
)
generate(lambda g: call().returning(KEY, (3, 2, g.one(2, 4))), nn="initializers.delta_orthogonal")
generate(initializer(0.5), nn="initializers.constant")
generate(initializer(1.0, "fan_in", "normal"), nn="initializers.variance_scaling")
for name in ("uniform", "normal", "truncated_normal", "orthogonal"):
    generate(initializer(), nn=f"initializers.{name}")
for name in ("glorot", "xavier", "he", "kaiming", "lecun"):
    generate(initializer(), nn=f"initializers.{name}_uniform initializers.{name}_normal")
