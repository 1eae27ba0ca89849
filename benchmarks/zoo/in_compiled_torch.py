"""Trains the models as ``in_torch`` does, with each model and its loss under ``torch.compile``."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.zoo import in_torch, networks
from benchmarks.zoo.cases import Case
from benchmarks.zoo.in_torch import build, load, start

__all__ = ["build", "load", "start", "training"]


def training(model: Any, case: Case) -> Callable[[], Any]:
    loss = torch.compile(networks.loss(in_torch.LIBRARY, case), dynamic=False)
    return in_torch.training(model, case, loss)
