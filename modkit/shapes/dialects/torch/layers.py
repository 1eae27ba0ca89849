"""``torch.nn`` and ``torch.nn.functional``, for which the source of modkit's layers answers.

Each class derives from modkit's of the same name. This file converts what goes in and what comes
out, and allows for the calls that PyTorch accepts and modkit refuses.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.shapes.dialects.modkit.cells import Cell, traced_arguments
from modkit.shapes.dialects.torch.module import MODULE, as_torch
from modkit.shapes.dialects.torch.packing import Packed
from modkit.shapes.dialects.torch.tensors import TORCH, reworded
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import ABSENT, OPEN, Class, Function, Instance, Partial
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, calls, external, imports, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass
from modkit.shapes.rules import dispatch
from modkit.shapes.rules.op import Op
from modkit.shapes.state.escape import escape
from modkit.shapes.state.failures import Failure

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

# These are matched against a layer's or a function's name, in lower case and without underscores.
_ANY_RANK = re.compile(r"dropout[23]d|featurealpha")
_ANY_DTYPE = re.compile(r"interpolate|upsampl|pool|^l1loss")
_BROADCASTS = re.compile(
    r"(mse|l1|huber|poissonnll|gaussiannll|hingeembedding|softmargin)loss|kldiv"
)
_KEEPS_SIZES = re.compile(r"^(?!avgpool1d).*pool")

_BAD_SIZES = re.compile(
    r"cannot split|cannot resize|at most half|integer for (in|out)_(features|channels), got \d+\.\d"
)
"""The only errors about arguments, and not inputs, that PyTorch is known to raise too."""
_MAKES_WEIGHTS = re.compile(r"^\w+(?= needs integer sizes)")
_ACCEPTED = re.compile(
    r"convtranspose.* leaves no output|pad.* (crop away a whole|'circular' mode, got .*-)"
    r"|an input of shape \(\) lacks|^(linear|multihead).*bias of shape .*, got \((1,|1, .*)?\)"
    r"|^(marginranking|cosineembedding).*\b1[,)]|^(batchnorm|instancenorm|crossentropy|nll|ctc)"
    r".*(bias|weights?|running_\w+|lengths) of .*, got \((.*, .*)?\)"
)
"""A name and an error that PyTorch may not raise. It allows some empty results, broadcasts some
biases and targets, and of some coefficients only counts the elements."""
_PASSING_ON: dict[str, dict[str, Callable[..., Value]]] = {
    "Identity": {"forward": lambda m, self, input: input},
    **{
        name: {"_checked": lambda m, self, item: item}  # They hold more kinds than modkit's do.
        for name in ("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
    },
}
_PRIVATE_STEPS = {"_conv_forward", "_sa_block", "_mha_block", "_ff_block"}
_TENSOR_FUNCTIONS = {"relu", "sigmoid", "tanh", "softmax", "log_softmax"}
_LAZY = re.compile(r"Lazy(Linear|\w+(\d)d)")


def lookup(m: Machine, dotted: str) -> Value:
    """The layer or the function of this name, if modkit has one."""
    home, _, name = dotted.rpartition(".")
    if home == "torch.nn.functional":
        return _function(m, name.removesuffix("_"))
    if home != "torch.nn":
        return ABSENT
    if lazy := _LAZY.fullmatch(name):
        forward = partial(_run_lazy, lazy[1], -1 if lazy[2] is None else 1)
        CLASSES[dotted] = NativeClass({"__init__": _keep_arguments, "forward": forward}, (MODULE,))
    elif type(ours := _ours(m, "modkit.nn", name)) is Class and ours.is_module:
        methods: dict[str, Callable[..., Value]]
        methods = {"__init__": partial(_construct, name), "forward": partial(_forward, name)}
        bases, protocol = (f"modkit.nn.{name}", MODULE), CLASSES[MODULE].protocol
        CLASSES[dotted] = NativeClass(_PASSING_ON.get(name, methods), bases, protocol)
    return external.named(m, dotted) if dotted in CLASSES else ABSENT


def _ours(m: Machine, home: str, name: str) -> Value:
    module = m.modules.read(home)
    return imports.member(m, module, name) if module else ABSENT


def _function(m: Machine, name: str) -> Value:
    if name in _TENSOR_FUNCTIONS:
        return External(f"torch.{name}")
    if name in ("upsample_nearest", "upsample_bilinear"):
        return Partial(_function(m, "interpolate"), mode=name.partition("_")[2])
    function = _ours(m, "modkit.nn.functional", "interpolate" if name == "upsample" else name)
    known = type(function) is Function
    return Builtin(partial(_answer, name, function, ()), starred=True) if known else ABSENT


def _answer(
    name: str,
    function: Value,
    receiver: Sequence[Value],
    m: Machine,
    /,
    *given: Value,
    **named: Value,
) -> Value:
    """Run one of modkit's functions or methods in place of PyTorch's."""
    key = name.lower().replace("_", "")
    args = [named.pop("input"), *given] if "input" in named else list(given)
    if _ANY_RANK.match(key) and args:
        return args[0]
    target = (*args[1:2], named.get("target"))[0]
    if args and type(target) is Array and _BROADCASTS.search(key):
        op = Op(m, name, TORCH)
        both = external.run(m, lambda m, *xs: dispatch.apply("torch.sub", op, *xs), args[0], target)
        both = both if type(both) is Array else unknown_array(library=TORCH)
        args[:2] = [both.replace(meaning=getattr(args[0], "meaning", "")), both]
        named.pop("target", None)
    if key == "onehot":
        count = (*args[1:], named.pop("num_classes", -1))[0]
        args[1:] = [dims.unknown_size() if count == -1 else count]
    if key in ("batchnorm", "instancenorm"):  # modkit writes statistics only into buffers.
        args[1:3] = [Cell(JAX.adopt(x), "Buffer") if type(x) is Array else x for x in args[1:3]]
    first = args[0] if args and type(args[0]) is Array else None
    if first and first.dtype.kind != "f" and (_ANY_DTYPE.search(key) or name.startswith("conv")):
        args = [x.replace(dtype=dtypes.ANY) if type(x) is Array else x for x in args]
    try:
        values, keywords = traced_arguments(m, args, named)
        result = calls.call(m, function, [*receiver, *values], keywords)
    except Failure as failure:
        error = failure.error
        if len(failure.chain) > len(m.chain()):
            raise  # It comes from the user's own layer, inside this one.
        told = f"{key} {error.message}"
        is_argument = error.kind in (ArgumentError, ArgumentTypeError)
        if (is_argument and not _BAD_SIZES.search(told)) or _ACCEPTED.search(told):
            return escape(m, *receiver)
        error.message = reworded(_MAKES_WEIGHTS.sub(name, error.message))
        raise
    return _like(first, as_torch(m, result))


def _like(first: Array | None, result: Value) -> Value:
    """A result with the width of the first input's dtype, which JAX may have narrowed."""
    if type(result) is tuple:
        return (*(_like(first, item) for item in result[:1]), *result[1:])
    if first and type(result) is Array and result.dtype.kind in (first.dtype.kind, "?"):
        return result.replace(dtype=first.dtype)
    return result


