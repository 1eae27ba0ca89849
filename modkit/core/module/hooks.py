"""Forward hooks, which see every call of a module on concrete arrays."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import jax

from modkit.core.graph.watches import Watch
from modkit.core.state.arguments import packed
from modkit.core.state.host_reports import Report, send
from modkit.core.state.ownership import TOP
from modkit.errors import StateError


class Hook:
    """A registered hook. ``remove()``, or the end of a ``with`` block, takes it off again."""

    def __init__(self, function: Callable[..., object], module: Any) -> None:
        self.function = function
        self._module: Callable[[], Any] = weakref.ref(module)

    def remove(self) -> None:
        """Take the hook off its module. Doing it again does nothing."""
        if (module := self._module()) is not None:
            module._hooks = tuple(hook for hook in module._hooks if hook is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def run_hooks(module: Any, args: tuple[Any, ...], output: Any) -> None:
    """Call the module's hooks now, or under a transform once the arrays have been computed."""
    arrays, rebuild = packed((args, output))
    # JAX's caches keep `deliver`, and must not keep a model alive.
    find = weakref.ref(module) if module._owner is TOP else lambda held=module: held

    def deliver(*values: Any) -> None:
        observed, (inputs, result) = find(), rebuild(values)
        for hook in observed._hooks if observed is not None else ():
            answer = hook.function(observed, inputs, result)
            if isinstance(answer, jax.Array) and answer is not result:
                raise StateError(
                    f"a forward hook of {type(observed).__name__} returned an array, but hooks "
                    "only observe. To change the output, use mk.patch."
                )

    send(Report(arrays, deliver))


@contextmanager
def refusing_reads(watches: Iterable[Watch]) -> Iterator[None]:
    """Raise if the hooks that run in the block change something that a loss reads."""
    steady = [watch for watch in watches if watch.holds()]
    yield
    if moved := next((watch for watch in steady if not watch.holds()), None):
        raise StateError(
            f"the loss reads {moved.path!r}, which a forward hook fills, or an outer mk.capture. "
            "That happens after the loss, so it sees an earlier call's values, with no gradient. "
            "Open `with mk.capture(model, pattern) as seen:` inside the loss function."
        )
