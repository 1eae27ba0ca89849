"""pandas, as far as it gives arrays: a table has rank 2, and a column rank 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import unknown_values
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.rules.op import read_dtype

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_SAME_SHAPE = frozenset({"astype", "clip", "copy", "fillna", "map", "replace"})
_SAME_RANK = frozenset({"drop", "drop_duplicates", "dropna", "head", "sample", "sort_values"})


class Table(Custom):
    """A ``DataFrame``, or without ``columns`` a ``Series``.

    Rows and columns can be added and dropped in place. So the number of rows is never known, and
    a write loses the number of columns.
    """

    def __init__(self, *columns: Dim) -> None:
        self.columns = columns

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "values":
            return self._to_numpy(m)
        if name == "to_numpy":
            return Builtin(self._to_numpy)
        if name in ("insert", "pop"):
            self.store(m, UNKNOWN, UNKNOWN)
        if name in _SAME_SHAPE:
            return Builtin(lambda m, *args, **options: Table(*self.columns))
        if name in _SAME_RANK:
            return Builtin(self._some_of)
        return unknown_values.read_only(m, name)

    def subscript(self, m: Machine, key: Value) -> Value:
        if not self.columns:
            return UNKNOWN
        if type(key) is list and key and all(type(name) is str for name in key):
            return Table(len(key))
        return Table() if type(key) is str else UNKNOWN

    def store(self, m: Machine, key: Value, value: Value) -> None:
        self.columns = tuple(dims.unknown_size() for _ in self.columns)

    def _some_of(self, m: Machine, *args: Value, **options: Value) -> Value:
        if "inplace" in options:
            self.store(m, UNKNOWN, UNKNOWN)
        return Table(*(dims.unknown_size() for _ in self.columns))

    def _to_numpy(self, m: Machine, dtype: Value = None, **options: Value) -> Array:
        return Array((m.facts.new_length("rows"), *self.columns), read_dtype(dtype), library=NUMPY)


@implements("pandas", "read_csv read_parquet read_table")
def _read(m: Machine, source: Value, **options: Value) -> Value:
    is_table = options.keys().isdisjoint({"chunksize", "iterator"})
    is_flat = type(options.get("header")) not in (list, tuple)
    return Table(dims.unknown_size()) if is_table and is_flat else UNKNOWN


DIALECT = Dialect(tools=("pandas.",))
