"""Python's built-ins and standard library, and small packages that have no dialect of their own."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import (
    builtins,
    command_line,
    config_objects,
    files,
    mappings,
    reflection,
    stdlib,
)
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.objects import ABSENT
from modkit.shapes.domain.values import Value

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

__all__ = ["DIALECT", "builtins", "config_objects", "mappings", "reflection", "stdlib"]

_TOOLS = """
    csv datetime glob gzip h5py huggingface_hub logging matplotlib mlflow orbax pathlib
    pickle PIL pprint re rich safetensors scipy shutil statistics sys tensorboardX time tqdm wandb
    warnings yaml absl.logging aim clearml comet_ml loguru neptune structlog
"""


def _lookup(m: Machine, name: str) -> Value:
    return command_line.arguments(m) if name == "sys.argv" else ABSENT


DIALECT = Dialect(
    constants={
        "typing.TYPE_CHECKING": False,
        "os.environ": files.Environment(),
        "absl.flags.FLAGS": command_line.Flags(),
        **{f"math.{name}": getattr(math, name) for name in ("e", "inf", "nan", "pi", "tau")},
    },
    canonical=lambda name: name.replace("typing_extensions", "typing"),
    lookup=_lookup,
    read_only=(
        "builtins.",
        "click.",
        "json.",
        "math.",
        "omegaconf.OmegaConf.to_",
        "os.",
        "typing.",
    ),
    tools=tuple(f"{package}." for package in _TOOLS.split()),
    objects=("builtins.",),
    generic_types=("builtins.", "collections.", "typing."),
)
