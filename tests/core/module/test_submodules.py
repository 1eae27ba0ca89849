from collections import namedtuple

import numpy as np
import pytest

import modkit as mk
from modkit import nn

Pair = namedtuple("Pair", "left right")


class Nest(mk.Module):
    def __init__(self):
        self.chain = nn.Remat(nn.Sequential(nn.BatchNorm1d(1)))
        self.listed = [nn.ReLU(), {3: nn.ReLU()}]
        self.pair = Pair(nn.ReLU(), (nn.ReLU(),))
        self.held = mk.ModuleHolder(nn.Sequential(nn.ReLU()))


@pytest.mark.parametrize("name", ["chain.0", "listed.0", "listed.1.3", "pair.right.0", "held.0"])
def test_a_layer_is_found_and_replaced_by_its_name(name):
    model, new = Nest(), nn.Tanh()
    before = dict(model.named_modules())
    assert model.get_submodule(name) is before[name]
    model.set_submodule(name, new, strict=True)
    assert dict(model.named_modules()) == before | {name: new}


def test_arrays_are_found_by_their_names():
    model = Nest()
    assert model.get_parameter("chain.0.bias") is model.chain.layer[0].bias
    assert model.get_buffer("chain.0.running_var") is model.chain.layer[0].running_var
    assert model.get_submodule("") is model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.get_submodule("chian.0"), "Did you mean 'chain.0'"),
        (lambda m: m.get_buffer("chain.0.bias"), "is a Parameter, not a Buffer"),
        (lambda m: m.set_submodule("chain.0.bias", nn.ReLU()), "is a Parameter, not a Module"),
        (lambda m: m.set_submodule("new", nn.ReLU(), strict=True), "no Module named 'new'"),
        (lambda m: m.set_submodule("listed.2", nn.ReLU()), "has no item '2'"),
    ],
)
def test_a_wrong_name_is_an_attribute_error_as_in_pytorch(call, message):
    with pytest.raises(AttributeError, match=message):
        call(Nest())


def test_parameter_containers_take_only_arrays():
    listed = nn.ParameterList([np.ones(2)])
    listed[0] = np.zeros(3)
    assert [p.shape for p in listed.parameters()] == [(3,)]
    with pytest.raises(mk.ArgumentTypeError, match="takes parameters or arrays, got ReLU"):
        nn.ParameterDict({"a": nn.ReLU()})
