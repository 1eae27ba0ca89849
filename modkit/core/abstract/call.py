"""Runs a model on types in place of arrays. It computes nothing and changes nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from modkit import kernels
from modkit.core.abstract.symbolic_sizes import Assumptions, settle
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.jit.compiler import Binding, Compiler, Outcome
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.module.base import Module
from modkit.core.objects import HolderBase, ModuleBase, owned_parts
from modkit.core.state.arguments import ARRAY, Layout, Packer, Tables, is_tensor, unpack
from modkit.core.state.cells import Cell
from modkit.core.state.string_ids import EncodedStrings
from modkit.errors import ArgumentError, ArgumentTypeError, StateError
from modkit.tracing.recording import muted
from modkit.types import (
    DenseTensor,
    SparseCooTensor,
    SparseCsrTensor,
    StringTensor,
    TensorType,
    type_of,
)

_RANDOM_STATE = jax.ShapeDtypeStruct((3,), np.uint32)


@dataclass(frozen=True)
class AbstractCall:
    """A model's call, traced but not run: its program, its inputs and the types of its results."""

    program: Callable[[Sequence[jax.Array], jax.Array, Sequence[jax.Array]], Outcome]
    """The call as a pure function of the cells' arrays, the random state and the inputs."""
    cells: list[Cell]
    inputs: list[jax.ShapeDtypeStruct]
    traced: jax.stages.Traced
    outcome: Outcome
    """The call's outcome, with a ``ShapeDtypeStruct`` for each array."""
    compiler: Compiler[None]
    assumed: Assumptions

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        """The call's result, with these arrays in place of its own."""
        return self.compiler.binding.result(Outcome(list(arrays), [], [], self.outcome.manifest))

    @property
    def result(self) -> Any:
        """The call's result, with a ``TensorType`` for each tensor."""
        packer = Packer(is_leaf=is_tensor)
        layout = packer.pack(self.rebuild(self.outcome.arrays))
        return unpack(layout, list(map(TensorType.of, packer.arrays)), packer.objects)


def trace_abstractly(
    model: Module | ModuleHolder[Module],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    function: Callable[..., Any] | None = None,
    derivatives: kernels.Derivatives = "none",
    example: Mapping[str, int] | None = None,
) -> AbstractCall:
    """Trace ``function(module, *args, **kwargs)``, by default the call, as a holder would.

    An array, a ``ShapeDtypeStruct`` or a ``TensorType`` stands for any array of its type. With
    named axes the function may be traced several times: see ``settle``, which takes ``example``.
    """
    module = module_of(model)
    names: list[str] = []

    def build(compiler: Compiler[None], layout: Layout | None) -> Callable[..., Outcome]:
        return partial(compiler.trace, compiler.binding, layout, derivatives=derivatives)

    def attempt(assumed: Assumptions) -> AbstractCall:
        log = RecompileLog(type(module).__name__, None)
        compiler = Compiler(module, function or operator.call, build, log, lambda _: None)
        packer = _StandIns(jax.export.SymbolicScope(assumed), compiler.tables)
        layout = packer.pack((tuple(args), dict(kwargs)))
        names[:] = packer.names

        def trace(program: Any, binding: Binding[None]) -> AbstractCall:
            cells = binding.cells
            values = [jax.ShapeDtypeStruct(cell.shape, cell.dtype) for cell in cells]
            with muted():
                traced = jax.jit(program).trace(values, _RANDOM_STATE, packer.arrays)
            outcome = traced.out_info
            return AbstractCall(program, cells, packer.arrays, traced, outcome, compiler, assumed)

        return compiler.run(layout, packer.objects, trace)

    try:
        return settle(attempt, lambda found: type_of(found.outcome.arrays), example or {})
    except Exception as error:
        if all(type(leaf) is int for leaf in jax.tree.leaves((args, kwargs))):
            error.add_note("An input is an array, or a type: mk.TensorType(jnp.float32, shape).")
        elif names and not isinstance(error, ArgumentError | StateError):
            error.add_note(
                f"A named axis stands for every size. If it must be a multiple, say so, as in "
                f"'16*{names[-1]}'; if it must have one size, give that."
            )
        raise


def has_tensor_type(value: object) -> bool:
    """Whether a ``TensorType`` stands anywhere in the arguments of a call."""
    if isinstance(value, TensorType | type):
        return isinstance(value, TensorType)
    return not isinstance(value, ModuleBase | HolderBase) and any(
        has_tensor_type(part) for _, part in owned_parts(value)
    )


class _StandIns(Packer):
    """Packs a ``ShapeDtypeStruct`` for every tensor, or type of one."""

    def __init__(self, scope: jax.export.SymbolicScope, tables: Tables) -> None:
        super().__init__(tables=tables)
        self._scope = scope
        self.names: list[str] = []

    def pack(self, node: Any) -> Layout:
        if isinstance(node, TensorType):
            return self.pack(self._stand_in(node))
        if isinstance(node, jax.ShapeDtypeStruct):
            self.arrays.append(node)
            return ARRAY
        layout = super().pack(node)
        if layout is ARRAY:
            array = self.arrays[-1]
            weak = getattr(array, "weak_type", False)
            self.arrays[-1] = jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=weak)
        return layout

    def _stand_in(self, tensor: TensorType) -> object:
        if tensor.shape is None or tensor.element.dtype is None:
            raise ArgumentError(f"a model needs a type with an element and a shape, got {tensor}")
        shape = tuple(map(self._size, tensor.shape))
        if tensor.kind is StringTensor:
            tables = tuple(self._tables())
            if not tables:
                raise ArgumentTypeError(f"only a model with an mk.Vocabulary takes a {tensor}")
            return EncodedStrings((jax.ShapeDtypeStruct(shape, np.int32),) * len(tables), tables)
        dtype: Any = jax.dtypes.canonicalize_dtype(tensor.element.dtype, allow_extended_dtype=True)
        if tensor.kind is DenseTensor:
            return jax.ShapeDtypeStruct(shape, dtype)
        if tensor.kind in (SparseCooTensor, SparseCsrTensor):
            from jax.experimental import sparse  # slow to import

            form = "bcoo" if tensor.kind is SparseCooTensor else "bcsr"
            batch = {"n_batch": len(shape) - 2} if form == "bcsr" else {}
            return jax.eval_shape(partial(sparse.empty, shape, dtype, "int32", form, **batch))
        raise ArgumentTypeError(f"a type cannot stand for a {tensor.kind.__name__}: pass one")

    def _size(self, axis: int | str) -> Any:
        if isinstance(axis, int):
            return axis
        try:
            (size,) = jax.export.symbolic_shape(axis, scope=self._scope)
        except ValueError:
            raise ArgumentError(
                f"an axis is a size, a name like 'batch' or a sum like '2*n + 1', got {axis!r}"
            ) from None
        self.names += [axis] if axis.isidentifier() else []
        return size
