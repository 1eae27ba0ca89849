"""The checker always ends, whatever it is given, and still finds what lies beyond."""

import time

import pytest

from tests.shapes.checking import check, expect

MISTAKE = "\njnp.ones(2) + jnp.ones(3)  # shape\n"

BLOCK = """
class Block{n}(mk.Module):
    def __init__(self, width: int) -> None:
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, {n} + 1), nn.Linear({n} + 1, width)

    def forward(self, x: Array) -> Array:
        return x + self.down(jax.nn.relu(self.up(self.norm(x))))

Block{n}(8)(jnp.ones((2, 8)))
"""

PROGRAMS = {
    "ten thousand lines": "".join(BLOCK.format(n=n) for n in range(1000)),
    "a thousand layers": """
net = nn.Sequential(*[nn.Linear(n + 1, n + 2) for n in range(1000)])
mk.reveal_shape(net(jnp.ones((4, 1))))  # reveal: (4, 1001)
""",
    "a thousand layers, appended one by one": """
blocks = nn.ModuleList()
for _ in range(1000):
    blocks.append(nn.Linear(8, 8))
x = jnp.ones((4, 8))
for block in blocks:
    x = block(x)
mk.reveal_shape(x)  # reveal: (4, 8)
""",
    "endless recursion": """
def grow(x):
    return grow(jnp.stack([x, x])) + grow(x)

def even(n):
    return n == 0 or odd(n - 1) or odd(n - 2)

def odd(n):
    return n != 0 and (even(n - 1) or even(n - 2))

class Nest(mk.Module):
    def __init__(self, n: int) -> None:
        self.left, self.right = Nest(n + 1), Nest(n + 2)

grow(jnp.ones(2))
Nest(1)
""",
    "endless loops": """
def spin(x):
    while True:
        x = jnp.concatenate([x, x])[None]

def numbers():
    n = 0
    while True:
        yield n
        n += 1

def nested(x):
    for a in range(10**9):
        for b in itertools.count():
            for c in numbers():
                x = [x, x]

spin(jnp.ones(2))
nested(0)
""",
    "values that explode": """
n, text, items, tree = 2, "ab", [0], ()
for _ in range(200):
    n, text, items, tree = n**n, text + text, items + items, (tree, tree)
jax.tree.map(jnp.sin, tree)
print(f"{tree} {n:>999999999999}", tree == (tree, tree), [0] * 10**12, "a" * 10**12, 1 << 10**12)
""",
    "a very deep expression": "x = jnp.ones(2)\nx = " + " + ".join(["x"] * 400),
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_it_ends_in_seconds(text):
    start = time.process_time()
    expect(text + MISTAKE)
    assert time.process_time() - start < 20


@pytest.mark.parametrize(
    "text", ["def broken(:", "import jax\n\0", "-" * 10_000 + "1"], ids=range(3)
)
def test_a_file_that_is_not_a_program_does_not_pass(text):
    (finding,) = check(text)
    assert finding.message.startswith("shapes cannot be checked: ")


@pytest.mark.parametrize("text", ["", "import jax\nbreak"])
def test_a_file_that_parses_and_does_nothing_has_no_finding(text):
    assert check(text) == ()


def test_sizes_at_the_extremes_are_no_fault():
    expect("""
        jnp.array(range(10**20))
        jnp.ones(2).sum(range(10**20))
        q = jnp.ones((2, 5, 0, 4))
        jax.nn.dot_product_attention(q, q, q)  # shape: at least one key head
        nn.MultiheadAttention(8, 0)
    """)
