"""``ModuleHolder``: a shared, typed, compiled handle to a module."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import GenericAlias, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ForwardRef,
    ParamSpec,
    Self,
    TypeVar,
    get_args,
    get_origin,
    overload,
)

from typing_extensions import evaluate_forward_ref

from modkit.core.graph import pytree
from modkit.core.jit.call import CompiledCall
from modkit.core.jit.donation import Donation
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.module import error_hints
from modkit.core.module.base import Module
from modkit.core.module.call_types import StandsFor
from modkit.core.objects import HolderBase
from modkit.core.state import invalidation
from modkit.core.state.ownership import Level, current_owner, is_eager, owns
from modkit.errors import ArgumentTypeError, EmptyHolderError, StateError

M = TypeVar("M", bound=Module, covariant=True)
P = ParamSpec("P")
R = TypeVar("R")

_OWN_NAMES = ("compiled", "empty", "is_empty", "reset")


def _forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


class _HolderAlias(GenericAlias):
    """``ModuleHolder[MLP]``, which tells its instance of ``MLP`` before ``__init__`` needs it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kind: Any = self.__origin__
        holder = kind.__new__(kind)
        object.__setattr__(holder, "__orig_class__", self)
        holder.__init__(*args, **kwargs)
        return holder


class ModuleHolder(HolderBase, StandsFor[M]):
    """Calls a module compiled, and otherwise stands in for it.

    ``ModuleHolder(module)`` wraps a module. Given ``class Net(ModuleHolder[MLP])``, ``Net(*args)``
    also builds an ``MLP``, and ``Net(other_net)`` shares that holder's module.
    """

    _module: M | None
    _calls: dict[Hashable, CompiledCall]
    _owner: Level

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "forward" in vars(cls):
            raise ArgumentTypeError(
                f"{cls.__name__} is a holder, whose call would ignore its forward. Derive it from "
                "mk.Module, or move forward to the module that it holds."
            )
        pytree.register(cls)

    @overload
    def __init__(self, module: M, /) -> None: ...
    @overload
    def __init__(self, holder: ModuleHolder[M], /) -> None: ...
    @overload
    def __init__(self, /, *args: Any, **kwargs: Any) -> None: ...
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        declared = self._declared()
        given = args[0] if len(args) == 1 and not kwargs else None
        inner = given._module if isinstance(given, HolderBase) else given
        if isinstance(inner, declared or Module) or (
            isinstance(given, HolderBase) and inner is None
        ):
            self._hold(inner)
        elif declared is None or declared is Module:
            raise ArgumentTypeError(_not_a_module(self, args))
        else:
            try:
                self._hold(declared(*args, **kwargs))
            except TypeError as error:
                if isinstance(inner, Module):
                    raise ArgumentTypeError(self._mismatch(inner)) from error
                raise

    @classmethod
    def empty(cls) -> Self:
        """A holder with no module."""
        return cls.__new__(cls)

    def is_empty(self) -> bool:
        """Whether it holds no module."""
        return self._module is None

    def __bool__(self) -> bool:
        return self._module is not None

    def get(self) -> M:
        """The module itself. ``holder.get()(x)`` is the eager call, for a debugger."""
        if self._module is None:
            raise EmptyHolderError(f"this {type(self).__name__} is empty: it holds no module")
        if not is_eager():
            invalidation.note_use(self, self._owner)
        return self._module

    def reset(self, module: Module | ModuleHolder[Module] | None = None) -> None:
        """Let go of the module and its compiled code, and hold ``module`` if one is given."""
        inner = module._module if isinstance(module, HolderBase) else module
        if inner is not None and not isinstance(inner, self._declared() or Module):
            raise ArgumentTypeError(self._mismatch(inner))
        if not owns(self._owner):
            raise StateError("reset a holder outside of any transform")
        self._hold(inner)
        invalidation.structure_changed(self)

    def clone(self) -> Self:
        """A holder of the same class, around an independent copy of the module."""
        return self._around(self.get().clone())

    def compiled(
        self, method: Callable[Concatenate[M, P], R], donate: str | Sequence[str] = ()
    ) -> Callable[P, R]:
        """Another method, or any function of the module, compiled as ``forward`` is.

        Args:
            method: A function that takes the module first, such as ``MLP.encode``.
            donate: The name of a parameter of ``method``, or several. The memory of the arrays
                passed there is reused for the results, so that a cache is updated in place. Those
                arrays cannot be used after the call.
        """
        if not callable(method):
            raise ArgumentTypeError(
                f"pass the method of the class, as in MLP.encode, got {method!r}"
            )
        if isinstance(method, MethodType) and method.__self__ is self.get():
            raise ArgumentTypeError(f"pass the method of the class: {method.__qualname__}")

        donated = Donation(method, donate).names

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = self._compiled(method, donated).run(args, kwargs)
            return result

        return call

    def _compiled(self, function: Callable[..., Any], donate: tuple[str, ...] = ()) -> CompiledCall:
        module, key = self.get(), (function, donate) if donate else function
        if key not in self._calls:
            target = getattr(type(module), "forward", None) if function is _forward else function
            name = getattr(target, "__qualname__", type(module).__name__)
            log, donation = RecompileLog(name, target), Donation(function, donate)
            self._calls[key] = CompiledCall(module, function, log, donation)
            for stale in [f for f in self._calls if f is not _forward][:-32]:
                del self._calls[stale]
        return self._calls[key]

    def _hold(self, module: object) -> None:
        vars(self).update(_module=module, _calls={}, _flat=None)

    def _around(self, module: object) -> Self:
        twin = type(self).__new__(type(self))
        if "__orig_class__" in vars(self):
            vars(twin)["__orig_class__"] = vars(self)["__orig_class__"]
        twin._hold(module)
        return twin

    def _declared(self) -> type[Module] | None:
        held = held_type(vars(self).get("__orig_class__", type(self)))
        kind = get_origin(held) or held
        return kind if isinstance(kind, type) and issubclass(kind, Module) else None

    def _mismatch(self, given: object) -> str:
        wanted = (self._declared() or Module).__name__
        return f"{type(self).__name__} holds a {wanted}, got a {type(given).__name__}"

    def __copy__(self) -> Self:
        return self._around(self._module)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._around(copy.deepcopy(self._module, memo))

    def __getstate__(self) -> tuple[M | None]:
        return (self._module,)

    def __setstate__(self, state: tuple[M | None]) -> None:
        self._hold(state[0])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(dir(self._module) if self else ())})

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}({self._module!r})" if self else f"{name}.empty()"

    if not TYPE_CHECKING:  # StandsFor gives checkers the module's own signatures for these

        def __class_getitem__(cls, item):
            return _HolderAlias(cls, item)

        def __new__(cls, /, *args, **kwargs):
            holder = object.__new__(cls)
            vars(holder)["_owner"] = current_owner()
            holder._hold(None)
            return holder

        def __call__(self, /, *args, **kwargs):
            if not is_eager():
                return self.get()(*args, **kwargs)
            call = self._calls.get(_forward) or self._compiled(_forward)
            return call.dispatch(args, kwargs)

        def __getattr__(self, name):
            if name.startswith("__") and name.endswith("__"):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            module = self.get()
            value = getattr(module, name)
            if not (isinstance(value, MethodType) and value.__self__ is module):
                return value

            @functools.wraps(value)
            def method(*args, **kwargs):
                result = value(*args, **kwargs)
                return self if result is module else result

            return method

        def __setattr__(self, name, value):
            if name == "__orig_class__" or isinstance(getattr(type(self), name, None), property):
                object.__setattr__(self, name, value)
            elif hasattr(type(self), name) and not hasattr(ModuleHolder, name):
                raise ArgumentTypeError(
                    f"{type(self).__name__}.{name} is the holder class's own, and would hide the "
                    "new value. Make it an attribute of the module."
                )
            else:
                setattr(self.get(), name, value)

        def __delattr__(self, name):
            delattr(self.get(), name)

        def __getitem__(self, key):
            return self.get()[key]

        def __setitem__(self, key, value):
            self.get()[key] = value

        def __delitem__(self, key):
            del self.get()[key]

        def __contains__(self, item):
            return item in self.get()

        def __len__(self):
            return len(self.get())

        def __iter__(self):
            return iter(self.get())


