"""pandas, as far as it gives arrays: a table has rank 2, and a column rank 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import Many, Text, has_run
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import sequences, unknown_values
from modkit.shapes.eval.native import Builtin, implements
from modkit.shapes.rules.op import read_dtype, sizes

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_SAME_COLUMNS = """
    abs astype bfill clip copy diff drop_duplicates ffill fillna head interpolate isin isna map
    notna pct_change query rename replace round sample shift sort_index sort_values tail where
    __add__ __sub__ __mul__ __truediv__ __pow__
"""
_OTHER_COLUMNS = "assign drop dropna join merge select_dtypes set_index"


class Table(Custom):
    """A ``DataFrame``, or without ``columns`` a ``Series``.

    Rows and columns can be added and dropped in place. So the number of rows is never known, and
    a write loses the number of columns.
    """

    def __init__(self, *columns: Dim) -> None:
        self.columns = columns

    def attribute(self, m: Machine, name: str) -> Value:
        def same(m: Machine, *args: Value, **options: Value) -> Value:
            # Arithmetic between tables aligns their columns, and a column's may give a table.
            is_aligned = name.startswith("__") and not self.columns
            return UNKNOWN if is_aligned and _may_be_table(args[0]) else Table(*self.columns)

        if name in ("insert", "pop"):
            self.store(m, UNKNOWN, UNKNOWN)
        if name == "pop" and self.columns:
            return Builtin(lambda m, key: Table())
        if name in _SAME_COLUMNS.split():
            return Builtin(same)
        if name in _OTHER_COLUMNS.split() or (name == "reset_index" and self.columns):
            return Builtin(self._some_of)
        match name:
            case "values":
                return self._to_numpy(m)
            case "to_numpy":
                return Builtin(self._to_numpy)
            case "shape":
                return self._to_numpy(m).shape
            case "columns" if self.columns:
                return (Many(Text(), count=self.columns[0]),)
            case "cat" | "codes" if not self.columns:
                return self
            case "tolist" | "to_list" if not self.columns:
                return Builtin(lambda m: m.heap.new([Many(UNKNOWN)]))
            case "iloc" | "loc":
                return _Rows(self)
        other = unknown_values.read_only(m, name)
        if self.columns and name not in ("T", "index", "dtypes"):
            # Whatever else has values, and is not called first, is a column.
            column = Table()
            for member in ("values", "to_numpy"):
                other.store(m, member, column.attribute(m, member))
        return other

    def subscript(self, m: Machine, key: Value) -> Value:
        if type(key) is slice or (type(key) is Table and not key.columns):
            return Table(*self.columns)
        if not self.columns:
            return UNKNOWN
        if type(key) is list and key and isinstance(sequences.any_item(key), str | Text):
            return Table(sequences.length(m, key))
        return Table() if isinstance(key, str | Text) else UNKNOWN

    def store(self, m: Machine, key: Value, value: Value) -> None:
        self.columns = _unknown(m, self.columns)

    def as_operand(self, m: Machine) -> Value:
        return self._to_numpy(m)

    def _some_of(self, m: Machine, *args: Value, **options: Value) -> Value:
        if "inplace" in options:
            self.store(m, UNKNOWN, UNKNOWN)
        return Table(*_unknown(m, self.columns))

    def _to_numpy(self, m: Machine, dtype: Value = None, **options: Value) -> Array:
        shape = (m.facts.new_length("rows"), *map(m.facts.resolve, self.columns))
        return Array(shape, read_dtype(dtype), library=NUMPY)


class _Rows(Custom):
    """``table.iloc`` and ``table.loc``, where they pick several rows."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def subscript(self, m: Machine, key: Value) -> Value:
        parts = key if type(key) is tuple and key and not has_run(key) else (key,)
        several = type(parts[0]) in (slice, list) or (type(parts[0]) is Array and parts[0].rank)
        if not several or len(parts) > 1 + len(self.table.columns):
            return UNKNOWN
        if len(parts) == 1:
            return Table(*self.table.columns)
        if type(parts[1]) in (int, str):
            return Table()
        return Table(*_unknown(m, self.table.columns)) if type(parts[1]) is slice else UNKNOWN

    def store(self, m: Machine, key: Value, value: Value) -> None:
        self.table.store(m, key, value)


def _unknown(m: Machine, columns: tuple[Dim, ...]) -> tuple[Dim, ...]:
    return m.facts.new_sizes(["columns"] * len(columns))


def _may_be_table(value: Value) -> bool:
    return bool(value.columns) if type(value) is Table else isinstance(value, Custom)


@implements("pandas", "read_csv read_parquet read_table")
def _read(m: Machine, source: Value, **options: Value) -> Value:
    is_table = options.keys().isdisjoint({"chunksize", "iterator"})
    is_flat = type(options.get("header")) not in (list, tuple)
    return Table(*m.facts.new_sizes(["columns"])) if is_table and is_flat else UNKNOWN


@implements("pandas", "get_dummies")
def _dummies(m: Machine, data: Value, **options: Value) -> Value:
    return Table(*m.facts.new_sizes(["columns"]))


@implements("pandas", "factorize")
def _factorize(m: Machine, values: Value, **options: Value) -> Value:
    codes = Array((m.facts.new_length("rows"),), dtypes.ANY_INT, library=NUMPY)
    return codes, (Many(UNKNOWN),)


@implements("pandas", "DataFrame")
def _new_table(m: Machine, data: Value = None, **options: Value) -> Value:
    if type(data) is Array and data.rank == 2:
        return Table(*sizes(data.shape[1:]))
    is_listed = type(data) is dict and "columns" not in options
    return Table(sequences.length(m, data) if is_listed else m.facts.new_sizes(["columns"])[0])


DIALECT = Dialect(tools=("pandas.",))
