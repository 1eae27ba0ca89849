"""Code that runs later than where it is written, or only once, and objects with two names."""

import pytest

from tests.shapes.checking import expect

PROGRAMS = {
    "a cached property keeps its first value": """
        class Grid:
            n = 2
            @functools.cached_property
            def points(self):
                return jnp.ones(self.n)
        grid = Grid()
        grid.points
        grid.n = 3
        mk.reveal_shape(grid.points)  # reveal: (2,)
        del grid.points
        mk.reveal_shape(grid.points)  # reveal: (3,)
    """,
    "a cached function may give an earlier result": """
        n = 2
        @functools.cache
        def points():
            return jnp.ones(n)
        points()
        n = 3
        points() + jnp.ones(2)
    """,
    "an alias is no new member of an enum": """
        import enum
        class Kind(enum.Enum):
            A, B, FIRST = 1, 2, 1
        class Level(enum.IntEnum):
            A, B, FIRST = 1, 2, 1
        sizes = len(Kind), len(Level), 3 if Kind.FIRST is Kind.A else 4
        mk.reveal_shape(jnp.ones(sizes))  # reveal: (2, 2, 3)
    """,
    "vars and its object change together": """
        class Options:
            n = 2
        options = Options()
        options.n = 3
        view = vars(options)
        view.pop("n")
        options.m = 4
        mk.reveal_shape(jnp.ones((options.n, view["m"])))  # reveal: (2, 4)
    """,
    "a loop writes an item that it has yet to reach": """
        xs = [jnp.ones(2), jnp.ones(3)]
        for x in xs:
            xs[1] = x + jnp.ones(2)
        ys = [jnp.ones(2), jnp.ones(3)]
        for i, y in enumerate(ys):
            ys[1] = y + jnp.ones(2)
    """,
    "a loop writes the item that it has reached": """
        xs = [jnp.ones(2), jnp.ones(3)]
        for i, x in enumerate(xs):
            xs[i] = x[None]
        mk.reveal_shape(xs[1])  # reveal: (1, 3)
    """,
    "a generator reads what is changed after it is made": """
        n = 2
        def rows():
            yield jnp.ones(n)
        made, inline = rows(), (jnp.ones(n) for _ in range(2))
        n = 3
        next(made) + list(inline)[0] + jnp.ones(3)
    """,
    "a loop changes what its generator reads": """
        class Source:
            def rows(self):
                for _ in range(2):
                    yield jnp.ones(self.n)
        source = Source()
        source.n = 2
        for row in source.rows():
            row + jnp.ones(source.n)
            source.n = 3
    """,
    "a loop changes what its generator does not read": """
        class Source:
            def rows(self):
                yield jnp.ones(self.n)
                yield jnp.ones(self.n + 1)
        source = Source()
        source.n, source.steps = 2, 0
        for row in source.rows():
            source.steps += 1
        mk.reveal_shape(row)  # reveal: (3,)
    """,
    "async functions": """
        import asyncio
        async def load(n):
            return jnp.ones(n)
        async def serve(lock, requests):
            async with lock:
                async for request in requests:
                    await load(2) + jnp.ones(3)  # shape
        mk.reveal_shape(asyncio.run(load(4)))  # reveal: (4,)
        load(2).close()
    """,
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_values_are_those_of_the_moment_when_python_reads_them(text):
    expect(text)
