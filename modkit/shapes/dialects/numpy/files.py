"""NumPy's loaders. An array has the shape that was saved, or else what its uses demand."""

from __future__ import annotations

import os
from collections.abc import Mapping

from modkit.shapes.dialects.numpy import headers
from modkit.shapes.dialects.python import files
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import has_run
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import attributes, scripts, unknown_values
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.rules.op import Op, read_dtype
from modkit.shapes.state.joins import join_all
from modkit.shapes.state.machine import Machine


class _Archive(Custom):
    """An open ``.npz`` file."""

    def __init__(self, arrays: Mapping[str, Value]) -> None:
        self.arrays = arrays

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "__enter__":
            return Builtin(lambda m: self)
        if name in ("items", "keys", "values"):
            return attributes.get(m, {key: self.subscript(m, key) for key in self.arrays}, name)
        return list(self.arrays) if name == "files" else unknown_values.read_only(m, name)

    def subscript(self, m: Machine, key: Value) -> Value:
        return (self.arrays.get(key) if type(key) is str else None) or UNKNOWN


@implements("numpy", "load")
def _load(m: Machine, file: Value, *args: Value, **options: Value) -> Value:
    """The arrays that the program saved there, or else those that the file's header describes."""
    spelt = files.text_of(file)
    contents = None
    if type(spelt) is str and "\0" not in spelt and spelt.endswith((".npy", ".npz")):
        contents = m.settings.roots.get(_key(m, spelt)) or _described(m, spelt)
    if type(contents) is dict:
        return _Archive(contents)
    return contents if type(contents) is Array else unknown_values.read_only(m, "load")


def _described(m: Machine, spelt: str) -> Value:
    path = files.find(m, spelt)
    if path is None or not os.path.isfile(path):
        return _saved_by_another_script(m, spelt)
    try:
        contents = headers.load(path)
    except ValueError as error:
        m.settings.problems[path] = Note(path, 1, f"its shapes cannot be read: {error}")
        return None
    m.settings.used(spelt, path, 1, "shapes are taken from this file")
    return contents


def _saved_by_another_script(m: Machine, spelt: str) -> Value:
    """A file that has yet to be written, as in a fresh clone, by a script beside this one."""
    words = (b".save", os.path.splitext(os.path.basename(spelt))[0].encode())
    for path, settings in scripts.run_neighbours(m, words):
        if (contents := settings.roots.get(_key(m, spelt))) is not None:
            m.settings.used(spelt, path, 1, f"the shapes in {spelt} are those that this saves")
            return contents
    return None


def _key(m: Machine, spelt: str) -> str:
    folder = os.path.dirname(m.subject.source.path)
    return f"<saved {os.path.abspath(os.path.join(folder, spelt))}>"


def _remember(m: Machine, file: Value, suffix: str, contents: Value) -> None:
    if type(spelt := files.text_of(file)) is str:
        key = _key(m, spelt.removesuffix(suffix) + suffix)
        m.settings.roots[key] = join_all((m.settings.roots.get(key, contents), contents))


def _stored(array: Value) -> Value:
    if type(array) is not Array or array.rank is None:
        return UNKNOWN
    shape = (size if type(size) is int else dims.unknown_size() for size in array.shape)
    return Array(shape, array.dtype.strong, library=NUMPY)


@implements("numpy", "save")
def _save(m: Machine, file: Value, arr: Value, **options: Value) -> None:
    _remember(m, file, ".npy", _stored(arr))


@implements("numpy", "savetxt")
def _save_table(m: Machine, file: Value, X: Value, *args: Value, **options: Value) -> None:
    _remember(m, file, "", _stored(X))


@implements("numpy", "savez savez_compressed", starred=True)
def _save_archive(m: Machine, file: Value, *args: Value, **named: Value) -> None:
    _remember(m, file, ".npz", {name: _stored(array) for name, array in named.items()})


@implements("numpy", "loadtxt genfromtxt")
def _read_table(m: Machine, file: Value, dtype: Value = "float64", **options: Value) -> Value:
    kind, columns = read_dtype(dtype), options.get("usecols", ())
    if kind is dtypes.ANY or options.keys() & {"unpack", "names"}:
        return UNKNOWN
    rows = m.facts.new_length("rows")
    if type(spelt := files.text_of(file)) is str and "usecols" not in options:
        saved = m.settings.roots.get(_key(m, spelt)) or _saved_by_another_script(m, spelt)
        if type(saved) is Array and saved.rank and 1 not in saved.shape:
            is_whole = options.keys().isdisjoint({"skiprows", "skip_header", "max_rows"})
            shape = saved.shape if is_whole else (rows, *saved.shape[1:])
            if saved.rank == 2 or "ndmin" not in options:
                return Array(shape, kind, library=NUMPY)
        if (width := _width_of_table(m, spelt, options)) > 1:
            return Array((rows, width), kind, library=NUMPY)
    if isinstance(columns, tuple | list | range) and not has_run(columns) and len(columns) > 1:
        return Array((rows, len(columns)), kind, library=NUMPY)
    if options.get("ndmin") == 2:
        return Array((rows, *m.facts.new_sizes("?")), kind, library=NUMPY)
    # A file of one row or one column gives a vector.
    return Array((m.facts.new_axes(most=2),), kind, library=NUMPY)


def _width_of_table(m: Machine, spelt: str, options: dict[str, Value]) -> int:
    """The number of columns in a text file that is there, or 0."""
    skipped, delimiter = (
        options.get("skiprows", options.get("skip_header", 0)),
        options.get("delimiter"),
    )
    path = None if "\0" in spelt else files.find(m, spelt)
    if path is None or not os.path.isfile(path) or type(skipped) is not int:
        return 0
    width = headers.columns(path, delimiter, skipped) if isinstance(delimiter, str | None) else 0
    if width > 1:
        m.settings.used(spelt, path, 1, "the number of columns is taken from this file")
    return width


@implements("numpy", "fromfile frombuffer fromiter")
def _read_vector(
    m: Machine, source: Value, dtype: Value = "float64", count: Value = -1, **options: Value
) -> Value:
    length = count if type(count) is int and count >= 0 else m.facts.new_length("length")
    return _of_numbers((length,), dtype)


@implements("numpy", "memmap")
def _map_file(
    m: Machine,
    file: Value,
    dtype: Value = "uint8",
    mode: Value = None,
    offset: Value = 0,
    shape: Value = None,
) -> Value:
    return _of_numbers(
        (m.facts.new_length("length"),) if shape is None else Op(m, "memmap").shape(shape), dtype
    )


def _of_numbers(shape: Shape, dtype: Value) -> Value:
    """A dtype that is not known may be a record's, which adds axes."""
    kind = read_dtype(dtype)
    return UNKNOWN if kind is dtypes.ANY else Array(shape, kind, library=NUMPY)
