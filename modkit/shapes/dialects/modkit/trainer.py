"""``mk.Trainer``: its loss is checked when it is built, and with each batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit import holder as holders
from modkit.shapes.dialects.modkit import module as modules
from modkit.shapes.dialects.modkit.cells import call_compiled
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.objects import (
    Box,
    Descriptor,
    Either,
    Function,
    Instance,
    Many,
    Partial,
    Row,
    is_module,
)
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import attributes, sequences, symbolic_args
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, ignore
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.state import trees
from modkit.shapes.state.facts import Origin, role_of
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.submodules import named_modules
from modkit.shapes.state.unknowns import named

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def _start_training(
    m: Machine,
    self: Instance,
    model: Value,
    optimizer: Value,
    loss_fn: Value,
    *mesh: Value,
    **options: Value,
) -> None:
    m.heap.set(self.attrs, "model", model)
    m.heap.set(self.attrs, "_loss", Partial(loss_fn, holders.unwrapped(model)))
    if type(loss_fn) is Function:
        arguments = symbolic_args.general_arguments(m, loss_fn, [model])
        mark = m.heap.branch()
        try:
            _loss(m, self, *arguments.args, **arguments.kwargs)
        except Failure as failure:
            if failure.reportable:
                raise
        m.heap.rewind(mark)


def _loss(m: Machine, self: Instance, /, *batch: Value, **named: Value) -> Value:
    function, lessons = attributes.get(m, self, "_loss"), m.facts.lessons
    mark, m.meetings = m.heap.branch(), {}
    try:
        loss = call_compiled(m, function, *batch, **named)
        if pinned := _pinned_by_batch(m, self, [*batch, *named.values()]):
            m.heap.rewind(mark)
            _check_other_batch_size(m, function, batch, named, *pinned)
            loss = call_compiled(m, function, *batch, **named)
    finally:
        m.meetings = None
    if m.facts.lessons != lessons and m.facts.resolve(batch) is not batch:
        # The loss's last lines may have shown sizes that its first lines needed.
        loss = call_compiled(m, function, *m.facts.resolve(batch), **named)
    loss = loss[0] if type(loss) is tuple and loss else loss  # The rest are metrics.
    loss = loss.attribute(m, "total") if type(loss) is Record else loss  # An mk.Mean.
    if type(loss) is Array and loss.shape and loss.rank is not None:
        m.fail(f"a Trainer's loss must have shape (), got {show(loss.shape)}")
    return Array((), dtypes.ANY_FLOAT)


def _pinned_by_batch(m: Machine, self: Instance, batch: list[Value]) -> tuple[Sym, int] | None:
    """An unknown size of the model's weights that had to equal the batch size, and that number."""
    for value in batch:
        batch += value.values() if type(value) is dict else ()
    counts = {x.shape[0] for x in batch if type(x) is Array and x.rank}
    model = holders.unwrapped(attributes.get(m, self, "model"))
    if not m.meetings or len(counts) != 1 or not is_module(model):
        return None
    cells = (cell for _, layer in named_modules(model) for cell in layer.attrs.values())
    sizes = (size for cell in cells if isinstance(cell, Box) for size in cell.array.shape)
    count = counts.pop()
    met = (s for s in sizes if type(s) is Sym and frozenset((s, count)) in m.meetings)
    size = next((s for s in met if role_of(s) in ("length", "named", "field", "axis")), None)
    return (size, count) if size is not None and type(count) is int else None


def _check_other_batch_size(
    m: Machine,
    function: Value,
    batch: Sequence[Value],
    named: Mapping[str, Value],
    size: Sym,
    count: int,
) -> None:
    """Report a number of classes or tokens that has to follow the batch's size."""

    def longer(x: Value) -> Value:
        return x.replace((count + 1, *x.shape[1:])) if type(x) is Array and x.rank else x

    mark, meetings = m.heap.branch(), m.meetings or {}
    with suppress(Failure):  # The model may be built for one batch size.
        kwargs = {name: m.map_leaves(longer, value) for name, value in named.items()}
        call_compiled(m, function, *(m.map_leaves(longer, value) for value in batch), **kwargs)
    m.heap.rewind(mark)
    if frozenset((size, count + 1)) in meetings:
        pair = (dims.symbol("the batch size", Origin("length")), size)
        m.findings.assumed(pair, meetings[frozenset((size, count))])


def _gradients(m: Machine, self: Instance, /, *batch: Value, **named: Value) -> Value:
    _loss(m, self, *batch, **named)
    return UNKNOWN


def _fit(m: Machine, self: Instance, batches: Value, *args: Value, **options: Value) -> Value:
    _each_batch(m, self, batches)
    validation = options.get("validation")
    return _evaluate(m, self, () if validation is None else validation)


def _evaluate(m: Machine, self: Instance, batches: Value) -> Value:
    mark = m.heap.branch()
    try:
        modules.train(m, holders.unwrapped(attributes.get(m, self, "model")), False)
        _each_batch(m, self, batches)
    finally:
        m.heap.rewind(mark)
    return UNKNOWN


def _each_batch(m: Machine, self: Instance, batches: Value) -> None:
    items = sequences.items_of(m, batches)
    distinct = {repr(item.element if type(item) is Many else item): item for item in items}
    for item in list(distinct.values())[:8]:
        batch = sequences.any_item([item])
        if not isinstance(batch, Unknown | Either):
            batch = named(m, "batch", _as_arguments(batch, attributes.get(m, self, "_loss")))
            _loss(m, self, *sequences.items_of(m, batch))


def _as_arguments(batch: Value, loss: Value) -> tuple[Value, ...]:
    """A batch as the loss's arguments. A named tuple stays whole if the loss has room for one."""
    if not isinstance(batch, tuple | list):
        return (batch,)
    given, keywords = 0, set[str]()
    while type(loss) is Partial:
        given, keywords, loss = given + len(loss.args), keywords | {*loss.kwargs}, loss.function
    if type(batch) is Row and len(batch) > 1 and type(loss) is Function:
        declared = loss.node.args
        free = [a for a in [*declared.posonlyargs, *declared.args][given:] if a.arg not in keywords]
        if len(free) == 1 and declared.vararg is None:
            return (batch,)
    return tuple(batch)


def _averaged_model(m: Machine, self: Instance) -> Value:
    model = trees.copy(m, attributes.get(m, self, "model"))
    modules.train(m, holders.unwrapped(model), False)
    return model


CLASSES["modkit.Callback"] = NativeClass({"__init__": ignore})
CLASSES["modkit.Trainer"] = NativeClass(
    {
        "__init__": _start_training,
        "step": _loss,
        "gradients": _gradients,
        "fit": _fit,
        "evaluate": _evaluate,
        "check": ignore,
    },
    attributes={"ema_model": Descriptor("property", Builtin(_averaged_model))},
)
