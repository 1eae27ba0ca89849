"""Parses JSON, TOML, YAML and INI files. Nothing in them is ever executed."""

from __future__ import annotations

import io
import json
import os
from typing import Any

from modkit.shapes.domain.report import SizesError
from modkit.shapes.domain.sources import SourceProvider

FORMATS = {".json": "json", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}
_MOST_BYTES, _MOST_ITEMS = 256 * 1024, 20_000


def load(provider: SourceProvider, path: str, kind: str) -> Any:
    """The contents of a file in one of the ``FORMATS``. Raises ValueError, with the cause."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("it is not a plain file")
        data = provider.read(path, _MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES // 1024} KiB")
        contents = _parse(data, kind)
    except OSError as error:
        raise ValueError(error.strerror) from error
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    pending = [contents]
    for item in pending:  # YAML's aliases can make a small file stand for an endless tree.
        pending += item.values() if type(item) is dict else item if type(item) is list else ()
        if len(pending) > _MOST_ITEMS:
            raise ValueError(f"it has more than {_MOST_ITEMS} values")
    return contents


def _parse(data: bytes, kind: str) -> Any:
    # Each parser is imported on first use, since most programs need none.
    if kind == "json":
        return json.loads(data)
    if kind == "toml":
        import tomllib

        return tomllib.loads(data.decode("utf-8-sig"))
    if kind == "ini":
        import configparser

        parser = configparser.ConfigParser()
        try:
            parser.read_file(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig"), "the file")
            return {name: dict(section) for name, section in parser.items()}
        except configparser.Error as error:
            raise ValueError(" ".join(error.message.split())) from None
    import yaml

    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "").split())) from None


def load_sizes(provider: SourceProvider, path: str) -> dict[str, Any]:
    """The values of a ``--sizes`` file, by dotted key. Raises `SizesError`.

    A nested value also goes by each shorter ending of its key, unless another value shares that.
    """
    try:
        contents = load(provider, path, FORMATS.get(os.path.splitext(path)[1].lower(), "json"))
    except ValueError as error:
        raise SizesError(f"cannot read the sizes in {path}: {error}") from None
    if type(contents) is not dict:
        raise SizesError(f"cannot read the sizes in {path}: it does not map names to values")
    exact, endings = {}, dict[str, list[Any]]()
    pending = [([str(key)], value) for key, value in contents.items()]
    for keys, value in pending:
        if type(value) is dict:
            pending += [([*keys, str(key)], item) for key, item in value.items()]
        elif value is not None:
            exact[".".join(keys)] = value
            for start in range(1, len(keys)):
                endings.setdefault(".".join(keys[start:]), []).append(value)
    return {
        key: all_[0] for key, all_ in endings.items() if all_.count(all_[0]) == len(all_)
    } | exact
