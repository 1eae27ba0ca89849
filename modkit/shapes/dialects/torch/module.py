"""``torch.nn.Module``, its parameters, and the wrappers and decorators that change no shape."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit import module as shared
from modkit.shapes.dialects.modkit.cells import Cell
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.dialects.torch.creation import target_dtype
from modkit.shapes.dialects.torch.tensors import INT64, TORCH
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.dialect import ModuleLibrary
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import (
    ABSENT,
    Class,
    Descriptor,
    Either,
    Function,
    Instance,
    Many,
    Maybe,
    Partial,
    Row,
    Text,
    is_module,
    is_sequence,
    row,
)
from modkit.shapes.domain.sources import own_nodes
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import attributes, comparisons, external
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, identity, ignore, implements
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.rules.op import sequence
from modkit.shapes.state.display import display
from modkit.shapes.state.escape import escape
from modkit.shapes.state.submodules import named_children, named_modules

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

MODULE = "torch.nn.Module"


def as_torch(m: Machine, value: Value) -> Value:
    """A value that modkit's source made, as PyTorch's own layer would have made it."""
    value = value.array if type(value) is Cell else value
    if type(value) is Array and value.library is JAX:
        return value.replace(dtype=INT64 if value.dtype.kind == "i" else None, library=TORCH)
    if type(value) in (tuple, Either):
        items = value.options if type(value) is Either else sequence(value)
        made = tuple(as_torch(m, item) for item in items)
        unchanged = all(a is b for a, b in zip(items, made, strict=True))
        return value if unchanged else made if type(value) is tuple else Either(made)
    if type(value) is Row and value.cls.scope.module.is_library:
        return row(value.cls, [as_torch(m, item) for item in value])
    if is_module(value) and value.cls.scope.module.name.startswith("modkit.nn."):
        twin = external.named(m, f"torch.nn.{value.cls.name}")
        return Instance(twin, value.attrs, value.origin) if type(twin) is Class else UNKNOWN
    return value


def _call(m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> Value:
    if m.frame.is_library:  # As when a TransformerEncoder calls the user's layer.
        args, kwargs = (
            tuple(as_torch(m, arg) for arg in args),
            {k: as_torch(m, v) for k, v in kwargs.items()},
        )
    return shared.METHODS["__call__"](m, self, *args, **kwargs)


@implements("torch.nn", "Parameter Buffer")
def _parameter(m: Machine, data: Value = UNKNOWN, *flags: Value, **options: Value) -> Value:
    """A parameter is a tensor against which broadcasting is always meant."""
    data = data.as_array() if isinstance(data, Unknown) else data
    if type(data) is not Array:
        return UNKNOWN if data is None else data
    return Array(data.shape, data.dtype, library=TORCH, deliberate=True)


def _register(
    m: Machine, self: Value, name: Value, *given: Value, persistent: Value = True, **named: Value
) -> None:
    value = next(iter((*given, *named.values())), UNKNOWN)
    attributes.put(m, self, name, _parameter(m, value) if type(value) is Array else value)


def _cast(m: Machine, self: Value, *args: Value, **named: Value) -> Value:
    """``half`` and its like. Each floating weight gets a floating dtype of unknown width."""
    for _, module in named_modules(self) if is_module(self) else ():
        for name, value in list(module.attrs.items()):
            array = value.array if type(value) is Cell else value
            if type(array) is Array and array.dtype.kind == "f":
                array = array.replace(dtype=dtypes.ANY_FLOAT)
                m.heap.set(
                    module.attrs, name, value.holding(array) if type(value) is Cell else array
                )
    return self


def _to(m: Machine, self: Value, *args: Value, **named: Value) -> Value:
    return _cast(m, self) if target_dtype((*args, named.get("dtype"))) else self


def _children(module: Instance) -> Iterator[tuple[str, Value]]:
    """PyTorch does not look for children in plain lists, and gives a shared one once."""
    firsts = {child: name for name, child in [*named_children(module)][::-1]}
    return (
        (n, child) for n, child in named_children(module) if firsts[child] == n and "." not in n
    )


def _registry(m: Machine, self: Instance) -> Value:
    """``_modules``: a container's own dict, or one whose writes set attributes."""
    if self.cls.find("_layers") is not ABSENT:
        m.heap.set(self.attrs, "_layers", self.attrs.get("_layers") or m.heap.new({}))
        return self.attrs["_layers"]
    pairs = m.call(attributes.get(m, self, "named_children"))
    entries = external.call_external(m, "builtins.dict", [pairs], {})
    m.views[id(entries)] = (entries, self)
    return entries


def _tensors(named: bool, m: Machine, self: Value, *args: Value, **options: Value) -> Value:
    tensor = unknown_array(library=TORCH)
    return python.iterator(m, [Many((Text(), tensor) if named else tensor, optional=True)])


