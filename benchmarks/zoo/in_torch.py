"""Runs the models in PyTorch: eager, channels-last, with fused Adam."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.zoo import networks
from benchmarks.zoo.cases import RATE, Case

LIBRARY = networks.Library(
    torch.nn,
    torch.nn.Module,
    lambda array: torch.nn.Parameter(torch.tensor(array)),
    lambda p: p,
    torch.cat,
    torch.chunk,
    torch.broadcast_to,
)


def _device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, device=_device())


def start() -> Callable[[Any], None]:
    """Sets this process up to compute as JAX does. Gives the way to wait for a result."""
    if _device() == "cpu":
        torch.set_flush_denormal(True)
        return lambda _: None
    import_module("torch._dynamo")  # or the first optimizer would, on the clock
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    torch.cuda.synchronize()
    return lambda _: torch.cuda.synchronize()


def build(case: Case) -> Any:
    model = networks.build(LIBRARY, case)
    return model.to(_device(), memory_format=torch.channels_last)


def load(model: Any, weights: dict[str, np.ndarray]) -> Any:
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model


def _data(case: Case, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = map(tensor, case.data(batch))
    return x.to(memory_format=torch.channels_last) if case.takes_images else x, y.long()


def stepping(
    model: Any, loss: Callable[..., Any], batch: tuple[Any, ...], optimizer: Any = None
) -> Callable[[], Any]:
    optimizer = optimizer or torch.optim.Adam(model.parameters(), RATE, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        value = loss(model, *batch)
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def training(model: Any, case: Case, loss: Any = None) -> Callable[[], Any]:
    autocast = torch.autocast(_device(), torch.bfloat16, case.mixed)
    loss = autocast(loss or networks.loss(LIBRARY, case))
    return stepping(model, loss, _data(case, case.batch))


def inference(model: Any, case: Case, batch: int) -> Callable[[], Any]:
    x, _ = _data(case, batch)
    model.eval()
    return torch.inference_mode()(lambda: model(x))


def to_numpy(output: torch.Tensor) -> np.ndarray:
    return output.cpu().numpy()
