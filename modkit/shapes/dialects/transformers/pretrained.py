"""What ``from_pretrained`` reads from a model's JSON files: its config, and its processors."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects import huggingface_hub
from modkit.shapes.dialects.python import files
from modkit.shapes.dialects.torch.tensors import TORCH
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import ABSENT, OPEN, is_sequence
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import external, sequences, unknown_values
from modkit.shapes.eval.native import Builtin
from modkit.shapes.state.joins import element_of
from modkit.shapes.state.unknowns import new_config

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_LOADER = re.compile(
    r"transformers\.(\w+?)(Config|FeatureExtractor|(?:Image)?Processor(?:Fast|Pil)?)\.from_pretrained"
)
_PLACE = {"revision", "cache_dir", "subfolder", "token", "local_files_only", "use_fast"}
"""The options that change no value."""
_SAME_SHAPES = {"return_tensors", "sampling_rate", "return_attention_mask", "do_rescale"}
_RESIZED = {"ViT", "DeiT", "Beit", "Siglip", "Blip", "Segformer"}
_CROPPED = {"Bit", "CLIP", "DeiT", "Beit", "MobileNetV1", "MobileNetV2"}
"""Image processors that only resize and crop. Others also pad, tile or round their sizes."""


def lookup(m: Machine, name: str) -> Value:
    """The ``from_pretrained`` of a config or a processor, by its dotted name."""
    match = _LOADER.fullmatch(name)
    if match is None:
        return ABSENT
    return Builtin(partial(_load_config, match[1]) if match[2] == "Config" else _load_processor)


def _read(m: Machine, model: Value, filename: str, options: dict[str, Value]) -> Value:
    """A JSON file of a model, which is a folder or else a repository's name."""
    model, folder = files.text_of(model), options.get("subfolder", "")
    if type(model) is str and "\0" not in model and type(folder) is str and files.find(m, model):
        path: Value = model if model.endswith(".json") else os.path.join(model, folder, filename)
    else:
        path = huggingface_hub.download(m, model, filename, **options)
    return files.read_config("json", m, files.File(path) if type(path) is str else UNKNOWN)


def _load_config(family: str, m: Machine, model: Value, /, **options: Value) -> Value:
    values = _read(m, model, "config.json", options)
    changes = {name: value for name, value in options.items() if name not in _PLACE}
    if type(values) is not dict:
        return _as_config(m, changes) if changes else values
    # Another family's class takes a part of the file, or a file of its own.
    is_own = family == "Auto" or family.lower() == re.sub("[-_]", "", str(values.get("model_type")))
    # A name that the file lacks may be an alias of one that it has.
    has_alias = bool(changes.keys() - values.keys() - {"num_labels"})
    return _as_config(m, values | changes if is_own and not has_alias else changes)


def _as_config(m: Machine, values: dict[str, Value]) -> Value:
    """A config object. What the file leaves out, or as null, its class fills in: a symbol here."""
    config = new_config(m, "config", has_values=True)
    for name, value in values.items():
        if value is not None:
            nested = value if type(value) is dict and name.endswith("_config") else None
            config.store(m, name, value if nested is None else _as_config(m, nested))
    return config


def _load_processor(m: Machine, model: Value, /, **options: Value) -> Value:
    values = _read(m, model, "preprocessor_config.json", options)
    is_plain = options.keys() <= _PLACE | {"language", "task"}
    return _Processor(values if is_plain and type(values) is dict else {})


class _Processor(Custom):
    """A feature extractor, an image processor, or a processor that has one and a tokenizer."""

    def __init__(self, values: dict[str, Value]) -> None:
        self.values = values

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("feature_extractor", "image_processor"):
            return self
        if name == "tokenizer":
            return m.call(external.native_class(m, "transformers.PreTrainedTokenizer"))
        return self.values[name] if name in self.values else unknown_values.read_only(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.values = {}

    def as_function(self, m: Machine) -> Value:
        return Builtin(self._call)

    def _call(self, m: Machine, /, *args: Value, **options: Value) -> Value:
        given = [
            *args,
            *(options.pop(k) for k in ("images", "audio", "raw_speech") if k in options),
        ]
        name, sizes, rank = self._output()
        if len(given) != 1 or not name or options.keys() - _SAME_SHAPES:
            return unknown_values.read_only(m, "features")
        kind, (examples,) = options.get("return_tensors"), given
        if kind not in ("pt", "np"):
            return unknown_values.read_only(m, "features")
        shape = (_count(m, examples, rank), *sizes)
        batch = Array(shape, dtypes.FLOAT32, library=TORCH if kind == "pt" else NUMPY)
        return m.heap.new({name: batch, OPEN: UNKNOWN})

    def _output(self) -> tuple[str, tuple[int, ...], int]:
        """The result's key (empty if unknown), an example's shape there, and its rank as given."""
        values = self.values
        kind = str(values.get("image_processor_type") or values.get("feature_extractor_type"))
        family = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind)
        if family == "Whisper":
            match [values.get(key) for key in ("feature_size", "n_samples", "hop_length")]:
                case [int(bins), int(samples), int(hop)] if hop > 0:
                    return "input_features", (bins, samples // hop), 1
        is_cropped = values.get("do_center_crop") is True
        if family in (_CROPPED if is_cropped else _RESIZED if values.get("do_resize") else ()):
            match values.get("crop_size" if is_cropped else "size"):
                case {"height": int(height), "width": int(width)}:
                    return "pixel_values", (3, height, width), 3
                case int(side):
                    return "pixel_values", (3, side, side), 3
        return "", (), 0


def _count(m: Machine, examples: Value, rank: int) -> Dim:
    """The number of examples: one, or those of a list or of an array with a batch axis."""
    if type(examples) is Array and examples.rank in (rank, rank + 1):
        first = examples.shape[0]
        return first if examples.rank > rank and isinstance(first, Dim) else 1
    # A list of anything else may be one recording's numbers, or may have lists of images.
    is_list = is_sequence(examples) and examples and type(element_of(examples[0])) is Array
    count = sequences.length(m, examples) if is_list else None
    return count if isinstance(count, Dim) else dims.unknown_size()
