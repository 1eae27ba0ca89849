"""An adapter moves to and from PEFT's files by the ``rename`` that the manual gives."""

import re
from pathlib import Path

import numpy as np
import optax
import peft
import pytest
import torch

import modkit as mk
from modkit import nn

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
CONFIG = {"r": 2, "lora_alpha": 6, "target_modules": ["q", "v"]}


@pytest.fixture(scope="module")
def manual():
    page = (Path(__file__).parents[2] / "docs/adapters.md").read_text()
    functions = re.findall(r"^def (?:to|from)_peft.*\n(?:    .*\n)+", page, re.MULTILINE)
    exec("".join(functions), names := {})
    return names


def network(base, nn):
    class Network(base):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v = nn.Linear(4, 3), nn.Linear(4, 3), nn.Linear(3, 2)

        def forward(self, x):
            return self.v(self.q(x) * self.k(x))

    return Network()


@pytest.fixture
def pair():
    torch.manual_seed(0)
    theirs, ours = network(torch.nn.Module, torch.nn), network(mk.Module, nn)
    ours.load_state_dict(theirs.state_dict())
    return theirs, nn.utils.lora(ours, "q", "v", rank=2, alpha=6)


def test_pefts_adapter_loads_here(pair, manual, tmp_path):
    theirs, ours = pair
    theirs = peft.get_peft_model(theirs, peft.LoraConfig(**CONFIG, init_lora_weights=False))
    theirs.save_pretrained(tmp_path)
    with pytest.raises(mk.CheckpointError, match=r"unexpected: base_model\.model\.q"):
        mk.load(ours, tmp_path, only="trainable")
    mk.load(ours, tmp_path, only="trainable", rename=manual["from_peft"])
    np.testing.assert_allclose(ours(X), theirs(torch.tensor(X)).detach(), atol=1e-5)


def test_our_adapter_loads_in_peft(pair, manual, tmp_path):
    theirs, ours = pair
    before = ours(X)
    mk.Trainer(ours, optax.sgd(0.1), lambda model, x: model(x).sum()).step(X)
    assert abs(ours(X) - before).max() > 0.01
    path = tmp_path / "adapter_model.safetensors"
    mk.save(ours, path, only="trainable", rename=manual["to_peft"])
    peft.LoraConfig(**CONFIG).save_pretrained(tmp_path)
    theirs = peft.PeftModel.from_pretrained(theirs, tmp_path)
    np.testing.assert_allclose(theirs(torch.tensor(X)).detach(), ours(X), atol=1e-5)
