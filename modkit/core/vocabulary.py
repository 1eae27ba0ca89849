"""``Vocabulary``: the layer that turns strings into ids."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from modkit.core.module.base import Module
from modkit.core.state.host_reports import require
from modkit.core.state.string_ids import EncodedStrings, WordTable, unknown_word
from modkit.errors import ArgumentTypeError, IndexRangeError, ShapeError, StateError
from modkit.types import StringTensor, type_of

Strings = np.ndarray[Any, Any] | Sequence[Any]


class Vocabulary(Module):
    """Gives each word its position as its id, from strings of any shape to int32 of that shape.

    A holder or a Trainer looks up a NumPy array of strings on the host, before its compiled call,
    so new words compile nothing. ``mk.save`` keeps the words in the file's metadata.

    A word that is not listed gets the id of ``unknown``, which is added at the end if it is not
    listed itself. With no ``unknown``, such a word raises ``IndexRangeError``.
    """

    def __init__(self, words: Iterable[str], unknown: str | None = None) -> None:
        if isinstance(words, str | set | frozenset | dict):
            raise ArgumentTypeError(
                f"a Vocabulary takes a list of words in the order of their ids, got a "
                f"{type(words).__name__}. For the distinct words of a text, use sorted(set(...))."
            )
        self._table = WordTable(words, unknown)

    @property
    def words(self) -> tuple[str, ...]:
        """Every word, in the order of the ids."""
        return self._table.words

    @property
    def unknown(self) -> str | None:
        """The word that stands for those that are not listed."""
        return self._table.unknown

    def forward(self, words: Strings) -> jax.Array:
        """The id of each string."""
        if isinstance(words, EncodedStrings):
            if self._table not in words.tables:
                raise StateError(
                    "these strings were looked up before this Vocabulary was found. Make it an "
                    "attribute of the model."
                )
            ids: jax.Array = words.ids[words.tables.index(self._table)]
        else:
            ids = jnp.asarray(self._table.encode(_as_strings(words)))
        if self.unknown is None:
            lowest = jnp.min(ids, initial=0)
            require(lowest >= 0, unknown_word, lowest)
        return ids

    def decode(self, ids: ArrayLike) -> np.ndarray[Any, Any]:
        """The word for each id, on the host."""
        given = np.asarray(ids)
        if given.dtype.kind not in "iu":
            raise ShapeError(f"decodes integer ids, got {type_of(given)}", op="a Vocabulary")
        if (bad := (given < 0) | (given >= len(self))).any():
            raise IndexRangeError(
                f"decodes ids from 0 to {len(self) - 1}, got {given[bad][0]}", op="a Vocabulary"
            )
        words = [self.words[index] for index in given.ravel().tolist()]
        return np.array(words, np.dtypes.StringDType()).reshape(given.shape)

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self._table.ids

    def extra_repr(self) -> str:
        """The number of words, and ``unknown``."""
        return f"{len(self)} words, unknown={self.unknown!r}"


def _as_strings(words: Strings) -> np.ndarray[Any, Any]:
    strings = np.array(words, object) if isinstance(words, str | list | tuple) else words
    if not (
        StringTensor.classof(strings) or (isinstance(strings, np.ndarray) and not strings.size)
    ):
        raise ArgumentTypeError(
            "takes a StringTensor, which is a NumPy array of strings, or lists of them that are "
            f"equally long, got {type_of(strings)}",
            op="a Vocabulary",
        )
    return np.asarray(strings)
