"""What is reported, under which code, and on which line."""

import pytest

from tests.shapes.checking import check, expect, program

MLP = """
    class MLP(mk.Module):
        def __init__(self, d_in: int, d_hidden: int, d_out: int) -> None:
            self.fc1 = nn.Linear(d_in, d_hidden)
            self.fc2 = nn.Linear(d_hidden, d_out)

        def forward(self, x: Array) -> Array:
            return self.fc2(jax.nn.relu(self.fc1(x)))
"""

CASES = {
    "each bad input is reported at its call": MLP
    + """
    class Net(mk.ModuleHolder[MLP]): ...

    net = Net(64, 128, 10)
    net(jnp.ones((8, 60)))  # shape: fc1 (Linear) takes 64 features, got 60 in (8, 60)
    net(jnp.ones((8, 64)))
    net(jnp.ones((8, 61)))  # shape: got 61
    """,
    "a number or a layer where an array or a sequence must be": """
    x, n = jnp.ones((2, 3)), 3
    n[None, :]  # shape: cannot index the number 3
    x.shape[0](x)  # shape: cannot call the number 2
    x(n)  # shape: cannot call an array of shape (2, 3)
    rows, columns = x.shape[1]  # shape: cannot iterate over the number 3
    nn.Linear(3, 4)[..., 0]  # shape: cannot index the module Linear
    """,
    "arguments in the wrong order": """
    x = jnp.ones((2, 3))
    jnp.concatenate(-1, [x, x])  # shape: needs a sequence of arrays, got -1
    jnp.stack(0, [x, x])  # shape: needs a sequence of arrays, got 0
    jnp.einsum(x, "ij,ij->i", x)  # shape: needs its subscripts first
    [x].insert(x, 0)  # shape: must be an integer, got an array (2, 3)
    [x, x]["logits"]  # shape: must be an integer, got 'logits'
    """,
    "a wrong size after convolution, in a holder": """
    class CNN(mk.Module):
        def __init__(self) -> None:
            self.features = nn.Sequential(
                nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.Flatten()
            )
            self.fc = nn.Linear(8 * 8 * 8, 10)

        def forward(self, x: Array) -> Array:
            return self.fc(self.features(x))  # shape: fc (Linear) takes 512 features, got 128

    def main() -> None:
        mk.ModuleHolder(CNN())(jnp.ones((4, 1, 8, 8)))
    """,
    "a class that is never constructed, with no annotation at all": """
    class Net(mk.Module):
        def __init__(self, width, depth):
            self.fc1, self.fc2 = nn.Linear(3, width), nn.Linear(width + 1, 2)

        def forward(self, x):
            return self.fc2(self.fc1(x))  # shape: takes width+1 features, got width

    class Convs(mk.Module):
        def __init__(self):
            self.net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3))

        def forward(self, x):
            return self.net(x)  # shape: net.2 (Conv2d) takes 16 channels, got 8
    """,
    "what one layer shows of the input holds for the next": """
    class Residual(mk.Module):
        def __init__(self) -> None:
            self.fc, self.conv = nn.Linear(4, 6), nn.Conv2d(3, 8, 1)

        def forward(self, x: Array) -> Array:
            return x + self.fc(x)  # shape: got 4 and 6

        def spatial(self, x: Array) -> Array:
            return x + self.conv(x)  # shape: got 3 and 8
    """,
    "layers around a number of blocks that is not known": """
    class Net(mk.Module):
        def __init__(self, depth: int) -> None:
            blocks = [nn.Linear(8, 8) for _ in range(depth)]
            self.net = nn.Sequential(nn.Linear(2, 8), *blocks, nn.Linear(9, 1))

        def forward(self, x: Array) -> Array:
            return self.net(x)  # shape: takes 9 features, got 8
    """,
    "a branch of forward that always fails": """
    class Net(mk.Module):
        def __init__(self) -> None:
            self.fc, self.extra = nn.Linear(2, 3), nn.Linear(4, 3)

        def forward(self, x: Array, deep: bool = False) -> Array:
            x = self.fc(x)
            if deep:
                x = self.extra(x)  # shape: extra (Linear)
            return x
    """,
    "a user's guards are rules": """
    class Heads(mk.Module):
        def __init__(self, width: int, heads: int) -> None:
            assert width % heads == 0
            self.width = width

        def forward(self, x: Array) -> Array:
            if x.ndim != 3:
                raise mk.ShapeError(f"takes three axes, got {x.shape}")
            return x

    Heads(10, 4)  # shape: `width % heads == 0` is false, with width = 10, heads = 4
    heads = Heads(8, 4)
    heads(jnp.ones((1, 2, 8)))
    heads(jnp.ones((2, 8)))  # shape: Heads: takes three axes, got (2, 8)
    """,
    "bad arguments of a layer": """
    nn.MultiheadAttention(10, 4, batch_first=True)  # shape: MultiheadAttention
    nn.Conv2d(3, 8, 3, groups=2)  # shape: groups
    """,
    "unpacking and indexing a shape": """
    x = jnp.ones((2, 3))
    batch, time, width = x.shape  # shape: cannot unpack 2 values into 3 names, from (2, 3)
    x.shape[2]  # shape: (2, 3) has no item 2
    float(x)  # shape: float needs an array of shape ()
    """,
    "a write keeps a buffer's shape": """
    count = mk.Buffer(jnp.zeros(3))
    count.value = jnp.zeros(4)  # shape: a Buffer of shape (3,)
    """,
    "two parameters that are taken to be equal": """
    class Residual(mk.Module):
        def __init__(self, a: int, b: int) -> None:
            self.fc = nn.Linear(a, b)

        def forward(self, x: Array) -> Array:
            return x + self.fc(x)  # shape-assumes: works only if a == b

    @dataclass
    class Config:
        width: int
        hidden: int

    class Twice(mk.Module):
        def __init__(self, config: Config) -> None:
            self.fc = nn.Linear(config.width, config.hidden)

        def forward(self, x: Array) -> Array:
            return self.fc(self.fc(x))  # shape-assumes: works only if hidden == width

    Twice(Config(4, 5))
    """,
    "heads are followed through modkit's own attention": """
    def attend(x: Annotated[Array, "batch time 48"]) -> Array:
        batch, time, width = x.shape
        q = x.reshape(batch, time, 4, -1).swapaxes(1, 2)
        y = nn.Dropout()(nn.functional.scaled_dot_product_attention(q, q, q))
        y.swapaxes(1, 2).reshape(batch, time, width)
        return y.reshape(batch, time, width)  # shape-suspect: mixes positions with heads
    """,
    "both spellings of a contract": """
    def scores(q: Float[Array, "n d"], k: Annotated[Array, "m d"]) -> Float[Array, "n m"]:
        return k @ q.T  # shape: scores promises "n m"

    def total(x: Annotated[Array, "*batch 3"], ids: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        y: Annotated[Array, "... 2"] = x  # shape: y is declared as "... 2"
        return x.sum(-1)

    def halves(x: Float[Array, "n"], mask: Bool[Array, "#n"] | None = None) -> Float[Array, "2*n"]:
        return jnp.tile(x, 2)

    total(jnp.ones((4, 3)), jnp.ones(5, int))  # shape: total takes ids as "*batch"
    total(jnp.ones((4, 3)), jnp.ones(4))  # shape: integer elements
    halves(jnp.ones(3), jnp.ones(1, bool))
    halves(jnp.ones((3, 1)))  # shape: halves takes x as "n", got (3, 1)
    """,
    "assert_shape": """
    def known(x: Annotated[Array, "batch 4"]) -> None:
        y = nn.Linear(4, 10)(x)
        mk.reveal_shape(y)  # reveal: (batch, 10)
        mk.assert_shape(y, "batch 10")
        mk.assert_shape(y, "batch 9")  # shape: assert_shape expects "batch 9", got (batch, 10)
        mk.assert_shape(y, "batch 1+")  # shape: cannot read

    def lost(x: Array) -> None:
        mk.assert_shape(x, "batch 10")  # shape: only known as
        mk.assert_shape(nn.Linear(10, 3)(x), "... 3")

    def known_from_its_caller(x: Array) -> None:
        mk.assert_shape(x, "batch 10")

    known_from_its_caller(jnp.ones((2, 10)))
    """,
    "a loss is checked with the model that its Trainer is given": MLP
    + """
    def loss(model, x, y):
        return jnp.mean((model(x) @ jnp.ones((9, 1))) ** 2)  # shape: got 10 and 9

    def fine(model, x, y):
        return nn.functional.cross_entropy(model(x), y)

    net = mk.ModuleHolder(MLP(4, 8, 10))
    mk.Trainer(net, optax.sgd(0.1), loss)
    trainer = mk.Trainer(net, optax.sgd(0.1), fine)
    x, y = jnp.ones((6, 4)), jnp.zeros(6, int)
    trainer.step(x, y)
    trainer.step(x, y[:5])  # shape: cross_entropy
    trainer.fit([(x[:, :3], y)] * 20, epochs=2)  # shape: fc1 (Linear) takes 4 features
    trainer.fit([(x, y)], validation=[(x, y[:2])])  # shape: cross_entropy
    trainer.evaluate([(x[:, :1], y)])  # shape: got 1 in (6, 1)
    mk.Trainer(net, optax.sgd(0.1), lambda m, x: (m(x).sum(), {"out": m(x)}), None).step(x)
    mk.Trainer(net, optax.sgd(0.1), lambda m, x: m(x)).step(x)  # shape: loss must have shape ()
    """,
    "inside a training loop over data that is not known": MLP
    + """
    def main(loader) -> None:
        net = MLP(4, 8, 10)
        for epoch in range(1000):
            for batch in loader:
                try:
                    with mk.evaluating(net):
                        net(batch.reshape(-1, 5))  # shape: takes 4 features, got 5
                except KeyboardInterrupt:
                    return
    """,
}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
def test_exactly_these_mistakes_are_found(text):
    expect(text)


