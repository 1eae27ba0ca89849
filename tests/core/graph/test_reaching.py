"""Generated ways to reach a value and to change it: the compiled call equals the eager one."""

import collections
import contextvars
import dataclasses
import functools
import threading
import types
from operator import setitem

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modkit as mk
from tests.core.graph.settings_cases import script
from tests.core.models import Scale

ONE = jnp.float32(1)


@dataclasses.dataclass(slots=True)
class Slotted:
    part: object


class Computed:
    def __init__(self, part):
        self._stored = part

    @property
    def part(self):
        return self._stored

    @part.setter
    def part(self, value):
        self._stored = value


def having(node, part):
    node.part = part
    return node


def closing(part):
    return lambda: part


BY_ATTRIBUTE = [
    "{}.part",
    "getattr({}, 'part')",
    "getattr({}, NAME)",
    "part_of({})",
    "operator.attrgetter('part')({})",
    "[each.part for each in [{}]][0]",
]
BY_KEY = ["{}['part']", "{}[NAME]", "{}.get('part')", "dict({})['part']", "[*{}.values()][0]"]
BY_INDEX = ["{}[0]", "{}[-1]", "next(iter({}))"]


def attribute(make):
    return make, lambda node, part: setattr(node, "part", part), BY_ATTRIBUTE


def item(make):
    return lambda part: make({"part": part}), lambda node, part: setitem(node, "part", part), BY_KEY


LINKS = {  # how to wrap a value, how to replace it there, and how to spell reading it
    "namespace": attribute(lambda part: types.SimpleNamespace(part=part)),
    "slots": attribute(Slotted),
    "property": attribute(Computed),
    "module": attribute(lambda part: having(types.ModuleType("project"), part)),
    "function": attribute(lambda part: having(lambda: None, part)),
    "thread-local": attribute(lambda part: having(threading.local(), part)),
    "dict": item(dict),
    "defaultdict": item(lambda items: collections.defaultdict(float, items)),
    "chain map": item(lambda items: collections.ChainMap({}, items)),
    "user dict": item(collections.UserDict),
    "list": (lambda part: [part], lambda node, part: setitem(node, 0, part), BY_INDEX),
    "deque": (lambda part: collections.deque([part], 1), collections.deque.append, BY_INDEX),
    "closure": (
        closing,
        lambda node, part: setattr(node.__closure__[0], "cell_contents", part),
        ["{}()"],
    ),
    "default": (
        lambda part: lambda given=part: given,
        lambda node, part: setattr(node, "__defaults__", (part,)),
        ["{}()"],
    ),
    "partial": (
        lambda part: functools.partial(lambda given: given, given=part),
        lambda node, part: node.keywords.update(given=part),
        ["{}()"],
    ),
    "context variable": (
        lambda part: contextvars.ContextVar("part", default=part),
        contextvars.ContextVar.set,
        ["{}.get()"],
    ),
}

PLACES = [  # where the loss reads the value
    "def loss(m, x): return m(x) * {}",
    "def loss(m, x):\n def inner(): return {}\n return m(x) * inner()",
    "def body(c, _): return c * {}, None\n"
    "def loss(m, x): return jax.lax.scan(body, m(x), length=1)[0]",
    "class Scaler:\n def __call__(self, x): return x * {}\ndef loss(m, x): return Scaler()(m(x))",
    "def make(root): return lambda m, x: m(x) * {}\nloss = make(root)",
]

links = st.sampled_from(sorted(LINKS)).flatmap(
    lambda name: st.tuples(st.just(name), st.sampled_from(LINKS[name][2]))
)


def chain(names, value):
    """The nested objects, outermost first, and then the value."""
    nodes = [value]
    for name in reversed(names):
        nodes.insert(0, LINKS[name][0](nodes[0]))
    return nodes


@pytest.mark.filterwarnings("ignore::modkit.RecompileWarning")
@pytest.mark.parametrize("place", range(len(PLACES)))
@pytest.mark.sweep
@settings(max_examples=20)
@given(st.lists(links, min_size=1, max_size=3), st.data())
def test_a_change_anywhere_on_the_way_to_a_value_is_seen(place, steps, data):
    names, expression = [name for name, _ in steps], "root"
    for _, spelling in steps:
        expression = spelling.format(expression)
    nodes = chain(names, 1.0)
    module = script("import operator\nNAME = 'part'\ndef part_of(node): return node.part")
    vars(module).update(root=nodes[0], jax=jax)
    exec(PLACES[place].format(expression), vars(module))
    run = mk.ModuleHolder(Scale()).compiled(module.loss)
    assert run(ONE) == 1
    for value in (2.0, 3.0):
        at = data.draw(st.integers(0, len(names) - 1))
        nodes[at + 1 :] = chain(names[at + 1 :], value)
        LINKS[names[at]][1](nodes[at], nodes[at + 1])
        assert eval(expression, vars(module)) == value
        assert run(ONE) == value