def _our_method(m: Machine, name: str, method: str) -> Value:
    ours = _ours(m, "modkit.nn", name)
    return ours.find(method) if type(ours) is Class else UNKNOWN


def _as_size(value: Value) -> Value:
    """NumPy's integers, such as ``np.array(shape).prod()``, are arrays to the checker."""
    is_integer = type(value) is Array and not value.shape and value.dtype.kind in "iu"
    return dims.unknown_size() if is_integer else value


def _construct(name: str, m: Machine, self: Instance, /, *args: Value, **named: Value) -> None:
    start = _our_method(m, name, "__init__")
    if type(start) is not Function:
        return
    positional, by_name = (
        [each.arg for each in group] for group in (start.node.args.args, start.node.args.kwonlyargs)
    )
    if "batch_first" in by_name:  # In PyTorch it has a default, and can be given by position.
        named |= dict(zip(by_name, args[len(positional) - 1 :], strict=False))
        named.setdefault("batch_first", UNKNOWN if OPEN in named else False)
        args = args[: len(positional) - 1]
    args, named = tuple(map(_as_size, args)), {k: _as_size(v) for k, v in named.items()}
    named.pop("device", None)
    if named.pop("dtype", None) is not None:
        named["dtype"] = dtypes.ANY_FLOAT
    _answer(name, start, (self,), m, *args, **named)
    if _KEEPS_SIZES.search(name.lower()):  # modkit turns an integer into one for each axis.
        given = start.defaults | dict(zip(positional[1:], args, strict=False)) | named
        given["stride"] = (
            given.get("kernel_size") if given.get("stride") is None else given["stride"]
        )
        for size in given.keys() & self.attrs.keys() if OPEN not in named else ():
            m.heap.set(self.attrs, size, given[size])


def _forward(name: str, m: Machine, self: Instance, /, *args: Value, **named: Value) -> Value:
    if any(_PRIVATE_STEPS & cls.scope.keys() for cls in self.cls.mro if _is_users(cls)):
        return UNKNOWN
    if args and type(args[0]) is Packed:
        return args[0].through(
            lambda x: _forward(name, m, self, x, *args[1:], **named), self.attrs.get("batch_first")
        )
    forward = _our_method(m, name, "forward")
    has_state = any(self.attrs.get(each) is not None for each in ("weight", "running_mean"))
    with _unknown(m, self, [] if has_state else ["num_features", "num_channels"]):
        return _answer(name, forward, (self,), m, *args, **named)


def _is_users(cls: Class) -> bool:
    return not cls.scope.module.is_library


@contextmanager
def _unknown(m: Machine, layer: Instance, names: list[str]) -> Iterator[None]:
    """Hide some attributes of a layer. A norm with no state ignores its number of channels."""
    hidden = {name: layer.attrs[name] for name in names if name in layer.attrs}
    for name in hidden:
        m.heap.set(layer.attrs, name, dims.unknown_size())
    try:
        yield
    finally:
        for name, value in hidden.items():
            m.heap.set(layer.attrs, name, value)


def _keep_arguments(m: Machine, self: Instance, /, *args: Value, **named: Value) -> None:
    m.heap.set(self.attrs, "<build>", Partial(None, *args, **named))


def _run_lazy(name: str, axis: int, m: Machine, self: Instance, x: Value) -> Value:
    """A lazy layer acts as one that was built for this input."""
    given = attributes.get(m, self, "<build>")
    if type(given) is not Partial or type(x) is not Array or ("Conv" in name and not x.rank):
        return UNKNOWN
    axis = -int(name[-2]) - 1 if "Conv" in name or "Instance" in name else axis
    size = sequences.index(m, x.shape, axis)
    layer = m.call(external.named(m, f"torch.nn.{name}"), size, *given.args, **given.kwargs)
    attributes.put_directly(m, layer, "training", attributes.get(m, self, "training"))
    return m.call(layer, x)
