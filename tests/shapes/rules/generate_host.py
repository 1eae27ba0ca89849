"""Arguments for NumPy's functions. Those that ``jax.numpy`` also has borrow its generators."""

from tests.shapes.rules import generate_algebra, generate_elementwise, generate_layout  # noqa: F401
from tests.shapes.rules.cases import GENERATORS, RULES, call, generate

generate(lambda g: call(g.one(g.shape(1), g.floats())), np="prod")
generate(lambda g: call(0), exact=False, np="random.default_rng random.RandomState")
generate(lambda g: call(g.floats(g.shape(1))), np="ascontiguousarray asanyarray copy")
generate(
    lambda g: call(3, 0.5, g.shape(1)), np="random.binomial random.beta", generator="binomial beta"
)
generate(
    lambda g: call(2.0, g.shape(1)),
    np="random.poisson random.exponential",
    generator="poisson exponential",
)
generate(
    lambda g: call(g.one(4, g.floats((5,))), g.shape(1)), np="random.choice", generator="choice"
)
generate(
    lambda g: call(g.floats(g.shape(1)), g.randint(1, 3), g.randint(-2, 1)),
    np="lib.stride_tricks.sliding_window_view",
)
generate(
    lambda g: call(0, g.floats(g.stretching(s := g.shape(1))), size=s),
    np="random.normal random.uniform",
    generator="normal uniform",
)
generate(lambda g: call(0, 5, g.shape(1)), np="random.randint", generator="integers")
generate(lambda g: call(g.shape(1)), np="random.random random.standard_normal")
generate(lambda g: call(g.shape(1), **g.maybe(dtype="float32")), generator="random standard_normal")
generate(lambda g: call(*g.shape(1)), np="random.rand random.randn")
generate(
    lambda g: call(g.one(4, g.floats(g.shape(1)))), np="random.permutation", generator="permutation"
)
generate(lambda g: call(g.floats(g.shape(1))), generator="permuted")
generate(lambda g: call(g.floats(g.shape(1))), exact=False, np="argwhere flatnonzero nonzero")
generate(lambda g: call(g.floats()), jax="device_get")
generate(lambda g: call(g.floats(g.shape(1)), 0, g.one(0, -1)), np="delete")
generate(lambda g: call(g.floats(g.shape(1)), 0, 1.0, g.one(0, -1)), np="insert")
generate(lambda g: call(g.shape(1)), np="random.random_sample")
generate(lambda g: call(3.0, g.shape(1)), np="random.standard_t", generator="standard_t")
generate(
    lambda g: call(1.0, 2.0, g.shape(1)),
    np="random.gamma random.gumbel random.laplace random.logistic random.lognormal",
    generator="gamma gumbel laplace logistic lognormal",
)
generate(lambda g: call([1.0] * g.size(), g.shape(1)), np="random.dirichlet", generator="dirichlet")
generate(
    lambda g: call([0.0, 0.0], [[1.0, 0.0], [0.0, 1.0]], g.shape(1)),
    np="random.multivariate_normal",
    generator="multivariate_normal",
)

for name in RULES:
    if name.startswith("numpy.") and name not in GENERATORS and f"jax.{name}" in GENERATORS:
        generate(GENERATORS[f"jax.{name}"], np=name.removeprefix("numpy."))
