"""Runs the models as ``in_torch`` does, under ``torch.compile``."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.zoo import in_torch
from benchmarks.zoo.cases import Case
from benchmarks.zoo.in_torch import build, load, start, to_numpy

__all__ = ["build", "inference", "load", "start", "to_numpy", "training"]


def training(model: Any, case: Case) -> Callable[[], Any]:
    return in_torch.training(torch.compile(model, dynamic=False), case)


def inference(model: Any, case: Case, batch: int) -> Callable[[], Any]:
    return in_torch.inference(torch.compile(model, dynamic=False), case, batch)
