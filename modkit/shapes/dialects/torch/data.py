"""``torch.utils.data``: a dataset's samples, and the batches that a DataLoader makes of them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.dialects.torch.tensors import INT64, TORCH, tensor_rule
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic, show
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import (
    Box,
    Either,
    Instance,
    Many,
    Row,
    Text,
    has_run,
    may_hide,
    row,
)
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import attributes, external, operators, sequences
from modkit.shapes.eval.native import CLASSES, NativeClass, ignore, implements
from modkit.shapes.rules.op import GiveUp, Op, flag, scalar_dtype, sizes
from modkit.shapes.state.facts import Origin, may_vary
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.joins import alike, element_of, is_vague, join_all

if TYPE_CHECKING:
    from collections.abc import Callable

    from modkit.shapes.state.machine import Machine

_HOME = "torch.utils.data"
DATASET = f"{_HOME}.Dataset"


def _mapped(m: Machine, leaf: Callable[..., Value], tree: Any, *rest: Any) -> Value:
    """Map a function over several samples' leaves. A part whose structures differ is a leaf."""
    kind, trees = type(tree), (tree, *rest)
    if kind not in (tuple, list, dict, Row) or any(type(each) is not kind for each in rest):
        return leaf(*trees)
    if kind is dict and all(each.keys() == tree.keys() for each in rest):
        return m.heap.new({k: _mapped(m, leaf, *(each[k] for each in trees)) for k in tree})
    if kind is dict or any(has_run(each) or len(each) != len(tree) for each in trees):
        return leaf(*trees)
    items = [_mapped(m, leaf, *parts) for parts in zip(*trees, strict=True)]
    return row(tree.cls, items) if kind is Row else m.heap.new(items) if kind is list else (*items,)


def _resized(change: Callable[[Dim | Variadic], Dim | Variadic], leaf: Value) -> Value:
    return leaf.replace(map(change, leaf.shape)) if type(leaf) is Array else leaf


def _is_whole(size: Sym) -> bool:
    """Whether this is a length of all the data, and not of one sample."""
    origin = dims.origin_of(size)
    return isinstance(origin, Origin) and origin.role in ("length", "axis") and not origin.varies


def _of_long_data(size: Dim | Variadic) -> Dim | Variadic:
    """The size of a window such as ``data[i : i + n]``, given that the data is longer than it."""
    if type(size) is not Sym:
        return size
    lost = {symbol for symbol in dims.symbols(size) if is_vague(symbol) or _is_whole(symbol)}
    long = 10**6 + 16 * sum(dims.symbols(size) - lost)
    first, second = (dims.substitute(size, dict.fromkeys(lost, n)) for n in (long, 2 * long))
    return first if first == second and len(lost) == 1 else size


def _sample(m: Machine, dataset: Value) -> Value:
    """What is known of any one sample. The first two stand for all."""
    if type(dataset) is Either:
        return m.each_option(dataset, partial(_sample, m))
    streams = type(dataset) is Instance and f"{_HOME}.IterableDataset" in dataset.cls.outside
    try:
        if streams or isinstance(dataset, list | tuple):
            samples = [element_of(item) for item in sequences.items_of(m, dataset)[:64]]
        else:
            count = 1 if sequences.length(m, dataset) == 1 else 2
            with m.summary():
                samples = [operators.subscript(m, dataset, index) for index in range(count)]
    except Failure as failure:
        if failure.reportable:
            raise
        return UNKNOWN
    samples = [_mapped(m, partial(_resized, _of_long_data), each) for each in samples or [UNKNOWN]]
    return samples[0] if alike(samples[0], samples[-1]) and len(samples) < 3 else join_all(samples)


def _stacked(m: Machine, batch: Dim, leaf: Value) -> Value:
    """The default collation of one field."""
    if isinstance(leaf, Box):
        m.fail("a DataLoader cannot collate PIL images: add ToTensor() to the transform")
    if type(leaf) is Array:
        return UNKNOWN if _may_be_text(leaf) else TORCH.adopt(leaf).replace((batch, *leaf.shape))
    if (dtype := scalar_dtype(leaf)) is not None:
        wide = {"i": INT64, "f": dtypes.NAMED["float64"]}.get(dtype.kind, dtype)
        return Array((batch,), wide, library=TORCH)
    return (Many(Text()),) if isinstance(leaf, str | Text) else UNKNOWN


