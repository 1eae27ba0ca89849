"""Reports: what traced code has to tell the host, such as a bad id or a hook's arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.state import call_stack
from modkit.core.state.ownership import SCOPE, is_staging, level
from modkit.errors import IndexRangeError, ModkitError, Place
from modkit.types.tensor_array import DEFERRERS
from modkit.types.tensor_type import is_symbolic


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Report:
    """Arrays from traced code, and the function that is to receive their values."""

    arrays: Sequence[Any]
    deliver: Callable[..., None] = field(metadata={"static": True})
    """Called on the host with the arrays."""
    is_check: bool = field(default=False, metadata={"static": True})
    """Whether the first array says that all is well. If not, ``deliver`` raises."""
    is_due: Callable[[], bool] | None = field(default=None, metadata={"static": True})
    """For ``mk.capture``: whether the report has reached the scope that opened the block."""


def send(report: Report) -> None:
    """Deliver a report now if its arrays are known, or else whenever the traced code has run."""
    scope = SCOPE.get()
    traced = any(isinstance(array, jax.core.Tracer) for array in report.arrays)
    if (report.is_due and report.is_due()) or not (traced or is_staging()):
        report.deliver(*report.arrays)
    elif scope and scope.level == level():
        scope.reports.append(report)
    else:
        send_by_callback(report)


def send_by_callback(report: Report) -> None:
    """Send a report that cannot leave the program as an output, as under a bare transform."""
    scope = SCOPE.get()
    if scope and scope.trace:
        if scope.trace.inbox is None:
            scope.trace.inbox = []
        _call_back(report, partial(_post, scope.trace.inbox, report.deliver))
    elif not report.is_check:
        _call_back(report, report.deliver)


def _post(inbox: list[Callable[[], None]], deliver: Callable[..., None], *arrays: Any) -> None:
    inbox.append(partial(deliver, *arrays))


def _call_back(report: Report, deliver: Callable[..., None]) -> None:
    if not report.is_check:
        jax.debug.callback(deliver, *report.arrays)
        return

    # Under vmap a plain callback is unrolled, once for each example.
    @jax.custom_batching.custom_vmap
    def on_failure(*arrays: jax.Array) -> tuple[()]:
        jax.lax.cond(arrays[0].all(), lambda: None, lambda: jax.debug.callback(deliver, *arrays))
        return ()

    @on_failure.def_vmap
    def for_batch(size: int, batched: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
        pairs = zip(arrays, batched, strict=True)
        return on_failure(*(a if b else jax.lax.broadcast(a, (size,)) for a, b in pairs)), ()

    on_failure(*report.arrays)


def _raise_unless(make: Callable[..., Exception], place: Place | None, ok: Any, *seen: Any) -> None:
    failed = ~np.asarray(ok)  # with an axis for each vmap or scan that it came through
    if failed.any():
        error = make(*(np.asarray(value)[failed].flat[0] for value in seen))
        if isinstance(error, ModkitError):
            error.place = place
        raise error


def require(ok: jax.Array, make: Callable[..., Exception], *seen: jax.Array) -> None:
    """Raise ``make(*seen)`` unless ``ok``: at once, or after the compiled call has run."""
    if isinstance(ok, jax.core.Tracer) or not ok:
        send(Report((ok, *seen), partial(_raise_unless, make, call_stack.place()), is_check=True))


DEFERRERS.append(require)


def check(ok: jax.Array | bool, error: Exception) -> None:
    """Raise ``error`` unless all of ``ok`` holds: at once, or from the holder or the Trainer.

    Under a ``jax.jit`` of the user's nobody can raise, so the caller must also yield NaN.
    """
    require(jnp.all(ok), partial(copy.copy, error))


def check_range(
    ids: jax.Array, size: int, what: str, *, op: str | None = None, ignore: int | None = None
) -> jax.Array:
    """Check that each id is in ``[0, size)`` or is ``ignore``; return a mask of those that are."""
    limits = np.iinfo(ids.dtype)  # a bound that the dtype cannot hold would wrap around
    if is_symbolic(size):
        valid = (ids >= 0) & (ids < jnp.asarray(size, np.int32))
    else:
        valid = (ids >= 0) & (ids <= np.asarray(min(size - 1, limits.max)).astype(ids.dtype))
    if ignore is not None and limits.min <= ignore <= limits.max:
        valid |= ids == ignore

    def error(offender: int) -> Exception:
        return IndexRangeError(f"takes {what} from 0 to {size - 1}, got {offender}", op=op or "it")

    require(valid.all(), error, jnp.max(ids, where=~valid, initial=limits.min))
    return valid
