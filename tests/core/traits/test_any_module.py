import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn
from tests.core import zoo


class Batch(TypedDict):
    ids: int


def taking(hint):
    class Layer(mk.Module):
        def forward(self, x: hint):
            return "called"

    return mk.AnyModule(Layer())


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (float, 1, "1"),
        (int | None, None, 1.0),
        (Literal["sum", 1], 1, True),
        (jax.Array, np.ones(2), [1.0]),
        (list[int], [1, 2], [1, "2"]),
        (Sequence[str], ("a",), (1,)),
        (tuple[int, str], (1, "a"), (1, "a", 2)),
        (tuple[int, ...], (1, 2, 3), (1, None)),
        (Mapping[str, list[int]], {"a": [1]}, {"a": [None]}),
        (Batch, {"ids": 1}, {"ids": "1"}),
        (Batch, {"ids": 1}, {}),
        (Callable[[int], int], abs, 3),
        (type[mk.Module], zoo.Scale, int),
        (zoo.Lengthy, "abc", 3),
        (zoo.UserId, 3, "3"),
        (zoo.M, zoo.scale, zoo.net),
        (zoo.Text, b"", 3),
    ],
)
def test_each_kind_of_annotation_is_checked(hint, good, bad):
    layer = taking(hint)
    assert layer(good) == "called"
    with pytest.raises(mk.ArgumentTypeError, match="x must be"):
        layer(bad)


def test_an_iterator_is_not_used_up():
    items = iter([1, 2])
    taking(Iterable[int])(items)
    assert list(items) == [1, 2]


def test_any_overload_may_fit():
    layer = mk.AnyModule(zoo.Multi())
    assert (layer(1), layer(b""), layer("a", y="b")) == ("", zoo.Pair(0, ""), True)
    with pytest.raises(mk.ArgumentTypeError, match=r"x must be int.*x must be bytes.*missing"):
        layer(None)


@pytest.mark.parametrize(
    ("args", "kwargs", "fault"),
    [
        ((), {}, "missing a required argument: 'x'"),
        ((1, 2), {}, "too many positional arguments"),
        ((1,), {"loss": 2}, "unexpected keyword argument 'loss'"),
        ((1,), {"gain": (1, "a")}, r"gain must be float, got tuple\[int, str\]"),
    ],
)
def test_a_wrong_call_names_the_signature_and_the_fault(args, kwargs, fault):
    with pytest.raises(mk.ArgumentTypeError, match=rf"Scale.forward\(x: int, \*, gain.*{fault}"):
        mk.AnyModule(zoo.Scale(1))(*args, **kwargs)


def test_a_generic_module_is_checked_with_its_type_arguments():
    assert mk.AnyModule(zoo.Cell[int](0))(1) == [1]
    for cell in zoo.Cell[int](0), zoo.IntCell(0):
        with pytest.raises(mk.ArgumentTypeError, match="x must be int, got str"):
            mk.AnyModule(cell)("a")


class Parent(mk.Module):
    def __init__(self):
        self.fc = mk.AnyModule(nn.Linear(2, 3))

    def forward(self, x):
        return self.fc(x)


def test_as_a_child_it_is_named_compiled_and_copied_like_its_module():
    parent, x = Parent(), jnp.ones((4, 2))
    assert list(parent.state_dict()) == ["fc.weight", "fc.bias"]
    assert not parent.eval().fc.get().training
    expected = parent.fc.get()(x)
    for model in mk.ModuleHolder(parent), parent.clone(), pickle.loads(pickle.dumps(parent)):
        np.testing.assert_allclose(model(x), expected, rtol=1e-6)
    with pytest.raises(mk.ArgumentTypeError, match=r"fc \(AnyModule\).*got str"):
        mk.ModuleHolder(parent)("x")


def test_get_returns_the_shared_module_of_the_right_class_only():
    net = zoo.Net(1)
    assert mk.AnyModule(mk.AnyModule(net)).get(zoo.Scale) is net.get()
    with pytest.raises(mk.ArgumentTypeError, match="holds a Scale, not a Multi"):
        mk.AnyModule(net).get(zoo.Multi)


def test_only_a_module_with_a_forward_is_taken():
    with pytest.raises(mk.ArgumentTypeError, match="Bare has none"):
        mk.AnyModule(zoo.Bare())
    with pytest.raises(mk.ArgumentTypeError, match="takes a module or a holder"):
        mk.AnyModule(zoo.Scale)
    with pytest.raises(mk.EmptyHolderError):
        mk.AnyModule(zoo.Net.empty())