class _Unambiguous:
    """A holder's own method, refused where the module has something of the same name."""

    def __init__(self, name: str, method: Any) -> None:
        self._name, self._method = name, method

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is not None and hasattr(holder._module, self._name):
            raise ArgumentTypeError(
                f"both the holder and {type(holder._module).__name__} define {self._name!r}. Write "
                f"holder.get().{self._name} for the module's, or mk.ModuleHolder.{self._name}"
                "(holder) for the holder's."
            )
        return self._method.__get__(holder, owner)


for _name in _OWN_NAMES:
    setattr(ModuleHolder, _name, _Unambiguous(_name, vars(ModuleHolder)[_name]))
pytree.register(ModuleHolder)


def _not_a_module(holder: object, args: tuple[Any, ...]) -> str:
    name = type(holder).__name__
    if args and callable(args[0]) and not isinstance(args[0], Module | HolderBase):
        return f"{name} takes a module, got {error_hints.not_a_module(args[0])}"
    return (
        f"{name} takes one module, got ({', '.join(type(arg).__name__ for arg in args)}). To have "
        "it build the module, declare `class Net(mk.ModuleHolder[YourModule])`."
    )


def module_of(model: Module | ModuleHolder[Module]) -> Module:
    """The module itself, for functions that take a module or a holder."""
    if not isinstance(model, Module | ModuleHolder):
        raise ArgumentTypeError(
            f"expected a module or a holder, got {error_hints.not_a_module(model)}"
        )
    return model.get() if isinstance(model, ModuleHolder) else model


def held_type(kind: Any) -> Any:
    """The ``M`` that a holder class or alias declares, type arguments included, or else None."""
    cls = get_origin(kind) or kind
    if not (isinstance(cls, type) and issubclass(cls, ModuleHolder)):
        return None
    if cls is ModuleHolder:
        return next(iter(get_args(kind)), None)
    bases = vars(cls).get("__orig_bases__", cls.__bases__)
    held: Any = next((held for held in map(held_type, bases) if held is not None), None)
    if isinstance(held, str | ForwardRef):
        reference = ForwardRef(held) if isinstance(held, str) else held
        held = evaluate_forward_ref(reference, globals=vars(sys.modules[cls.__module__]))
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(kind), strict=False))
    if isinstance(held, TypeVar):
        return given.get(held, held)
    free = getattr(held, "__parameters__", ()) if get_origin(held) else ()
    return held[tuple(given.get(variable, variable) for variable in free)] if free else held
