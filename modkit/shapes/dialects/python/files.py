"""Paths, files and the environment, as far as a program reads its settings from them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from modkit.shapes.domain import config_files
from modkit.shapes.domain.objects import ABSENT, CONSTANTS, Many, Maybe, Text
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import container_methods, sequences, unknown_values
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.state.unknowns import new_config, shared_config

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class Path(Custom):
    """A ``pathlib.Path`` that the program spells out."""

    def __init__(self, path: PurePath) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    __fspath__ = __str__

    def attribute(self, m: Machine, name: str) -> Value:
        match name:
            case "parent":
                return Path(self.path.parent)
            case "parents":
                return tuple(map(Path, self.path.parents))
            case "name" | "stem" | "suffix":
                return getattr(self.path, name)
            case "resolve" | "absolute" | "expanduser":
                return Builtin(lambda m, **options: self)
            case "__truediv__" | "joinpath":
                return Builtin(lambda m, *parts: _new_path(m, self, *parts))
            case "with_name" | "with_suffix":
                return Builtin(
                    lambda m, part: _new_path(m, _computed(getattr(self.path, name), part))
                )
            case "open" | "read_text" | "read_bytes":
                return Builtin(lambda m, *args, **options: File(str(self)))
            case "exists" | "is_file":
                return Builtin(lambda m: _exists(m, self))
        return unknown_values.read_only(m, name)


class File(Custom):
    """An open file, or the text that was read from it."""

    def __init__(self, path: str) -> None:
        self.path = path

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("__enter__", "read", "decode", "strip"):
            return Builtin(lambda m, *args, **options: self)
        if name == "__iter__":  # Lines or letters.
            return Builtin(lambda m: Text())
        if name in ("encode", "lower", "replace", "split", "splitlines", "readlines"):
            return container_methods.attribute(Text(), name.replace("readlines", "splitlines"))
        return unknown_values.read_only(m, name)


def text_of(value: Value) -> Value:
    """A path as a string. Any other value is returned as it is."""
    return str(value) if type(value) is Path else value


def _computed(function: Callable[..., Any], *args: Value) -> Value:
    texts = [text_of(arg) for arg in args]
    known = all(type(text) is str for text in texts)
    result = container_methods.compute(function, *texts) if known else UNKNOWN
    return str(result) if isinstance(result, PurePath) else result


@implements("pathlib", "Path PurePath PosixPath")
def _new_path(m: Machine, *parts: Value) -> Value:
    text = _computed(PurePath, *parts)
    return Path(PurePath(text)) if type(text) is str else unknown_values.read_only(m, "path")


for _name in ("join", "dirname", "basename", "normpath", "splitext"):
    implements("os.path", _name)(
        partial(lambda f, m, *args: _computed(f, *args), getattr(os.path, _name))
    )
implements("os", "fspath path.abspath path.realpath path.expanduser")(lambda m, path: text_of(path))


@implements("builtins", "open")
@implements("io", "open")
def _open(m: Machine, file: Value, *args: Value, **options: Value) -> Value:
    return File(text) if type(text := text_of(file)) is str else unknown_values.read_only(m, "file")


implements("argparse", "FileType")(lambda m, *args, **options: Builtin(_open))
implements("click", "File")(lambda m, *args, **options: Builtin(_open))


@implements("click", "Path")
def _path_option(m: Machine, path_type: Value = None, **options: Value) -> Value:
    return Builtin(lambda m, text: text if path_type is None else m.call(path_type, text))


def find(m: Machine, path: str) -> str | None:
    """Where a file lies. A relative path starts at the script, or else where the check runs."""
    folder = os.path.dirname(m.subject.source.path)
    for candidate in (os.path.join(folder, path), path):
        candidate = os.path.normpath(candidate)
        m.settings.files[candidate] = None
        if os.path.exists(candidate):
            return candidate
    return None


@implements("os.path", "exists isfile")
def _exists(m: Machine, path: Value) -> Value:
    """A config file that is there is taken to stay. One that is not may be written later."""
    text = text_of(path)
    is_config = type(text) is str and os.path.splitext(text)[1] in config_files.FORMATS
    return (is_config and "\0" not in str(text) and find(m, str(text)) is not None) or Maybe()


def read_config(kind: str, m: Machine, source: Value, *args: Value, **options: Value) -> Value:
    """The contents of a config file, or symbols by key if they cannot be had."""
    if type(source) is str and kind == "json":
        with suppress(ValueError, RecursionError):
            return _converted(m, json.loads(source), "", options.get("object_hook"))
    spelt = source.path if type(source) is File else None
    path = find(m, spelt) if spelt and "\0" not in spelt else None
    if spelt is None or options.keys() & {"object_pairs_hook", "cls"}:
        return new_config(m, "config")
    contents: Any = ABSENT
    if path is not None:
        try:
            contents = config_files.load(m.modules.provider, path, kind)
        except ValueError as error:
            text = f"its sizes are left as symbols, since it cannot be read: {error}"
            m.settings.problems[path] = Note(path, getattr(error, "lineno", 1), text)
    elif spelt in m.settings.if_absent and not m.settings.sizes:
        m.settings.problems[spelt] = m.settings.if_absent[spelt]
    if contents is ABSENT:
        return shared_config(m, spelt, "config")
    m.settings.used(spelt, path or spelt, 1, "sizes are taken from this file")
    return _converted(m, contents, "", options.get("object_hook"))


def _converted(m: Machine, value: Any, key: str, hook: Value) -> Value:
    if type(value) is dict:
        keys = (name for name in value if type(name) in CONSTANTS)
        entries = m.heap.new(
            {name: _converted(m, value[name], f"{key}.{name}".lstrip("."), hook) for name in keys}
        )
        return entries if hook is None else m.call(hook, entries)
    if key and (given := m.settings.given(key)) is not ABSENT:
        value = given
    if type(value) is list:
        items = [_converted(m, item, "", hook) for item in value]
        return m.heap.new(items if len(items) <= sequences.LONGEST else [Many(UNKNOWN)])
    return value if type(value) in CONSTANTS else UNKNOWN


implements("json", "load loads")(partial(read_config, "json"))
implements("yaml", "load safe_load full_load unsafe_load")(partial(read_config, "yaml"))
for _package in ("tomllib", "tomli", "toml"):
    implements(_package, "load loads")(partial(read_config, "toml"))


class Environment(Custom):
    """``os.environ``. The checker's own environment is never read."""

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("items", "keys") and _is_empty(m):
            return Builtin(lambda m: ())
        if name == "__contains__":
            return Builtin(_is_set)
        return Builtin(_get_variable) if name == "get" else unknown_values.read_only(m, name)

    def subscript(self, m: Machine, key: Value) -> Value:
        return _get_variable(m, key, ABSENT)


def _is_empty(m: Machine) -> bool:
    """Whether no variable is taken to be set. If so, the check is repeated without assuming it."""
    m.settings.has_switches = True
    return m.settings.decides_switches and not m.settings.sizes


def _is_set(m: Machine, key: Value) -> Value:
    return not _is_empty(m) and Maybe()


@implements("os", "getenv")
def _get_variable(m: Machine, key: Value, default: Value = None) -> Value:
    if type(key) is not str:
        return Text()
    has_default = default is not None and default is not ABSENT
    given = (
        m.settings.given(key.lower()) if m.settings.given(key) is ABSENT else m.settings.given(key)
    )
    if type(given) is int:
        return str(given)
    if default is None and _is_empty(m):
        m.settings.has_none = True
        return None
    is_size = str(default).isdigit() and int(str(default)) > 1
    if has_default and (is_size or m.settings.decides_switches):
        m.settings.has_switches |= not is_size
        if is_size:
            path, node = m.chain()[-1]
            m.settings.used(key, path, node.lineno, f"{key} is given its default, {default}")
        return default
    variables = shared_config(m, f"<environment {has_default}>", "environment", has_default)
    return variables.field(key)
