"""The functions of modkit's core, whose source is about tracing and not about shapes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit import holder as holders
from modkit.shapes.dialects.modkit import module as modules
from modkit.shapes.dialects.modkit.cells import as_array
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import RUNS, Maybe, Store, Text
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, external, loops, sequences
from modkit.shapes.eval.native import Builtin, identity, ignore, implements
from modkit.shapes.rules.dispatch import Receiver, Record
from modkit.shapes.rules.op import Op, sizes

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

core = partial(implements, "modkit")


core("check seed save load update", starred=True)(ignore)
core("next_key")(lambda m: Array((), dtypes.KEY))
core("host_generator")(lambda m: Receiver("numpy.random.Generator"))
core("remat shard on_device")(identity)
core("is_caller_evaluating")(lambda m: Maybe())
# Shapes follow the same rules as for a dense array of known sizes.
core("is_sparse is_symbolic")(lambda m, value: False)


@core("type_of")
def _type_of(m: Machine, value: Value) -> Value:
    """A layer uses a type only for its text in a message."""
    if type(value) is not Array or not m.frame.is_library:
        return UNKNOWN
    return Text(f"{value.dtype}[{', '.join(map(repr, value.shape))}]")


def _transform(name: str, m: Machine, /, *args: Value, **kwargs: Value) -> Value:
    return external.call_external(m, f"jax.{name}", list(args), kwargs)


for _name in ("grad", "value_and_grad", "vmap"):
    core(_name)(partial(_transform, _name))
for _name in ("scan", "fori_loop", "while_loop", "cond"):
    core(_name)(partial(_transform, f"lax.{_name}"))


def _inspect(own: set[str], m: Machine, model: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call the model to no effect, without the options that are the inspecting function's own."""
    mark = m.heap.branch()
    try:
        m.call(model, *args, **{name: value for name, value in kwargs.items() if name not in own})
    finally:
        m.heap.rewind(mark)
    return UNKNOWN


core("summary")(partial(_inspect, {"depth"}))
core("export")(partial(_inspect, {"path", "platforms"}))
core("explain")(partial(_inspect, {"engine", "training"}))


@core("check_range")
def _check_range(m: Machine, ids: Value, /, *args: Value, **kwargs: Value) -> Array:
    return Array(ids.shape, dtypes.BOOL) if type(ids) is Array else unknown_array(dtypes.BOOL)


@core("take_rows")
def _take_rows(m: Machine, table: Value, ids: Value) -> Value:
    return external.call_external(m, "jax.numpy.take", [as_array(m, table), ids], {"axis": 0})


@implements("modkit.kernels.dispatching.run", "dispatch", starred=True)
def _dispatch(m: Machine, op: Value, /, *operands: Value) -> Value:
    shape, dtype = attributes.get(m, op, "out_shape"), attributes.get(m, op, "out_dtype")

    def result(*form: Value) -> Value:
        made = external.call_external(m, "jax.numpy.empty", list(form), {})
        first = operands[0] if operands else None
        # Attention, dropout and the norms leave the heads where they were.
        if type(made) is Array and type(first) is Array and made.shape[:-1] == first.shape[:-1]:
            return Array(made.shape, made.dtype, heads=first.heads)
        return made

    if isinstance(shape, tuple) and isinstance(dtype, tuple):
        counted = not any(type(item) in RUNS for item in (*shape, *dtype))
        return tuple(map(result, shape, dtype)) if counted else UNKNOWN
    return result(shape, dtype)


@core("scan_layers", starred=True)
def _scan_layers(m: Machine, layers: Value, x: Value, /, *args: Value, **kwargs: Value) -> Value:
    def step(x: Value, layer: Value) -> Value:
        return m.call(layer, x, *args, **kwargs)

    return python.folded(m, step, sequences.items_of(m, layers), x)


@core("functional")
def _functional(m: Machine, model: Value) -> Value:
    def apply(
        m: Machine, params: Value, buffers: Value, key: Value, /, *args: Value, **kwargs: Value
    ) -> Value:
        return m.call(model, *args, **kwargs), UNKNOWN

    return Builtin(apply), UNKNOWN, UNKNOWN


@core("evaluating")
def _evaluating(m: Machine, model: Value) -> Value:
    modules.train(m, holders.unwrapped(model), Maybe())
    return UNKNOWN


@core("scan_stack")
def _scan_stack(m: Machine, step: Value, layers: Value, x: Value, inputs: Value) -> Value:
    state = m.heap.new_store(Store(x=x))
    results: list[Value] = m.heap.new([])

    def body(pair: Value) -> None:
        layer, given = sequences.unpack(m, pair, ["layer", "given"], None)
        made = m.call(step, layer, m.facts.resolve(state["x"]), given)
        x, result = sequences.unpack(m, made, ["x", "result"], None)
        m.heap.set(state, "x", x)
        m.call(attributes.get(m, results, "append"), result)

    loops.for_each(m, python.zipped(m, layers, inputs).items, body)
    return state["x"], results


@implements("modkit.nn.utils.rnn", "pad_sequence")
def _pad_sequence(
    m: Machine, sequences: Value, *options: Value, multiple: Value = 1, **named: Value
) -> Value:
    """PyTorch's rule, for sequences that may be lists."""
    items = external.call_external(m, "builtins.map", [External("numpy.asarray"), sequences], {})
    batch = m.call(External("torch.nn.utils.rnn.pad_sequence"), items, *options[:1], **named)
    batch_first = options[0] if options else named.get("batch_first", False)
    if type(batch) is not Array or not batch.rank or type(batch_first) is not bool:
        return unknown_array()
    shape, step = list(sizes(batch.shape)), Op(m, "pad_sequence").size(multiple)
    shape[batch_first] = dims.ceil_divide(shape[batch_first], step) * step
    return JAX.adopt(batch).replace(shape)


@core("Mean")
def _mean(m: Machine, total: Value, count: Value) -> Value:
    return Record(total=total, count=count)


# These change how weights are computed, and no shape.
for _home, _names in {
    "": "lora merge_lora",
    ".low_rank": "lora merge_lora",
    ".parametrizations": "weight_norm spectral_norm orthogonal",
    ".parametrize": "remove_parametrizations",
}.items():
    implements(f"modkit.nn.utils{_home}", _names, starred=True)(identity)


@implements("modkit.nn.utils.parametrize", "register_parametrization")
def _parametrize(
    m: Machine, module: Value, name: Value, *args: Value, unsafe: Value = False
) -> Value:
    if unsafe is not False:
        attributes.put_directly(m, module, name, UNKNOWN)
    return module
