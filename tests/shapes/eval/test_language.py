"""The Python that model authors write is followed. Each program also runs, for the truth."""

import re

import pytest

import modkit as mk
from tests.shapes.checking import check, program

PROGRAMS = {
    "dataclass config with a property and a post-init": """
        @dataclass
        class Config:
            width: int = 8
            heads: int = 2
            hidden: int | None = None
            sizes: list[int] = field(default_factory=lambda: [3, 4])

            def __post_init__(self):
                self.hidden = self.hidden or 4 * self.width

            @property
            def size(self):
                return self.width // self.heads

        config = replace(Config(heads=4), width=12, hidden=None)
        mk.reveal_shape(jnp.ones((config.size, config.hidden, *config.sizes)))
    """,
    "inheritance, super and class attributes": """
        class Base(mk.Module):
            expansion = 1

            def __init__(self, n):
                super().__init__()
                self.fc = nn.Linear(n, n * self.expansion)

            def forward(self, x):
                return self.finish(self.fc(x))

            def finish(self, x):
                raise NotImplementedError

        class Doubling:
            def finish(self, x):
                return jnp.concatenate([x, x], -1)

        class Wide(Doubling, Base):
            expansion = 3

            def forward(self, x):
                return super().forward(x)[None]

            @classmethod
            def small(cls):
                return cls(cls.least())

            @staticmethod
            def least():
                return 2

        mk.reveal_shape(Wide.small()(jnp.ones((5, 2))))
    """,
    "lists built in loops, and helpers that give layers": """
        def stage(a, b):
            return [nn.Linear(a, b), nn.ReLU()]

        def stages(sizes):
            for a, b in itertools.pairwise(sizes):
                yield from stage(a, b)

        layers, width = [], 4
        for position, size in enumerate([6, 0, 7, 9, 11]):
            if size == 0:
                continue
            if position > 3:
                break
            layers += stage(width, size)
            width = size
        else:
            layers.clear()
        layers.extend(stages([width, 5, 3]))
        layers.insert(0, nn.Flatten())
        net = nn.Sequential(*layers[:-1])
        mk.reveal_shape(net(jnp.ones((2, 2, 2))))
        mk.reveal_shape(net[:2](jnp.ones((2, 4))))
    """,
    "comprehensions, star-unpacking and slices": """
        x = jnp.ones((2, 3, 4, 5))
        first, *middle, last = x.shape
        sizes = [a * b for a in middle for b in (1, 2) if a * b != 6]
        mk.reveal_shape(jnp.ones((*sizes[::-1], sum(n for n in x.shape), max(x.shape))))
        mk.reveal_shape(x.reshape(*x.shape[:-2], math.prod(x.shape[-2:])))
        mk.reveal_shape(x.reshape(x.shape[:1] + (1,) * (x.ndim - 2) + (-1,)))
        q, k = (part.mean(0) for part in x)
        mk.reveal_shape(jnp.stack(list(map(lambda a: a.T, [q, k])), axis=-1))
    """,
    "dicts and keyword arguments": """
        options = dict(kernel_size=3, padding=1)
        options["stride"] = 2
        options.update(bias=False)
        heads = nn.ModuleDict({f"h{n}": nn.Conv2d(3, n, **options) for n in (2, 5)})
        outputs = {name: head(jnp.ones((1, 3, 8, 8))) for name, head in heads.items()}
        mk.reveal_shape(outputs["h5"])
        mk.reveal_shape(jnp.concatenate([*outputs.values()], 1))
        mk.reveal_shape(heads.h2(jnp.ones((3, 4, 4))))
        mk.reveal_shape(jax.tree.map(lambda a: a[0], outputs).get("h2", None))
    """,
    "while, augmented assignment and a stack of skips": """
        x, skips = jnp.ones((16, 3)), []
        while x.shape[0] > 2:
            skips.append(x)
            x = x[::2]
        total = 0
        while skips:
            x = jnp.concatenate([jnp.repeat(x, 2, 0), skips.pop()], axis=1)
            total += 1
        x *= 2
        mk.reveal_shape(x[:, : total * 3])
    """,
    "closures under vmap, scan and grad": """
        cell = nn.GRUCell(3, 5)

        def run(xs):
            def step(h, x):
                h = cell(x, h)
                return h, h.sum()

            return jax.lax.scan(step, jnp.zeros(5), xs)

        last, sums = jax.vmap(run)(jnp.ones((2, 7, 3)))
        mk.reveal_shape(last)
        mk.reveal_shape(sums)
        mk.reveal_shape(jax.grad(lambda xs: run(xs)[0].sum())(jnp.ones((7, 3))))
    """,
    "decorators, partial and nonlocal": """
        def doubled(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return jnp.tile(function(*args, **kwargs), 2)

            return wrapper

        @doubled
        @functools.partial(jax.jit, static_argnames="n")
        def ones(n):
            return jnp.ones(n)

        def counter():
            count = 0

            def step():
                nonlocal count
                count += 2
                return count

            return step

        step = counter()
        mk.reveal_shape(ones(n=step() + step()))
    """,
    "named tuples, enums and match": """
        import enum

        class Pool(enum.Enum):
            MEAN = 1
            FIRST = 2

        class State(NamedTuple):
            h: Array
            depth: int = 3

        def pooled(x, how):
            match how:
                case Pool.MEAN:
                    return x.mean(0)
                case Pool.FIRST | "first":
                    return x[:1]
                case (rows, _):
                    return x[:rows]
            return x

        state = State(jnp.ones((4, 2)))._replace(depth=2)
        h, depth = state
        mk.reveal_shape(pooled(state.h, Pool.MEAN))
        mk.reveal_shape(pooled(h, Pool.FIRST))
        mk.reveal_shape(pooled(h, (depth, 0)))
    """,
    "attributes set and read by name": """
        class Net(mk.Module):
            def __init__(self, depth):
                self.depth = depth
                for i in range(depth):
                    setattr(self, f"fc{i}", nn.Linear(i + 1, i + 2))

            def forward(self, x):
                for i in range(self.depth):
                    x = getattr(self, "fc" + str(i))(x)
                return self.head(x) if hasattr(self, "head") else x

        net = Net(3)
        mk.reveal_shape(net(jnp.ones(1)))
        twin = net.clone()
        twin.head = nn.Linear(4, 9)
        mk.reveal_shape(twin(jnp.ones(1)))
        mk.reveal_shape(net(jnp.ones(1)))
    """,
    "layers replaced while walking the tree": """
        net = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 4))
        for name, child in net.named_children():
            if isinstance(child, nn.Linear) and child.out_features == 4:
                setattr(net, name, nn.Linear(child.in_features, 6))
        mk.reveal_shape(net(jnp.ones(2)))
    """,
    "recursion": """
        class Level(mk.Module):
            def __init__(self, width, depth):
                self.fc = nn.Linear(width, 2 * width)
                self.inner = Level(2 * width, depth - 1) if depth else None

            def forward(self, x):
                x = self.fc(x)
                return x if self.inner is None else self.inner(x)

        mk.reveal_shape(Level(1, 4)(jnp.ones(1)))
    """,
    "holders": """
        class Coder(mk.Module):
            def __init__(self, n):
                self.down, self.up = nn.Linear(n, 2), nn.Linear(2, n)

            def encode(self, x):
                return self.down(x)

            def forward(self, x):
                return self.up(self.encode(x))

        class Net(mk.ModuleHolder[Coder]): ...

        net, x = Net(5).eval(), jnp.ones((3, 5))
        mk.reveal_shape(net(x))
        mk.reveal_shape(Net(net).compiled(Coder.encode)(x))
        mk.reveal_shape(net.get().down.weight.value)
        other = net.clone()
        other.up = nn.Linear(2, 7)
        mk.reveal_shape(nn.Sequential(net, mk.AnyModule(other))(x))
    """,
    "modes, casts and the functional form": """
        class Net(mk.Module):
            def __init__(self):
                self.scale = mk.Parameter(jnp.ones(4))

            def forward(self, x):
                y = x * self.scale.value
                return y if self.training else y[0]

        net, x = Net(), jnp.ones((3, 4), jnp.bfloat16)
        apply, params, buffers = mk.functional(net)
        mk.reveal_shape(apply(params, buffers, jax.random.key(0), x)[0])
        mk.reveal_shape(net.eval().to(dtype=jnp.bfloat16)(x))
        mk.reveal_shape(mk.vmap(net)(x[None]))
    """,
    "a recurrence written as a loop": """
        cell, state, outputs = nn.LSTMCell(3, 4), None, []
        for x in jnp.ones((40, 2, 3)):
            state = cell(x, state)
            outputs.append(state[0])
        mk.reveal_shape(jnp.stack(outputs, axis=1))
    """,
    "private attributes of a class and of its base": """
        class Base(mk.Module):
            __width = 3

            def __init__(self):
                self.__fc = nn.Linear(4, self.__width)

            def __finish(self, x):
                return x[None]

            def forward(self, x):
                return self.__finish(self.__fc(x))

        class Head(Base):
            __width = 2

            def __init__(self):
                super().__init__()
                self.__fc = nn.Linear(3, self.__width)

            def __finish(self, x):
                return x[0, 0]

            def forward(self, x):
                return self.__finish(self.__fc(super().forward(x)))

        mk.reveal_shape(Head()(jnp.ones((5, 4))))
    """,
    "a list that is repeated in place, and a set that is copied": """
        import copy

        sizes = alias = [2]
        alias *= 2
        kept = {1, 3}
        copy.copy(kept).add(2)
        mk.reveal_shape(jnp.ones((*sizes, len(kept))))
    """,
    "repeat and remat": """
        stack = nn.Repeat(lambda: nn.Remat(nn.Linear(4, 4)), 3)
        mk.reveal_shape(stack(jnp.ones((2, 4))))
    """,
    "sizes computed by NumPy and by division": """
        shape = (2, 3, 4)
        fc = nn.Linear(int(np.prod(shape)), round(10 * 0.75) + math.ceil(7 / 2) + 2**2)
        mk.reveal_shape(fc(jnp.ones(shape).ravel()))
    """,
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_the_revealed_shapes_are_the_real_ones(text, monkeypatch):
    source, real = program(text), []
    monkeypatch.setattr(mk, "reveal_shape", lambda x: real.append(f"{x.shape} {x.dtype}"))
    exec(compile(source, "program", "exec"), {"__name__": __name__})
    assert len(real) == len(re.findall("reveal_shape", text))
    assert [note.message for note in check(source)] == [f"Revealed shape is {r}" for r in real]
