"""Chooses layers or arrays by shell-style patterns over their dotted names."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

from modkit.errors import ArgumentError, ArgumentTypeError


def match(patterns: Iterable[str], names: Collection[str], what: str) -> dict[str, list[str]]:
    """The names that each pattern matches, in their order. A pattern that matches none is an error.

    A pattern must match a whole name, and its ``*`` also matches dots. ``what`` is the word for
    the named things in that error, such as ``"layer"``.
    """
    found = {}
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise ArgumentTypeError(f"a pattern is a string such as 'blocks.*', got {pattern!r}")
        found[pattern] = [name for name in names if fnmatchcase(name, pattern)]
    if unused := [pattern for pattern, matched in found.items() if not matched]:
        near = [name for name in names if unused[0] in name] or get_close_matches(unused[0], names)
        examples = (near or [name for name in names if name])[:3]
        raise ArgumentError(f"no {what}'s name matches {unused}. Names are like {examples}.")
    return found
