"""A summary's counts against PyTorch's."""

import jax.numpy as jnp
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import GPT2Config, GPT2LMHeadModel

import modkit as mk
from examples import gpt2
from modkit import nn


def pytorchs_flops(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_gpt2_has_pytorchs_parameters_in_every_layer_and_its_tied_table_once():
    sizes = {"vocab_size": 500, "n_positions": 32, "n_embd": 48, "n_head": 4, "n_layer": 3}
    oracle = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    summary = mk.summary(gpt2.GPT2(gpt2.Config(**sizes)), mk.TensorType(jnp.int32, (2, 16)))
    assert summary.parameters == count(oracle)
    for row in summary.rows:
        if row.kind != "Dropout":
            assert row.parameters == count(oracle.transformer.get_submodule(row.path)), row.path
    for_a_token = 3 * (12 * 48**2 + 2 * 16 * 48) + 48 * 500
    assert summary.flops == 2 * (2 * 16) * for_a_token


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, groups=2),
        lambda nn: nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1, groups=2),
        lambda nn: nn.Sequential(
            nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 3)
        ),
    ],
)
def test_flops_and_parameters_are_pytorchs(make):
    summary, oracle = mk.summary(make(nn), mk.TensorType(jnp.float32, (2, 4, 9, 9))), make(torch.nn)
    assert summary.flops == pytorchs_flops(oracle, torch.ones(2, 4, 9, 9))
    assert summary.parameters == count(oracle)
