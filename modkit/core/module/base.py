"""``Module``, the base of every layer and model."""

from __future__ import annotations

import copy
import difflib
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from modkit import devices
from modkit.core.graph import moving, names, pytree
from modkit.core.graph.copying import copy_graph
from modkit.core.graph.state_dict import UnmatchedKeys, load, saved_cells
from modkit.core.module import error_hints, submodules
from modkit.core.module.attribute_checks import check_attribute, check_class, check_name
from modkit.core.module.call_types import CallsForward
from modkit.core.module.hooks import Hook, run_hooks
from modkit.core.module.intercepting import intercept
from modkit.core.module.layer_events import run_layer
from modkit.core.objects import ATOMS, HolderBase, ModuleBase
from modkit.core.state import call_stack, invalidation
from modkit.core.state.cells import Buffer, Parameter
from modkit.core.state.overrides import OVERRIDES, Overridable, block_of, overriding
from modkit.core.state.ownership import LOCK, TOP, Level, current_owner, is_eager, owns
from modkit.devices import DeviceLike as DeviceLike
from modkit.errors import ArgumentError, ArgumentTypeError, ModkitError, StateError
from modkit.tracing import text
from modkit.tracing.recording import RECORDER, rehearsing
from modkit.tracing.texts import attempted
from modkit.types.elements import ElementLike, is_element

M = TypeVar("M", bound="Module")
_ABSENT = object()
_SWITCHING: ContextVar[frozenset[int]] = ContextVar("switching", default=frozenset())
"""The modules whose ``train`` is under way: a child may refer back to its parent."""


