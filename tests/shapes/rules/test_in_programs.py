"""The rules as the interpreter calls them: with closures, records and modules as arguments."""

import pytest

from tests.shapes.checking import check, expect, program
from tests.shapes.mutation_score import failure

# Each body runs when N is 4, and fails when it is 5.
BODIES = {
    "assignment to a slice of a NumPy array": """
        table = np.zeros((3, 8), np.float32)
        table[:, 0::2] = np.ones((1, 3, N))
        return table
    """,
    "assignment to a NumPy array with too many axes": """
        table = np.zeros((3, 8))
        table[0] = np.ones((N - 3, 8))
        return table
    """,
    "scan with a named carry": """
        class State(NamedTuple):
            h: Array
            steps: int
        def step(s, x):
            return State(s.h + x, s.steps + 1), s.h
        last, hs = jax.lax.scan(step, State(jnp.zeros(4), 0), jnp.ones((7, N)))
        return hs @ last.h
    """,
    "a named carry that grows": """
        class State(NamedTuple):
            h: Array
        return jax.lax.scan(lambda s, _: (State(jnp.ones(N)), None), State(jnp.ones(4)), length=3)
    """,
    "vmap over a named tuple, with axes of its kind and a number in it": """
        class State(NamedTuple):
            h: Array
            steps: int
        advance = jax.vmap(lambda s: State(s.h, 0), in_axes=(State(0, None),))
        return advance(State(jnp.ones((4, 2)), jnp.ones(3))).steps @ jnp.ones(N)
    """,
    "a registered dataclass through vmap, scan and tree.map": """
        @jax.tree_util.register_dataclass
        @dataclass
        class State:
            h: Array
            width: int = field(metadata={"static": True})
        def step(s, _):
            return jax.tree.map(jnp.add, s, s), s
        start = jax.vmap(lambda x: State(x, 4))(jnp.ones((3, 2)))
        states = jax.lax.scan(step, start, length=7)[1]
        return states.h + jnp.ones((7, 3, states.width + N - 6))
    """,
    "a dataclass that is registered with its fields": """
        @functools.partial(jax.tree_util.register_dataclass, data_fields=["h"], meta_fields=["n"])
        @dataclass
        class State:
            h: Array
            n: int
        return jax.vmap(lambda s: s.h @ jnp.ones(s.n))(State(jnp.ones((3, 4)), N))
    """,
    "a class that flattens itself": """
        @jax.tree_util.register_pytree_node_class
        class State:
            def __init__(self, h, n):
                self.h, self.n = h, n
            def tree_flatten(self):
                return [self.h], self.n
            @classmethod
            def tree_unflatten(cls, n, children):
                return cls(*children, n)
        return jax.vmap(lambda s: s.h @ jnp.ones(s.n))(State(jnp.ones((3, 4)), N))
    """,
    "a class that is registered with two functions": """
        class State:
            def __init__(self, h):
                self.h = h
        jax.tree_util.register_pytree_node(State, lambda s: ((s.h,), None), lambda _, c: State(*c))
        return jax.tree.leaves(jax.vmap(State)(jnp.ones((3, 4))))[0] @ jnp.ones(N)
    """,
    "a step whose failure on the device is caught": """
        trainer = mk.Trainer(nn.Linear(4, 1), optax.sgd(0.1), lambda m, x: m(x).sum())
        try:
            trainer.gradients(jnp.ones((2, 4)))
        except (jax.errors.JaxRuntimeError, mk.NonFiniteError):
            pass
        try:
            return trainer.model(jnp.ones(N))
        except jax.errors.JaxRuntimeError:
            return None
    """,
    "scan over a dict of stacked weights": """
        layers = {"w": jnp.ones((3, 4, N)), "b": jnp.ones((3, N))}
        return jax.lax.scan(lambda h, p: (h @ p["w"] + p["b"], None), jnp.ones((2, 4)), layers)[0]
    """,
    "scan of a cell": """
        cell = nn.LSTMCell(N, 6)
        def step(state, x):
            state = cell(x, state)
            return state, state[0]
        zero = jnp.zeros((2, 6))
        return jax.lax.scan(step, (zero, zero), jnp.ones((7, 2, 4)))[1]
    """,
    "a weak carry takes the body's type": """
        xs = jnp.ones((3, 4), jnp.bfloat16)
        total, _ = jax.lax.scan(lambda c, x: (c + x.sum(), c), 0.0, xs)
        return jax.lax.add(total, xs[0]) + jnp.ones(N)
    """,
    "nested vmap with a module left whole": """
        def pairwise(f, a, b):
            return f(a) @ b
        rows = jax.vmap(jax.vmap(pairwise, (None, None, 0)), (None, 0, None))
        return rows(nn.Linear(3, 4), jnp.ones((2, 3)), jnp.ones((6, N))).reshape(2, 6)
    """,
    "vmap as a decorator, over keys": """
        @functools.partial(jax.vmap, in_axes=(0, None), out_axes=1)
        def draw(key, n):
            return jax.random.normal(key, (n,))
        return draw(jax.random.split(jax.random.key(0), 4), 3) @ jnp.ones(N)
    """,
    "axes built for any number of arguments": """
        def batched(f, *args):
            return jax.vmap(f, in_axes=(0,) * len(args))(*args)
        return batched(jnp.dot, jnp.ones((4, 2)), jnp.ones((N, 2)))
    """,
    "a step of gradient descent on a tree": """
        params = {"w": jnp.ones((4, 2)), "b": [jnp.ones(2)]}
        def loss(p, x):
            return (x @ p["w"] + p["b"][0]).mean(), x
        (_, x), grads = jax.value_and_grad(loss, has_aux=True)(params, jnp.ones((3, 4)))
        params = jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
        return jnp.ones(N) @ params["w"]
    """,
    "per-example gradients": """
        grads = jax.vmap(jax.grad(lambda w, x: (x @ w).sum()), (None, 0))
        return grads(jnp.ones((3, 4)), jnp.ones((6, 3))) * jnp.ones((6, 3, N))
    """,
    "jit with a static size": """
        @functools.partial(jax.jit, static_argnums=1)
        def fold(x, n):
            return x.reshape(n, -1)
        return fold(jnp.ones(12), N)
    """,
    "a cache that is written in a loop": """
        def write(i, cache):
            return cache.at[:, i].set(jnp.ones((2, N)))
        return jax.lax.fori_loop(0, 7, write, jnp.zeros((2, 7, 4)))
    """,
    "a function with its own derivative": """
        @jax.custom_jvp
        def steep(x):
            return jnp.sign(x)
        @steep.defjvp
        def _(primals, tangents):
            return steep(*primals), tangents[0]
        return steep(jnp.ones(4)) @ jnp.ones(N)
    """,
    "branches": """
        x = jnp.ones((2, 4))
        return jax.lax.cond(x.sum() > 0, lambda: (x, 1.0), lambda: (jnp.ones((2, N)), x.sum()))
    """,
    "a table built with NumPy": """
        table = np.zeros((6, 4))
        angles = np.arange(6)[:, None] / np.power(100, np.arange(0, 4, 2) / 4)
        table[:, 0::2] = np.sin(angles)
        return jnp.ones((2, 6, N), jnp.float16) + table[None, [0, 1, 2, 3, 4, 5]]
    """,
    "sizes through NumPy": """
        x = jnp.ones((2, 3, 4))
        moved = x.transpose(np.argsort([2, 0, 1])).reshape(np.array([6, 4]))
        return moved, x.reshape(2, int(np.prod(x.shape[1:]))) @ jnp.ones(3 * N)
    """,
    "a mask of the lowest value": """
        scores = jnp.ones((2, 3, 4, 4), jnp.bfloat16)
        mask = jnp.arange(N)[None, :] < jnp.array([2, 3])[:, None]
        masked = jnp.where(mask[:, None, None], scores, jnp.finfo(scores.dtype).min)
        return jax.lax.mul(masked, scores)
    """,
    "an initialiser and packing": """
        import einops
        token = jax.nn.initializers.normal(0.02)(jax.random.key(0), (2, 4))
        x, shapes = einops.pack([token, jnp.ones((2, 3, 3, 4))], "b * d")
        _, image = einops.unpack(x, shapes, "b * d")
        return image @ jnp.ones(N)
    """,
}


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(("n", "codes"), [(4, []), (5, ["shape"])])
def test_the_checker_objects_just_when_the_program_fails(name, n, codes):
    source = program(f"N = {n}\ndef main():{BODIES[name]}")
    assert (failure(source) is None) == (not codes)
    assert [finding.code for finding in check(source)] == codes


def test_a_class_that_another_file_registers_is_a_pytree():
    state = """
        @dataclass
        class State:
            h: Array
        jax.tree_util.register_dataclass(State)
    """
    code = """
        from state import State
        mk.reveal_shape(jax.vmap(State)(jnp.ones((3, 4))).h)  # reveal: (3, 4)
    """
    expect(code, state=state)
