"""Correct programs that tempt the checker. ``mystery`` is code that it cannot read."""

import pytest

from tests.shapes.checking import expect

PROGRAMS = {
    "a branch on something unknown is not known to be taken": """
        def apply(layers, x):
            for layer in layers:
                if mystery(x):
                    x = layer(x)
            return x

        def pick(x, wide, narrow):
            if mystery():
                return narrow(x)
            return wide(x)

        layers = [nn.Linear(9, 9), nn.Linear(2, 2)]
        apply(layers, jnp.ones(2))
        pick(jnp.ones(2), *layers)
        for layer in layers:
            if mystery():
                continue
            layer(jnp.ones(2))
    """,
    "objects that unknown code may change": """
        net, sizes, config = nn.Sequential(nn.Linear(2, 3)), [2], {"n": 2}
        mystery(net, (sizes, [config]))
        net(jnp.ones(7))
        jnp.ones(sizes[0]) + jnp.ones(config["n"]) + jnp.ones(5)

        other = nn.Sequential(nn.Linear(2, 3))
        setattr(other, mystery(), nn.Linear(7, 7))
        other(jnp.ones(7))
    """,
    "callbacks that run at unknown times": """
        features, width = [], 2

        def widen():
            global width
            width = 5

        layer = nn.Linear(2, 2)
        layer.register_forward_hook(lambda module, args, out: features.append(out))
        mystery(widen)
        layer(jnp.ones(2))
        jnp.concatenate(features)
        jnp.ones(width) + jnp.ones(5)
    """,
    "attributes that other methods set": """
        class Net(mk.Module):
            def __init__(self) -> None:
                self.fc, self.head, self.extra = nn.Linear(2, 3), nn.Linear(4, 1), []
                self.memory = None

            def prepare(self) -> None:
                self.head = nn.Linear(3, 1)
                self.extra.append(nn.Linear(1, 1))
                self.memory = (1, 2)

            def forward(self, x: Array) -> Array:
                return self.extra[0](self.head(self.fc(x))) + self.memory[0]
    """,
    "globals that change": """
        WIDTH, SETTINGS = 3, {"width": 3}

        def configure():
            SETTINGS["width"] = 4

        def early():
            return jnp.ones(WIDTH) + jnp.ones(3)

        def late():
            return jnp.ones(SETTINGS["width"]) + jnp.ones(4)

        if mystery():
            mystery(early)
        WIDTH = 4
    """,
    "placeholders that subclasses override": """
        class Base(mk.Module):
            width = 0

            def __init__(self) -> None:
                self.fc, self.head = nn.Linear(2, 3), nn.Linear(self.width, 1)

            def middle(self, x):
                return x

            def forward(self, x: Array) -> Array:
                return self.head(self.middle(self.fc(x)))

        class Real(Base):
            width = 6

            def middle(self, x):
                return jnp.tile(x, 2)
    """,
    "failures that are caught": """
        import contextlib, pytest

        def attempt(layer, x):
            try:
                return layer(x)
            except (KeyError, ValueError):
                return x

        attempt(nn.Linear(2, 2), jnp.ones(3))
        with pytest.raises(mk.ShapeError):
            nn.Linear(2, 2)(jnp.ones(3))
        with contextlib.suppress(TypeError):
            jnp.ones(2) @ jnp.ones(3)
        try:
            x = jnp.ones(2)
            mystery()
        except KeyError:
            x = jnp.ones(3)
        x + jnp.ones(3)
    """,
    "a table that may have one column": """
        rows = [line.split(",") for line in open("table.csv").read().splitlines()]
        nn.Linear(1, 2)(np.array([[float(cell) for cell in row[:-1]] for row in rows]))
    """,
    "a guard in a loop": """
        def check(x, sizes, groups: int):
            for size in sizes:
                if size % groups != 0 or len(str(size)) > groups:
                    raise mk.ShapeError(f"cannot split {size}")

        class Grouped(mk.Module):
            def __init__(self, width: int, groups: int):
                check(jnp.ones(width), (width, 2 * width), groups)
    """,
    "guards, and functions that exist to raise": """
        def refuse(x):
            raise mk.ShapeError(f"bad shape {x.shape}")

        def careful(x: Annotated[Array, "n d"], axis: int, offset: int = 0):
            if x.shape[0] != 3:
                refuse(x)
            if axis >= 1:
                raise ValueError("only the first axis")
            assert axis < 1
            if x.shape[1] == 1:
                return x
            elif x.shape[1] == 2:
                return x[offset:] + x
            assert False, "unreachable"
    """,
    "choices in the constructor that forward repeats": """
        class Net(mk.Module):
            def __init__(self, a: int, b: int, both: bool, kind: str) -> None:
                self.both, self.kind, self.same = both, kind, a == b
                self.rnn = nn.GRU(a, b, bidirectional=both, batch_first=True)
                self.fc = nn.Linear(2 * b if both else b, a)
                self.skip = nn.Identity() if self.same else nn.Linear(a, b)
                if kind == "concat":
                    self.out = nn.Linear(2 * b, 1)
                else:
                    self.out = nn.Linear(b, 1)

            def forward(self, x: Annotated[Array, "n t a"]) -> Array:
                y = self.skip(self.fc(self.rnn(x)[0]))
                if self.same:
                    y = y + x
                if self.kind == "concat":
                    return self.out(jnp.concatenate([y, y], -1))
                return self.out(y)
    """,
    "sizes that change from one round of an unknown loop to the next": """
        class Growing(mk.Module):
            def __init__(self, width: int, depth: int, sizes: list[int]) -> None:
                self.dense = [nn.Linear(width * (i + 1), width) for i in range(depth)]
                self.chain = [nn.Linear(n, 2 * n) for n in sizes]
                self.first, self.later = nn.Linear(3, 5), nn.Linear(5, 5)
                self.depth = depth

            def forward(self, x: Annotated[Array, "n width"]) -> Array:
                for layer in self.dense:
                    x = jnp.concatenate([x, layer(x)], -1)
                return self.chain[1](self.chain[0](x))

            def unrolled(self, x: Annotated[Array, "n 3"]) -> Array:
                for i in range(self.depth):
                    x = self.first(x) if i == 0 else self.later(x)
                    if i > 0:
                        x = self.later(x)
                return self.later(x)
    """,
    "a parameter that may be 1 or 0": """
        class Gate(mk.Module):
            def __init__(self, width: int, extra: int = 0) -> None:
                self.fc = nn.Linear(width + extra, 8)
                self.gate = nn.Linear(8, width)

            def forward(self, x: Annotated[Array, "n width"]) -> Array:
                return self.fc(x) * self.gate(self.fc(x))
    """,
    "equalities that a config states": """
        @dataclass
        class Config:
            width: int
            hidden: int

            def __post_init__(self):
                if self.width != self.hidden:
                    raise ValueError("they must be equal")

        class Net(mk.Module):
            def __init__(self, config: Config) -> None:
                self.fc = nn.Linear(config.width, config.hidden)

            def forward(self, x: Array) -> Array:
                return x + self.fc(x)
    """,
    "classes and decorators that are not understood": """
        class Foreign(mystery.Base):
            def __init__(self):
                self.fc = nn.Linear(2, 2)

        @mystery
        def batched(x):
            return jnp.ones(3) @ x

        Foreign().fc(jnp.ones(3))
        batched(jnp.ones((5, 3)))
    """,
    "a generator that is left before it fails": """
        def outputs(layers, x):
            for layer in layers:
                yield layer(x)

        layers = [nn.Linear(2, 2), nn.Linear(3, 3)]
        next(outputs(layers, jnp.ones(2)))
        next(layer(jnp.ones(2)) for layer in layers)
        any(layer(jnp.ones(2)).any() for layer in layers)
    """,
    "a list that grows while it is iterated": """
        sizes = [2]
        for size in sizes:
            if size < 8:
                sizes.append(2 * size)
        jnp.ones(sizes[-1]) + jnp.ones(8)
    """,
    "a write through one of two like objects": """
        a, b = [2], [2]
        chosen = a if mystery() else b
        chosen[0] = 3
        jnp.ones(b[0]) + jnp.ones(3)

        first, second = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
        (first if mystery() else second).append(nn.Linear(2, 3))
        first(jnp.ones(2)) + jnp.ones(2)
        second(jnp.ones(2)) + jnp.ones(3)
    """,
    "state that survives from one step of a long loop to the next": """
        class Cache(mk.Module):
            def __init__(self):
                self.seen = None

            def forward(self, x):
                self.seen = x if self.seen is None else jnp.concatenate([self.seen, x])
                return self.seen

        cache, count, losses = Cache(), 0, []
        for step in range(5000):
            losses.append(float(cache(jnp.ones(1)).sum()))
            count += 1
        cache.seen + jnp.ones(5000) + jnp.ones(count) + jnp.array(losses)
    """,
    "exceptions that choose a value": """
        def width(settings, layer):
            try:
                return settings["width"]
            except KeyError:
                try:
                    return layer.missing
                except AttributeError:
                    return 5
                finally:
                    settings["width"] = 6

        settings = {}
        jnp.ones(width(settings, nn.ReLU())) + jnp.ones(5)
        jnp.ones(settings["width"]) + jnp.ones(6)
    """,
    "a cached function gives one object": """
        @functools.cache
        def registry():
            return {"width": 2}

        class Net(mk.Module):
            @functools.cached_property
            def sizes(self):
                return [2]

        registry()["width"] = 3
        net = Net()
        net.sizes[0] = 3
        jnp.ones(registry()["width"]) + jnp.ones(net.sizes[0]) + jnp.ones(3)
    """,
    "an iterator that is partly used": """
        sizes = iter([2, 3, 4])
        for size in sizes:
            break
        jnp.ones(next(sizes)) + jnp.ones(3)
    """,
    "a mode that is restored": """
        class Net(mk.Module):
            def forward(self, x):
                return x if self.training else (x, x)

        net = Net()
        with mk.evaluating(net):
            a, b = net(jnp.ones(3))
        net(jnp.ones(3)).sum()
    """,
    "what may be a number, or may be indexed after all": """
        class Base(mk.Module):
            def __init__(self, size):
                self.total, self.wide = 0, size * 2
                self.first = size[0]

            def add(self, x):
                self.total = self.total + x

            def forward(self, x):
                return self[0](x) + self.total[0]

        def pair(size):
            try:
                a, b = size
            except TypeError:
                a = b = size
            return size[0] if hasattr(size, "__len__") else size() if callable(size) else a

        def spread(size):
            from collections.abc import Iterable, Sequence
            if isinstance(size, Iterable) or np.iterable(size):
                return tuple(size)
            return size[0] if isinstance(size, Sequence) or not np.isscalar(size) else size

        pair(3), spread(3)
        total = 0
        for batch in mystery():
            total += jnp.ones(3)
        total[0]
        sum(jnp.ones(3) for _ in mystery())[0]
        sum(jnp.ones(3) for i in range(4) if mystery(i))[0]
        [1, 2][jnp.argmax(jnp.ones(2))]
        jnp.einsum(jnp.ones((2, 3)), [0, 1], [1])
    """,
    "the keys of two dicts compare as sets": """
        class Heads(mk.Module):
            def forward(self, batch):
                assert batch.keys() == {"a": 1, "b": 2}.keys()
                assert {"b": 1}.keys() <= {"a": 1, "b": 2}.keys()

        Heads()({"b": jnp.ones(2), "a": jnp.ones(2)})
    """,
    "an OrderedDict and a set that are changed in place": """
        from collections import OrderedDict

        layers = OrderedDict(last=nn.Linear(3, 2), first=nn.Linear(4, 3))
        layers.move_to_end("last")
        nn.Sequential(layers)(jnp.ones((1, 4)))
        seen = alias = {1, 2}
        alias |= {3}
        jnp.ones(len(seen)) + jnp.ones(3)
    """,
    "a positional option that is named only by its dest": """
        import argparse

        argparse.ArgumentParser().add_argument(dest="width", type=int)
    """,
    "a mapping pattern binds its rest": """
        rest = 3
        match {"a": 1, "b": 2}:
            case {"a": 1, **rest}:
                rest["b"]
    """,
    "NumPy arrays of objects and of records": """
        ragged = np.empty(2, dtype=object)
        ragged[0] = np.ones(4)
        ragged[0][3]
        records = np.zeros(3, dtype=[("box", float, 4)])
        records["box"] = np.ones((3, 4))
        records["box"][:, 3]
        np.array([[1, 2], [3]], dtype=object)
        np.array([(1, 2.0)], dtype=[("id", int), ("score", float)])["id"].reshape(1)
    """,
    "NumPy arrays that are changed in place": """
        a, b = np.arange(6), np.arange(6)
        a.resize((2, 3))
        b.shape = (2, 3)
        a[1, 2] + b[1, 2]
        table = np.zeros((3, 4))
        table[table.sum(1) > 0] = np.ones(4)
        table[0] += np.ones(4)
    """,
    "a library's class that a subclass completes": """
        class Transition(nn.Sequential):
            def __init__(self, a: int, b: int) -> None:
                super().__init__()
                self.conv = nn.Conv2d(a, b, 1)
                self.pool = nn.AvgPool2d(2)

        Transition(3, 4)(jnp.ones((1, 3, 4, 4))) + jnp.ones((1, 4, 2, 2))
    """,
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_nothing_is_reported(text):
    assert expect("\n        from elsewhere import mystery" + text) == ()
