"""A model's vocabularies, as JSON in a file's metadata. Each is named ``<its path>.words``."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from modkit.checkpoints.contents import is_ours
from modkit.checkpoints.selection import Rename, renamed
from modkit.core.graph.names import named_modules
from modkit.core.graph.state_dict import UnmatchedKeys
from modkit.core.module.base import Module
from modkit.core.objects import join
from modkit.core.state.cells import Cell
from modkit.core.state.string_ids import WordTable
from modkit.core.vocabulary import Vocabulary
from modkit.errors import CheckpointError

KEY = "modkit.vocabularies"


class Fitted(NamedTuple):
    tables: dict[Vocabulary, WordTable]
    unmatched: UnmatchedKeys

    def write(self) -> None:
        for vocabulary, table in self.tables.items():
            if table != vocabulary._table:
                vocabulary._table = table


def _named(module: Module) -> dict[str, Vocabulary]:
    everything = named_modules(module, repeats=True)
    return {join(path, "words"): m for path, m in everything if isinstance(m, Vocabulary)}


def as_metadata(module: Module, rename: Rename) -> dict[str, str]:
    own = _named(module)
    saved = {
        new: {"words": own[old].words, "unknown": own[old].unknown}
        for new, old in renamed(own, rename).items()
    }
    return {KEY: json.dumps(saved)} if saved else {}


def fit(
    module: Module,
    metadata: Mapping[str, str],
    rename: Rename,
    strict: bool,
    missing: bool,
    omitted: Mapping[str, Cell],
) -> Fitted:
    """Each vocabulary's new words, or else an error.

    ``missing`` is whether the file lacks weights, and ``omitted`` what ``only=`` leaves as it is.
    """
    # Another library's file cannot have one, so the model's is the one that goes with it.
    own = _named(module) if is_ours(metadata) else {}
    saved = {
        name: WordTable(entry["words"], entry["unknown"])
        for old, entry in json.loads(metadata.get(KEY, "{}")).items()
        if (name := rename(old) if rename else old) is not None
    }
    tables: dict[Vocabulary, WordTable] = {}
    problems = []
    for name in sorted(own.keys() & saved.keys()):
        vocabulary, table = own[name], saved[name]
        if tables.setdefault(vocabulary, table) != table:
            problems.append(f"{name} is shared in the model, but differs in the file")
        # The weights that stay may be those that the model's own ids were meant for.
        by_id = [kept for kept, cell in omitted.items() if len(vocabulary) in cell.shape]
        if (missing or omitted) and len(table.words) != len(vocabulary):
            problems.append(
                f"{name}: expected {len(vocabulary)} words, got {len(table.words)}. To keep the "
                "model's, rename it to None."
            )
        elif by_id and table.words != vocabulary.words:
            problems.append(
                f"{name}: the file has other words, and {by_id[0]} is not loaded with them. To "
                "keep the model's, rename it to None."
            )
    unmatched = UnmatchedKeys(
        [name for name, vocabulary in own.items() if vocabulary not in tables],
        [name for name in saved if name not in own],
    )
    for label, names in zip(("missing", "unexpected"), unmatched, strict=True):
        if strict and names and not omitted:
            problems.append(f"{label}: {', '.join(names)}")
    if problems:
        heading = f"the vocabularies do not fit {type(module).__name__}, which is unchanged:"
        raise CheckpointError("\n  ".join([heading, *problems]))
    return Fitted(tables, unmatched)