class Module(ModuleBase, CallsForward):
    """A layer or a model. A subclass sets attributes in ``__init__`` and defines ``forward``.

    Arrays live in ``Parameter`` and ``Buffer`` attributes. Those, and other modules, may also
    be kept in lists, tuples, dicts and dataclasses.
    """

    __slots__ = ("__dict__", "__weakref__", "_flat", "_owner", "_surveyed")

    if TYPE_CHECKING:
        training: bool
        """Whether the module is in training mode, as the current thread sees it."""
    else:
        training = Overridable(True)
    _patches = Overridable(())
    _captures = Overridable(())
    _owner: Level
    _surveyed: bool
    """Whether a compiled call has walked this module. Until then, a change invalidates nothing."""
    _hooks: tuple[Hook, ...] = ()
    _parametrized: tuple[str, ...] = ()
    """The attributes that are computed by ``self.parametrizations``, and not stored."""
    _unnamed: ClassVar[tuple[str, ...]] = ()
    """The attributes that add no level to the names of what they hold."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if any(
            isinstance(slot, MemberDescriptorType)
            for b in cls.__mro__
            if b is not Module
            for slot in vars(b).values()
        ):
            raise ArgumentTypeError(f"{cls.__name__} has __slots__, which a module cannot track")
        check_class(cls)
        pytree.register(cls)

    @classmethod
    def _blank(cls, owner: Level) -> Self:
        module = object.__new__(cls)
        object.__setattr__(module, "_owner", owner)
        object.__setattr__(module, "_flat", None)
        object.__setattr__(module, "_surveyed", False)
        vars(module)["training"] = True
        return module

    if not TYPE_CHECKING:  # or checkers would let any attribute and any argument through

        def __new__(cls, *args, **kwargs):
            if (args or kwargs) and cls.__init__ is object.__init__:
                cure = error_hints.build_first(cls.__name__, *args)
                raise ArgumentTypeError(f"{cls.__name__}() takes no arguments{cure}")
            module = cls._blank(current_owner())
            if callers := call_stack.CALLERS.get():  # built in a forward, out of eval()'s reach
                vars(module)["training"] = getattr(callers[-1], "training", True)
            return module

        def __getattr__(self, name):
            if name in self._parametrized:
                return self.parametrizations[name].cell()
            if cure := error_hints.lacking(self, name):
                raise AttributeError(f"{type(self).__name__} has no {name!r}{cure}")
            return object.__getattribute__(self, name)  # fails again, maybe inside a property

        def __call__(self, /, *args, **kwargs):
            return self._call(args, kwargs)

        def __setattr__(self, name, value):
            check_name(self, name, value)
            self._set(name, value)

        def __delattr__(self, name):
            self._set(name, _ABSENT)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        eager = is_eager()
        if not eager:
            invalidation.note_use(self, self._owner)
        forward = getattr(self, "forward", None)
        if forward is None:
            near = difflib.get_close_matches("forward", dir(self), n=1)
            hint = f". Is {near[0]!r} misspelt?" if near else ""
            raise ArgumentTypeError(f"{type(self).__name__} has no forward method to call{hint}")
        token = call_stack.CALLERS.set((*call_stack.CALLERS.get(), self))
        try:
            if eager and RECORDER.get() is None:
                result = forward(*args, **kwargs)
            else:
                result = run_layer(self, forward, args, kwargs)
            if OVERRIDES.get():
                result = intercept(self, args, result)
        except Exception as error:
            _locate(error)
            raise
        finally:
            call_stack.CALLERS.reset(token)
        if self._hooks and not rehearsing():
            run_hooks(self, args, result)
        return result

    def _set(self, name: str, value: object) -> None:
        old = vars(self).get(name, _ABSENT)
        if block := block_of(self, name):
            old = block.values[id(self)]
        if isinstance(getattr(type(self), name, None), property):
            pass  # it stores nothing itself
        elif not owns(self._owner):
            if old is value and type(value) in ATOMS:
                return
            cure = "Keep changing state in an mk.Buffer, or return the value."
            if name == "training":
                cure = "Switch the mode before the call, or use `with mk.evaluating(model):`."
            raise StateError(
                f"setting {type(self).__name__}.{name} in compiled or transformed code would "
                f"happen only while it is traced. {cure}"
            )
        else:
            check_attribute(self, name, value)
        with LOCK:
            if value is _ABSENT:
                object.__delattr__(self, name)
            else:
                object.__setattr__(self, name, value)
            if self._owner is TOP and old is not value and is_eager():
                if self._surveyed:
                    invalidation.structure_changed()
                if invalidation.captured:
                    invalidation.clear_jax_caches_if_captured(_with_contents(self, old))

    def __copy__(self) -> Self:
        twin = self._blank(current_owner())
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy_graph(self, copy.copy, current_owner(), memo=memo)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_hooks"}

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all in it to training mode, or to evaluation mode."""
        if not isinstance(mode, bool):
            raise ArgumentTypeError(f"the mode is True or False, got {type(mode).__name__}")
        self._set("training", mode)  # also in a frozen dataclass
        token = _SWITCHING.set(above := _SWITCHING.get() | {id(self)})
        try:
            for child in self.children():
                if id(child) not in above:
                    child.train(mode)  # which a frozen backbone may override
        finally:
            _SWITCHING.reset(token)
        return self

    def eval(self) -> Self:
        """Switch to evaluation mode."""
        return self.train(False)

    def freeze(self) -> Self:
        """Stop training every parameter, and hold running statistics, which norms then use."""
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Train every parameter again, and let running statistics move."""
        return self._set_frozen(False)

    def _set_frozen(self, frozen: bool) -> Self:
        for cell in names.named_cells(self).values():
            if isinstance(cell, Parameter):
                cell.frozen = frozen
            elif isinstance(cell, Buffer) and cell.averaged:
                cell.held = frozen
        return self

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named ``""``, and every module under it, once each."""
        return names.named_modules(self)

    def modules(self) -> Iterator[Module]:
        """This module and every module under it, once each."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly under this one, once each."""
        seen: set[int] = set()
        for name, member in names.members(self):
            if isinstance(member, Module) and id(member) not in seen:
                seen.add(id(member))
                yield name, member

    def children(self) -> Iterator[Module]:
        """The modules directly under this one, without their names."""
        return (child for _, child in self.named_children())

    def named_parameters(self, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, frozen or not. A tied one comes once, under its first name."""
        cells = names.named_cells(self, recurse=recurse).items()
        return ((name, cell) for name, cell in cells if isinstance(cell, Parameter))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter, frozen or not, once each."""
        return (parameter for _, parameter in self.named_parameters(recurse))

    def named_buffers(self, recurse: bool = True) -> Iterator[tuple[str, Buffer]]:
        """Every buffer, persistent or not."""
        cells = names.named_cells(self, recurse=recurse).items()
        return ((name, cell) for name, cell in cells if isinstance(cell, Buffer))

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """Every buffer, persistent or not, once each."""
        return (buffer for _, buffer in self.named_buffers(recurse))

    def get_submodule(self, target: str) -> Any:
        """The module with this dotted name, such as ``"blocks.0.mlp"``; ``""`` is this one."""
        return submodules.find(self, target, Module)

    def set_submodule(self, target: str, module: Module | HolderBase, strict: bool = False) -> None:
        """Put ``module`` under this dotted name. With ``strict``, only in place of another."""
        if not isinstance(module, Module | HolderBase):
            raise ArgumentTypeError(
                f"takes a module, got {error_hints.not_a_module(module)}", op="set_submodule"
            )
        if target == "":
            raise ArgumentError("cannot replace the module itself", op="set_submodule")
        if strict or submodules.is_taken(self, target):
            self.get_submodule(target)
        submodules.put(self, target, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name, such as ``"blocks.0.mlp.weight"``."""
        return submodules.find(self, target, Parameter)

    def get_buffer(self, target: str) -> Buffer:
        """The buffer with this dotted name."""
        return submodules.find(self, target, Buffer)

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call ``function`` on every module, once each, children first."""
        seen = {id(self)}

        def visit(module: Module) -> None:
            for child in list(module.children()):
                if id(child) not in seen:
                    seen.add(id(child))
                    visit(child)
            function(module)

        visit(self)
        return self

    def to(
        self, device: DeviceLike | ElementLike | None = None, dtype: ElementLike | None = None
    ) -> Self:
        """Move every array to ``device``, and cast the floating ones. ``to(dtype)`` works too."""
        where: Any = device
        if dtype is None and is_element(where):
            where, dtype = None, where
        moving.move(self, None if where is None else devices.device(where), dtype)
        return self

    def state_dict(self) -> dict[str, jax.Array]:
        """The parameters and persistent buffers by name. Later training leaves it unchanged."""
        with LOCK:
            return {name: cell.value for name, cell in saved_cells(self).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Load arrays by name, or raise ``CheckpointError`` and change nothing."""
        return load(saved_cells(self), state_dict, strict, type(self).__name__)

    def clone(self) -> Self:
        """An independent copy, with the same ties, names and mode."""
        return copy.deepcopy(self)

    def as_(self, kind: type[M]) -> M | None:
        """This module if it is a ``kind``, or else None."""
        return self if isinstance(self, kind) else None

    def register_forward_hook(self, hook: Callable[[Any, tuple[Any, ...], Any], object]) -> Hook:
        """Call ``hook(module, args, output)`` after every call, on concrete arrays."""
        handle = Hook(hook, self)
        self._hooks = (*self._hooks, handle)
        return handle

    def extra_repr(self) -> str:
        """What ``repr`` shows beside the children: by default, the public plain attributes."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "training" and _is_plain(value)
        )

    def __repr__(self) -> str:
        return _outline(self, set())


pytree.register(Module)


@text.register
def _module_text(module: Module) -> str:
    options = attempted(module.extra_repr)
    return f"{type(module).__name__}({options})" if options else type(module).__name__


@text.register
def _holder_text(holder: HolderBase) -> str:
    return f"{type(holder).__name__}({text(holder._module)})"


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, np.generic) or (value is not None and type(value) in ATOMS)


def _outline(module: Module, above: set[int]) -> str:
    name, extra = type(module).__name__, module.extra_repr()
    if id(module) in above:
        return f"{name}(...)"
    children = [
        (f"({key}): " if key else "") + _outline(child, above | {id(module)})
        for key, child in names.members(module)
        if isinstance(child, Module)
    ]
    if not children:
        return f"{name}({extra})"
    body = "\n".join([extra, *children] if extra else children)
    return f"{name}(\n{textwrap.indent(body, '  ')}\n)"


def _locate(error: Exception) -> None:
    """Name the innermost running layer in an error that it raised."""
    if isinstance(error, ModkitError):
        error.place = error.place or call_stack.place()
    elif not any(note.startswith("in layer ") for note in getattr(error, "__notes__", ())):
        error.add_note(f"in layer {call_stack.place()}")
        error_hints.advise(error)


def _with_contents(module: Module, replaced: object) -> Iterator[object]:
    """The module's layers and cells, old and new: a jitted method may have used any of them."""
    former = Module._blank(TOP)
    vars(former)["replaced"] = replaced
    for root in module, former:
        yield from root.modules()
        yield from names.named_cells(root).values()


@contextmanager
def evaluating(model: Module | HolderBase) -> Iterator[None]:
    """Put the model in evaluation mode for a block, in the current thread alone.

    Afterwards each layer has its own mode again. Other threads never see the change, even those
    that are started inside the block.
    """
    root: Module = model.get() if isinstance(model, HolderBase) else model
    with overriding("training", [(module, False) for module in root.modules()]):
        yield
