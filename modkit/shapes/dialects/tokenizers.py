"""Hugging Face's ``tokenizers``: lists of ids, whose length padding and truncation can fix."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dims
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import ABSENT, Descriptor, Instance, Many, Text
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import attributes, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, ignore
from modkit.shapes.state.facts import Origin

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def ids(m: Machine, length: Value) -> list[Value]:
    """A list of so many token ids, or of any number if that is not known."""
    known = type(length) is int and length <= sequences.LONGEST
    run = Many(dims.unknown_size(), count=length if isinstance(length, Dim) else None)
    items: list[Value] = [run]
    return m.heap.new([run.element] * length if known and type(length) is int else items)


def vocabulary_size(m: Machine, self: Instance, *args: Value, **named: Value) -> Dim:
    """A tokenizer's number of tokens, which is one symbol until more are added."""
    if "_vocabulary" not in self.attrs:
        m.heap.set(self.attrs, "_vocabulary", dims.symbol("vocab_size", Origin("named")))
    size = self.attrs["_vocabulary"]
    return size if isinstance(size, Dim) else dims.unknown_size()


def grow(m: Machine, self: Instance, *args: Value, **named: Value) -> Value:
    """A method that changes the vocabulary."""
    m.heap.set(self.attrs, "_vocabulary", dims.symbol("vocab_size", Origin("named")))
    return UNKNOWN


class _Encoding(Custom):
    def __init__(self, length: Value) -> None:
        self.length = length

    def attribute(self, m: Machine, name: str) -> Value:
        is_ids = name in ("ids", "attention_mask", "type_ids", "special_tokens_mask")
        return ids(m, self.length) if is_ids else UNKNOWN


def _set(name: str, keyword: str, m: Machine, self: Instance, *args: Value, **named: Value) -> None:
    first = args[0] if args and name == "_truncation" else None
    length = named.get(keyword, first) if keyword and "pad_to_multiple_of" not in named else UNKNOWN
    m.heap.set(self.attrs, name, length)


def _encode(m: Machine, self: Instance, *args: Value, **named: Value) -> _Encoding:
    padded, cut = (attributes.get(m, self, name) for name in ("_padding", "_truncation"))
    fixed = type(padded) is int and type(cut) is int and cut <= padded
    length: Dim = m.facts.new_length("tokens")
    if self.attrs.get("_padding") is None and type(cut) is int:
        length = dims.minimum(length, cut)
    return _Encoding(padded if fixed else length)


def _encode_batch(m: Machine, self: Instance, input: Value, *args: Value, **named: Value) -> Value:
    encoding = _encode(m, self)
    if self.attrs.get("_padding", ABSENT) is None and type(encoding.length) is Sym:
        encoding = _Encoding(m.facts.longest([encoding.length]))
    return m.heap.new(python.mapped(m, sequences.items_of(m, input), lambda text: encoding))


def loaded(m: Machine, cls: Value, *args: Value, **named: Value) -> Value:
    """A class method that reads a tokenizer from somewhere."""
    return m.call(cls)


_TOKENIZER = NativeClass(
    {
        "__init__": ignore,
        "encode": _encode,
        "encode_batch": _encode_batch,
        "enable_padding": partial(_set, "_padding", "length"),
        "enable_truncation": partial(_set, "_truncation", "max_length"),
        "no_padding": partial(_set, "_padding", ""),
        "no_truncation": partial(_set, "_truncation", ""),
        "get_vocab_size": vocabulary_size,
        "token_to_id": lambda m, self, token: dims.unknown_size(),
        "decode": lambda m, self, *args, **named: Text(),
        **dict.fromkeys(("train", "train_from_iterator", "add_tokens", "add_special_tokens"), grow),
    },
    attributes=dict.fromkeys(
        ("from_file", "from_str", "from_pretrained"), Descriptor("classmethod", Builtin(loaded))
    ),
)
for _name in ("", "ByteLevelBPE", "BertWordPiece", "CharBPE", "SentencePieceBPE"):
    CLASSES[f"tokenizers.{_name}Tokenizer"] = _TOKENIZER

DIALECT = Dialect(read_only=("tokenizers.",))
