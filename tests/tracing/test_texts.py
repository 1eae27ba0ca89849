from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse

import modkit as mk
from modkit import nn
from modkit.tracing import text

X = jax.ShapeDtypeStruct((2, 3), np.float32)


class Pair(NamedTuple):
    left: object
    right: object


@dataclass
class Node:
    parent: object = None


class Plain:
    pass


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: jnp.ones((2, 3), jnp.bfloat16), "bfloat16[2, 3]"),
        (lambda: np.arange(4), "int64[4]"),
        (lambda: mk.Parameter(np.ones(3)), "float32[3]"),
        (lambda: sparse.empty((2, 2)), "SparseCooTensor float32[2, 2]"),
        (lambda: sparse.empty((2, 2), sparse_format="bcsr"), "SparseCsrTensor float32[2, 2]"),
        (lambda: np.array(["a", "b"]), "StringTensor string[2]"),
        (
            lambda: mk.SelectedRows(jnp.arange(2), jnp.ones((2, 3)), 9),
            "SelectedRows float32[9, 3] (2 rows)",
        ),
        (lambda: mk.types.TensorArray.zeros(4, (2,)), "TensorArray float32[4, 2]"),
        (lambda: mk.TensorType(jnp.int32, ("batch", 2)), "int32[batch, 2]"),
        (lambda: [X, X], "[float32[2, 3], float32[2, 3]]"),
        (lambda: [X] * 100 + [None], "[100 × float32[2, 3], None]"),
        (lambda: list(range(99)), "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...]"),
        (lambda: (X,), "(float32[2, 3],)"),
        (lambda: {"x": X, "n": 2}, "{'x': float32[2, 3], 'n': 2}"),
        (lambda: Pair(X, True), "Pair(left=float32[2, 3], right=True)"),
        (lambda: Node(Node(X)), "Node(parent=Node(parent=float32[2, 3]))"),
        (Plain, "Plain"),
        (lambda: "a" * 100, "'" + "a" * 56 + "..."),
        (lambda: mk.ModuleHolder(nn.Sequential()), "ModuleHolder(Sequential)"),
    ],
)
def test_a_value_shows_its_type_and_no_numbers(make, shown):
    assert text(make()) == shown


def test_a_value_that_holds_itself_ends():
    node = Node()
    node.parent = [node]
    assert text(node) == "Node(parent=[...])"


def test_an_lstm_shows_its_options():
    lstm = nn.LSTM(3, 4, batch_first=True, peephole=True, cifg=True, cell_clip=2.5, proj_size=2)
    for option in "peephole=True", "cifg=True", "cell_clip=2.5", "proj_size=2", "layer_norm=False":
        assert option in text(lstm)


def test_a_users_type_is_registered_once_and_shows_anywhere():
    class Graph:
        edges = 7

    @text.register
    def _(graph: Graph):
        return f"graph of {graph.edges} edges"

    with mk.trace() as log:
        nn.Identity()({"graphs": [Graph()]})
    assert log.calls[0].arguments == log.calls[0].result == "{'graphs': [graph of 7 edges]}"
