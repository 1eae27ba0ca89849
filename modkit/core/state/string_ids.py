"""Turns string arguments into integer ids, since compiled code cannot take strings."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import jax
import numpy as np

from modkit.errors import ArgumentError, ArgumentTypeError, IndexRangeError
from modkit.types import StringTensor, TypeId, get_type

_MOST_STRANGERS = 4096
_unknown_words: dict[int, str] = {}
"""Recent unknown words, by the negative id that each was given, for the error to name."""


class WordTable:
    """The contents of a vocabulary. It never changes, and equal ones share compiled code."""

    __slots__ = ("_hash", "ids", "unknown", "words")

    def __init__(self, words: Iterable[str], unknown: str | None) -> None:
        given = [*words, *([] if unknown is None else [unknown])]
        if other := [word for word in given if not isinstance(word, str)]:
            raise ArgumentTypeError(f"a vocabulary's words are strings, got {other[0]!r}")
        if unknown is not None and given.count(unknown) > 1:
            given.pop()
        self.words, self.unknown = tuple(map(str, given)), unknown
        self.ids = {word: index for index, word in enumerate(self.words)}
        if len(self.ids) < len(self.words):
            word, count = Counter(self.words).most_common(1)[0]
            raise ArgumentError(f"a vocabulary has each word once, got {word!r} {count} times")
        self._hash = hash((self.words, unknown))

    def encode(self, strings: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The id of each string. An unknown string gets a negative id if there is no default."""
        words = strings.ravel().tolist()
        if strings.dtype.kind == "S":
            words = [word.decode(errors="surrogateescape") for word in words]
        find, absent = self.ids.get, -1 if self.unknown is None else self.ids[self.unknown]
        ids = np.array([find(word, absent) for word in words], np.int32)
        if (missing := ids < 0).any():
            ids[missing] = _stranger_id(words[missing.argmax()])
        return ids.reshape(strings.shape)

    def __eq__(self, other: object) -> bool:
        return other is self or (
            isinstance(other, WordTable)
            and (self._hash, self.unknown, self.words) == (other._hash, other.unknown, other.words)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return WordTable, (self.words, self.unknown)  # a string's hash differs between processes


def _stranger_id(word: str) -> int:
    stranger = -1 - zlib.crc32(ascii(word).encode()) // 2
    if len(_unknown_words) >= _MOST_STRANGERS:
        _unknown_words.clear()
    _unknown_words[stranger] = word
    return stranger


def unknown_word(stranger: int) -> Exception:
    """The error for the negative id that ``encode`` gave."""
    word = _unknown_words.get(int(stranger))
    return IndexRangeError(
        f"has no id for {'a word' if word is None else repr(word)}. To give all such words one, "
        "build it with unknown='<unk>'.",
        op="the vocabulary",
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class EncodedStrings(StringTensor):
    """What compiled code sees of a ``StringTensor``: its ids in each vocabulary of the model.

    Which of them will read it is known only once the code is traced.
    """

    ids: tuple[Any, ...]
    tables: tuple[WordTable, ...] = field(metadata={"static": True})

    dtype = get_type(TypeId.STRING).dtype

    @classmethod
    def of(cls, strings: np.ndarray[Any, Any], tables: Sequence[WordTable]) -> EncodedStrings:
        return cls(tuple(table.encode(strings) for table in tables), tuple(tables))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.ids[0].shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> EncodedStrings:
        return replace(self, ids=tuple(ids.T for ids in self.ids))

    def reshape(self, *shape: Any) -> EncodedStrings:
        return replace(self, ids=tuple(ids.reshape(*shape) for ids in self.ids))

    def __getitem__(self, index: Any) -> EncodedStrings:
        return replace(self, ids=tuple(ids[index] for ids in self.ids))

    def __len__(self) -> int:
        return len(self.ids[0])

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse an operation that needs the strings, of which only ids are left."""
        raise ArgumentTypeError(
            "compiled code cannot read, compare or return the strings of a StringTensor: it can "
            "index and reshape them, and give them to a Vocabulary of the model. Work on the "
            "strings before the call, or on the ids."
        )

    __array__ = __eq__ = __ne__ = __iter__ = __contains__ = __bool__ = tolist = item = refuse
    __hash__ = object.__hash__