def _hook(m: Machine, self: Value, hook: Value, *args: Value, **options: Value) -> Value:
    """A hook that returns something replaces the layer's input or output."""
    function = hook.function if type(hook) is Partial else hook
    only_reads = type(function) is Function and not any(
        isinstance(node, ast.Return) and node.value for node in own_nodes(function.node)
    )
    if not only_reads or type(function) is not Function or isinstance(function.node, ast.Lambda):
        attributes.put_directly(m, self, "forward", UNKNOWN)
    return escape(m, hook)


CLASSES[MODULE] = NativeClass(
    {
        "__call__": _call,
        "to": _to,
        **dict.fromkeys(("half", "float", "double", "bfloat16", "type"), _cast),
        **dict.fromkeys(("cpu", "cuda", "to_empty", "requires_grad_", "share_memory"), identity),
        **dict.fromkeys(("zero_grad", "compile"), ignore),
        **dict.fromkeys(("register_buffer", "register_parameter"), _register),
        **dict.fromkeys(("add_module", "register_module"), _register),
        **dict.fromkeys(("register_forward_hook", "register_forward_pre_hook"), _hook),
        **dict.fromkeys(("parameters", "buffers"), partial(_tensors, False)),
        **dict.fromkeys(("named_parameters", "named_buffers"), partial(_tensors, True)),
        "children": partial(shared.listed, _children, False),
        "named_children": partial(shared.listed, _children, True),
    },
    ("modkit.Module",),
    ModuleLibrary(arrays=TORCH, expose=lambda m, x: x if m.frame.is_library else as_torch(m, x)),
    {
        "_modules": Descriptor("property", Builtin(_registry)),
        **dict.fromkeys(("as_", "freeze", "unfreeze"), ABSENT),
    },
)


def _run_function(m: Machine, cls: Class, /, *args: Value, **kwargs: Value) -> Value:
    context = [Record()] if cls.find("setup_context") is ABSENT else []
    return m.call(attributes.get(m, cls, "forward"), *context, *args, **kwargs)


CLASSES["torch.autograd.Function"] = NativeClass(
    {}, attributes={"apply": Descriptor("classmethod", Builtin(_run_function, starred=True))}
)


@implements("torch.utils.checkpoint", "checkpoint", starred=True)
def _checkpoint(m: Machine, function: Value, /, *args: Value, **named: Value) -> Value:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    return m.call(function, *args, **{k: v for k, v in named.items() if k not in own})


@implements("torch", "_assert")
def _assert(m: Machine, condition: Value, message: Value) -> None:
    test = comparisons.truth(m, condition)
    if isinstance(test, Maybe):
        m.facts.assume(test, True)
    elif not test:
        given = getattr(m.frame.node, "args", [])
        compares = any(isinstance(node, ast.Compare) for arg in given for node in ast.walk(arg))
        is_rule = compares and m.frame.measured and m.frame.layer is not None
        m.fail(display(message), reportable=is_rule)


implements(
    "torch",
    """compile no_grad enable_grad inference_mode jit.script jit.ignore jit.unused jit.export
    compiler.disable fx.wrap amp.custom_fwd amp.custom_bwd""",
)(transparent)
implements("torch", "autocast amp.autocast cuda.amp.autocast", starred=True)(
    lambda m, *args, **options: Builtin(identity)
)
implements("torch", "jit.is_scripting jit.is_tracing onnx.is_in_onnx_export")(lambda m: False)
implements("torch.autograd", "Variable")(identity)
implements("torch.nn.parallel", "data_parallel")(
    lambda m, module, x, devices=None: m.call(module, x) if type(x) is Array else UNKNOWN
)
implements("torch.jit", "annotate")(lambda m, kind, value: value)
implements(
    "torch.nn",
    """DataParallel parallel.DistributedDataParallel SyncBatchNorm.convert_sync_batchnorm
    utils.weight_norm utils.spectral_norm utils.parametrizations.weight_norm
    utils.parametrizations.spectral_norm utils.parametrizations.orthogonal init.uniform_
    init.normal_ init.trunc_normal_ init.constant_ init.ones_ init.zeros_ init.eye_ init.dirac_
    init.xavier_uniform_ init.xavier_normal_ init.kaiming_uniform_ init.kaiming_normal_
    init.orthogonal_ init.sparse_""",
)(identity)


def _repeated(count: int, m: Machine, value: Value) -> Value:
    is_one = isinstance(value, Dim | float)
    return (value,) * count if is_one else tuple(value) if is_sequence(value) else UNKNOWN


for _count, _name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1):
    implements("torch.nn.modules.utils", _name)(partial(_repeated, _count))
