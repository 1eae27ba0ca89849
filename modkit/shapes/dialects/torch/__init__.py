"""PyTorch. Its tensor functions map to the shared rules, and modkit's layers answer for its own."""

import re

from modkit.shapes.dialects.jax import CONSTANTS
from modkit.shapes.dialects.torch import arithmetic, creation, data, distributions, layers, layout
from modkit.shapes.dialects.torch.tensors import DTYPES, TORCH
from modkit.shapes.domain.dialect import Dialect

__all__ = ["DIALECT", "arithmetic", "creation", "data", "distributions", "layout"]

_INNER_MODULE = re.compile(
    r"^(torch\.nn)\.(?:modules(?:\.[a-z_]+)?|parameter)(?=\.[A-Z])"
    r"|^(torch\.utils\.data)\.(?:dataset|dataloader|_utils\.collate)(?=\.)"
    r"|^(torch\.(?:distributions|autograd))\.[a-z_]+(?=\.[A-Z])"
)

DIALECT = Dialect(
    arrays=TORCH,
    array_types={"torch.Tensor": TORCH},
    constants={f"torch.{name}": value for name, value in (CONSTANTS | DTYPES).items()},
    canonical=lambda name: _INNER_MODULE.sub(r"\1\2\3", name),
    lookup=layers.lookup,
    device_errors=frozenset({"torch.OutOfMemoryError", "torch.cuda.OutOfMemoryError"}),
    read_only=("torch.",),
    tools=("torch.optim.", "torch.amp.", "torch.cuda.amp.", "torch.utils.tensorboard."),
    objects=("torch.nn.",),
)
