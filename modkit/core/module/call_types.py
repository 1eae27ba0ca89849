"""What type checkers know of a module's call and of a holder's delegation, with no plugin.

Both base classes are empty at run time. Calls and subscripts are declared as descriptors that match
their owner against a protocol and return the whole method found there. That keeps overloads and
type variables, where a ``ParamSpec`` would keep only the first overload.
"""

from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

M_co = TypeVar("M_co", covariant=True)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FunctionType, MethodType

    # With no bound, mypy infers the method from the call's surroundings and rejects
    # `map(model, xs)`; with `Callable`, it can crash. The first is mypy's name, the rest Pyright's.
    Method = TypeVar("Method", bound="function | FunctionType | MethodType", covariant=True)  # noqa: F821
    T = TypeVar("T")

    def _refined(method: T) -> T:
        """Marks a method that the plugin replaces: mypy offers it only those with a decorator."""

    class _Forwards(Protocol[Method]):
        @property
        def forward(self) -> Method: ...

    class _Indexes(Protocol[Method]):
        @property
        def __getitem__(self) -> Method: ...

    class _Delegate:
        # Without this, a module is no match for a type variable whose bound is `Callable`.
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    class _ModuleCall(_Delegate):
        @overload
        def __get__(self, module: _Forwards[Method], owner: Any, /) -> Method: ...
        @overload
        def __get__(self, module: object, owner: Any, /) -> Callable[..., Any]: ...
        def __get__(self, module: Any, owner: Any, /) -> Any: ...

    class _HolderCall(_Delegate):
        @overload
        def __get__(self, holder: "StandsFor[_Forwards[Method]]", owner: Any, /) -> Method: ...
        @overload
        def __get__(self, holder: object, owner: Any, /) -> Callable[..., Any]: ...
        def __get__(self, holder: Any, owner: Any, /) -> Any: ...

    class _HolderIndex(_Delegate):
        @overload
        def __get__(self, holder: "StandsFor[_Indexes[Method]]", owner: Any, /) -> Method: ...
        @overload
        def __get__(self, holder: object, owner: Any, /) -> Callable[[Any], Any]: ...
        def __get__(self, holder: Any, owner: Any, /) -> Any: ...


class CallsForward:
    """Gives ``module(...)`` the signature of ``module.forward``."""

    __slots__ = ()

    if TYPE_CHECKING:
        __call__ = _ModuleCall()


class StandsFor(Generic[M_co]):
    """Gives a holder the call, the items and the attributes of its module."""

    __slots__ = ()

    if TYPE_CHECKING:
        __call__ = _HolderCall()
        forward = _HolderCall()
        __getitem__ = _HolderIndex()

        def __getattr__(self, name: str) -> Any: ...
        def __contains__(self, item: object, /) -> bool: ...
        @_refined
        def __setattr__(self, name: str, value: Any) -> None: ...
        @_refined
        def __setitem__(self, key: Any, value: Any, /) -> None: ...
        @_refined
        def __delitem__(self, key: Any, /) -> None: ...
        @_refined
        def __len__(self) -> int: ...
        @_refined
        def __iter__(self: "StandsFor[Iterable[T]]") -> Iterator[T]: ...