def _converted(leaf: Value) -> Value:
    """A field of a sample that is not put into a batch."""
    return TORCH.adopt(leaf) if type(leaf) is Array and leaf.rank else UNKNOWN


def _may_be_text(array: Array) -> bool:
    return array.library.holds_objects and array.dtype is dtypes.ANY and not array.shape


def _collated(m: Machine, batch: Dim, sample: Value) -> Value:
    stacked = _mapped(m, partial(_stacked, m, batch), sample)
    return m.heap.new(list(stacked)) if type(stacked) is tuple is type(sample) else stacked


@implements(_HOME, "default_collate")
def _default_collate(m: Machine, batch: Value) -> Value:
    items = sequences.items_of(m, batch)
    return _collated(m, sequences.length(m, items), sequences.any_item(items))


def _another(m: Machine, sample: Value) -> Value:
    """A copy of a sample, whose unknown sizes are its own."""
    names: dict[Dim, Sym] = {}

    def own(size: Dim | Variadic) -> Dim | Variadic:
        if type(size) is Sym and is_vague(size):
            return names.setdefault(size, *m.facts.new_sizes(["length"]))
        return Variadic() if type(size) is Variadic else size

    return _mapped(
        m,
        lambda leaf: (
            element_of(Many(leaf)) if isinstance(leaf, Unknown | Sym) else _resized(own, leaf)
        ),
        sample,
    )


def _collated_by(m: Machine, collate: Value, batch: Dim, sample: Value) -> Value:
    """Run a ``collate_fn`` on two samples and on three, and extend its sizes to the batch's."""

    def run(count: int) -> Value:
        with m.summary():
            copies = [_another(m, sample) for _ in range(count)]
            return m.facts.resolve(m.call(collate, m.heap.new(copies)))

    leaf = partial(external.extrapolated, steps=batch - 2)
    try:
        return run(batch) if type(batch) is int and batch < 4 else _mapped(m, leaf, run(2), run(3))
    except Failure:
        if type(batch) is not int or batch > sequences.LONGEST:
            raise
        return run(batch)  # It may count on the true number.


def _start_loader(m: Machine, self: Instance, dataset: Value, *rest: Value, **named: Value) -> None:
    names = ("batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn")
    given = dict(zip(names, rest, strict=False)) | named
    for name in ("batch_size", "sampler", "batch_sampler", "collate_fn"):
        default = UNKNOWN if may_hide(named, name) else 1 if name == "batch_size" else None
        m.heap.set(self.attrs, f"_{name}", given.get(name, default))
    m.heap.set(self.attrs, "dataset", dataset)
    m.heap.set(self.attrs, "batch_size", self.attrs["_batch_size"])


def _batches(m: Machine, self: Instance) -> Value:
    dataset, batch, sampler, sizer, collate = (
        attributes.get(m, self, name)
        for name in ("dataset", "_batch_size", "_sampler", "_batch_sampler", "_collate_fn")
    )
    if collate is UNKNOWN or (batch is None and (sampler, sizer, collate) != (None,) * 3):
        return python.iterator(m, [Many(UNKNOWN)])
    if batch is None:
        return python.iterator(m, [Many(_mapped(m, _converted, _sample(m, dataset)))])
    if sizer is not None or not isinstance(batch, Dim) or is_vague(batch):
        batch = dims.symbol("batch", Origin("named"))
    elif sampler is None and type(length := sequences.length(m, dataset)) is int is type(batch):
        batch = min(batch, length)
    sample = _sample(m, dataset)
    if collate is None:
        result = _collated(m, batch, sample)
    else:
        result = _collated_by(m, collate, batch, sample)
    names: dict[Dim, Sym] = {}

    def named(size: Dim | Variadic) -> Dim | Variadic:
        """Uses of the batch can pin down a size that the data decides."""
        if isinstance(size, Variadic):
            return size if m.facts.is_open(size) else m.facts.new_axes()
        return names.setdefault(size, *m.facts.new_sizes(["length"])) if is_vague(size) else size

    return python.iterator(m, [Many(_mapped(m, partial(_resized, named), result))])


def _keep_tensors(m: Machine, self: Instance, *tensors: Value) -> None:
    shapes = [x.shape for x in tensors if type(x) is Array and x.rank]
    listed = " and ".join(map(show, shapes))
    for shape in shapes[1:]:
        if m.facts.equal(*sizes(m.facts.resolve((shapes[0][0], shape[0])))) is False:
            m.fail(f"TensorDataset needs tensors of one length, got {listed}")
    m.heap.set(self.attrs, "tensors", tensors)