def test_a_note_points_at_the_line_that_fixed_the_size():
    (finding,) = expect(MLP + "\n    MLP(4, 5, 6)(jnp.ones(3))  # shape")
    assert [(note.line, note.text) for note in finding.notes] == [
        (16, "it fails at self.fc1(x)"),
        (12, "fc1 is built by nn.Linear(d_in, d_hidden)"),
    ]


def test_a_model_is_followed_into_other_files():
    (finding,) = expect(
        """
        import blocks
        from settings import *

        blocks.MLP(WIDTH, 5, 6)(jnp.ones(3))  # shape: fc1 (Linear) takes 4 features
        """,
        blocks=MLP,
        settings="WIDTH = 2 * 2",
    )
    assert all(note.path.endswith("blocks.py") for note in finding.notes)


def test_a_lost_shape_is_reported_only_on_request_and_only_where_it_is_lost():
    text = """
        from elsewhere import mystery

        x = mystery(jnp.ones(3))  # shape-unknown: the shape of mystery(jnp.ones(3)) is not known
        y = jnp.sin(x) + 1
        mystery(jnp.ones(3))
    """
    expect(text, unknown=True)
    expect(text.replace("# shape-unknown", "#"))


@pytest.mark.parametrize(
    ("shape", "ending"),
    [
        ("2 8 8 3", "(2, 8, 8, 3). If the channels are last, use jnp.moveaxis(x, -1, 1)"),
        ("2 8 8 width", "(2, 8, 8, width)"),
    ],
)
def test_a_cure_is_given_only_where_it_surely_applies(shape, ending):
    (finding,) = check(program(f"def f(x: Annotated[Array, {shape!r}]): nn.Conv2d(3, 4, 1)(x)"))
    assert finding.message == f"Conv2d takes 3 channels, got 8 in {ending}"


