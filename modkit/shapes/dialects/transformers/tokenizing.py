"""The batches that the tokenizers of ``transformers`` give."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.dialects.tokenizers import grow, ids, loaded, vocabulary_size
from modkit.shapes.dialects.torch.tensors import INT64, TORCH
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import OPEN, Descriptor, Instance, Partial, Text
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, ignore, implements

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_CHANGES_SHAPES = {"return_overflowing_tokens", "pad_to_multiple_of", "is_split_into_words", OPEN}


def _length(options: dict[str, Value]) -> Value:
    """The number of tokens in each text, if the options fix it."""
    cut = options.get("truncation") in (True, "longest_first", "only_first")
    fixed = cut and options.get("padding") == "max_length"
    return options.get("max_length") if fixed else UNKNOWN


def _call(m: Machine, self: Instance, text: Value = UNKNOWN, *pair: Value, **named: Value) -> Value:
    kind, length = named.get("return_tensors"), _length(named)
    single, several = isinstance(text, str | Text), isinstance(text, tuple | list)
    if named.keys() & _CHANGES_SHAPES or kind not in (None, "pt", "np"):
        return UNKNOWN
    if kind is None and not (single or several):
        return UNKNOWN
    rows = 1 if single else sequences.length(m, text) if several else dims.unknown_size()
    if not isinstance(length, Dim):
        limit = named.get("max_length") if named.get("truncation") else None
        length = m.facts.new_length("tokens")
        length = dims.minimum(length, limit) if type(limit) is int else length
        if several and named.get("padding") in (True, "longest"):
            length = m.facts.longest([length])
    shape = (rows, length)

    def field() -> Value:
        if kind is not None:
            ragged = kind == "np" and not single and not named.get("padding")
            return (
                UNKNOWN if ragged else Array(shape, INT64, library=TORCH if kind == "pt" else NUMPY)
            )
        if single:
            return ids(m, length)
        return m.heap.new(python.mapped(m, sequences.items_of(m, text), lambda _: ids(m, length)))

    return m.heap.new({"input_ids": field(), "attention_mask": field(), OPEN: field()})


def _pad(m: Machine, self: Instance, encoded_inputs: Value, **named: Value) -> Value:
    """A batch from encoded texts. Its other fields, such as labels, are not followed."""
    if type(encoded_inputs) is not list:
        return UNKNOWN
    batch = _call(m, self, encoded_inputs, **{"padding": True} | named)
    return m.heap.new(batch | {OPEN: UNKNOWN}) if type(batch) is dict else UNKNOWN


@implements("transformers", "DataCollatorWithPadding")
def _collator(m: Machine, tokenizer: Value, **options: Value) -> Value:
    return Partial(attributes.get(m, tokenizer, "pad"), **{"return_tensors": "pt"} | options)


def _encode(m: Machine, self: Instance, *args: Value, **named: Value) -> Value:
    encoded = _call(m, self, Text(), **named)
    return encoded["input_ids"] if type(encoded) is dict else UNKNOWN


CLASSES["transformers.PreTrainedTokenizer"] = NativeClass(
    {
        "__init__": ignore,
        "__call__": _call,
        "__len__": vocabulary_size,
        "encode": _encode,
        "pad": _pad,
        "decode": lambda m, self, *args, **named: Text(),
        **dict.fromkeys(("add_tokens", "add_special_tokens"), grow),
    },
    attributes={
        "from_pretrained": Descriptor("classmethod", Builtin(loaded, starred=True)),
        "vocab_size": Descriptor("property", Builtin(vocabulary_size)),
    },
)