def _rows(m: Machine, self: Instance, index: Value) -> Value:
    tensors = sequences.items_of(m, attributes.get(m, self, "tensors"))
    return tuple(python.mapped(m, tensors, lambda x: operators.subscript(m, x, index)))


def _keep(names: tuple[str, ...], m: Machine, self: Instance, *args: Value, **named: Value) -> None:
    for name, value in (dict(zip(names, args, strict=False)) | named).items():
        m.heap.set(self.attrs, name, value)


def _length_of(name: str, m: Machine, self: Instance) -> Value:
    value = attributes.get(m, self, name)
    return sequences.length(m, operators.subscript(m, value, 0) if name == "tensors" else value)


def _of_parent(m: Machine, self: Instance, index: Value) -> Value:
    one = isinstance(index, Dim)
    return _sample(m, attributes.get(m, self, "dataset")) if one else UNKNOWN


def _of_any_part(m: Machine, self: Instance, index: Value) -> Value:
    parts = sequences.items_of(m, attributes.get(m, self, "datasets"))
    return join_all([_sample(m, element_of(part)) for part in parts] or [UNKNOWN])


@implements(_HOME, "random_split")
def _random_split(m: Machine, dataset: Value, lengths: Value, generator: Value = None) -> Value:
    def part(length: Value) -> Value:
        count = length if isinstance(length, Dim) else dims.unknown_size()
        return m.call(external.named(m, f"{_HOME}.Subset"), dataset, Array((count,), INT64))

    return m.heap.new(python.mapped(m, sequences.items_of(m, lengths), part))


@implements("torch.nn.utils.rnn", "pad_sequence")
def _pad_sequence(m: Machine, *args: Value, **named: Value) -> Value:
    given, *rest = args or [named.pop("sequences", UNKNOWN)]
    items = sequences.items_of(m, given)
    first = [element_of(item) for item in items]
    lengths: list[Value] = [x.shape[0] if type(x) is Array and x.rank else None for x in first]
    is_ragged = all(type(n) is Sym and (is_vague(n) or may_vary(n)) for n in lengths)
    if is_ragged and first:
        longest = m.facts.longest([n for n in lengths if type(n) is Sym])
        first = [x.replace((longest, *x.shape[1:])) for x in first if type(x) is Array]
    options = [sequences.length(m, items), rest[0] if rest else named.get("batch_first", False)]
    return external.call_external(m, "torch._pad_sequence", [first, *options], {})


@tensor_rule("_pad_sequence")
def _padded(op: Op, tensors: Value, count: Dim, batch_first: Value) -> Array:
    op.name = "pad_sequence"
    parts = [op.axis(x, 0)[1:] for x in op.arrays(tensors)]
    if not parts:
        raise GiveUp
    longest, rest = parts[0]
    for length, shape in parts[1:]:
        longest = dims.unknown_size() if is_vague(length) else dims.maximum(longest, length)
        rest = op.broadcast(rest, shape)
    front = (count, longest) if flag(batch_first) else (longest, count)
    return Array(front + rest, op.operands[0].dtype)


def _added(m: Machine, self: Instance, other: Value) -> Value:
    return m.call(external.named(m, f"{_HOME}.ConcatDataset"), (self, other))


CLASSES[DATASET] = NativeClass({"__init__": ignore, "__add__": _added})
CLASSES[f"{_HOME}.DataLoader"] = NativeClass(
    {
        "__init__": _start_loader,
        "__iter__": _batches,
        "__len__": lambda m, self: dims.unknown_size(),
    }
)
_DATASETS: dict[str, dict[str, Callable[..., Value]]] = {
    "IterableDataset": {},
    "TensorDataset": {
        "__init__": _keep_tensors,
        "__getitem__": _rows,
        "__len__": partial(_length_of, "tensors"),
    },
    "Subset": {
        "__init__": partial(_keep, ("dataset", "indices")),
        "__getitem__": _of_parent,
        "__len__": partial(_length_of, "indices"),
    },
    "ConcatDataset": {"__init__": partial(_keep, ("datasets",)), "__getitem__": _of_any_part},
}
for _name, _methods in _DATASETS.items():
    CLASSES[f"{_HOME}.{_name}"] = NativeClass(_methods, (DATASET,))