def test_merging_heads_without_moving_them_is_found_with_symbols_for_sizes():
    expect("""
        class Attention(mk.Module):
            def __init__(self, width: int, heads: int):
                self.heads, self.value = heads, nn.Linear(width, width)
            def forward(self, x):
                batch, time, width = x.shape
                heads = self.value(x).reshape(batch, time, self.heads, -1).swapaxes(1, 2)
                return heads.reshape(batch, time, width)  # shape-suspect: mixes positions
    """)


def test_a_loop_takes_both_sides_of_a_random_choice_and_of_a_warm_up():
    expect("""
        import collections, random
        net, memory = nn.Linear(4, 2), collections.deque(maxlen=9)
        def act(x):
            if random.random() < 0.1:
                return 0
            return net(x)
        for step in range(20):
            act(jnp.ones(5))  # shape: takes 4 features, got 5
        for step in range(20):
            memory.append(jnp.ones(3))
            if len(memory) >= 2:
                net(memory[0])  # shape: takes 4 features, got 3
    """)


@pytest.mark.parametrize("parameters", ["*, wide: bool = False", "wide: bool = False, /"])
def test_a_branch_that_no_call_takes_is_checked_for_every_kind_of_parameter(parameters):
    expect(f"""
        def build({parameters}):
            if wide:
                jnp.ones(2) + jnp.ones(3)  # shape

        build()
    """)
