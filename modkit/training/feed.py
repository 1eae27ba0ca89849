"""Reads each epoch's batches, and finds the same place in them again when a run resumes.

A loader that has a state of its own, as torchdata's and Grain's do, is given that state back. Any
other is replayed: its random generators are set as they were when the epoch began, and the batches
that were done are read and dropped.
"""

import inspect
import operator
import traceback
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any, NamedTuple, TypeAlias

from modkit.checkpoints.json_state import decode, encode
from modkit.core.state.arguments import tensors_in
from modkit.core.state.host_arrays import as_numpy
from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.training import generators

Place: TypeAlias = dict[str, Any]
"""A place in a loader's batches, as JSON. Its keys are in checkpoints."""


class _Mark(NamedTuple):
    """A loader's state after some batches of an epoch."""

    batches: int
    generators: dict[str, Any]
    own: Any
    """The state that the loader itself gave, encoded, or None."""


@dataclass
class _Epoch:
    number: int
    iterator: Iterator[Any]
    start: dict[str, Any]
    """The generators' states before ``iter`` was called."""
    had_workers: bool
    marks: deque[_Mark]
    read: int = 0
    first: int | None = None
    """A checksum of the first batch, by which a replay is checked."""


@dataclass
class Leftover:
    """An iterator that cannot start again, with the batches that it gave but no step has used."""

    iterator: object = None
    epoch: int = 0
    unused: deque[tuple[Any, int]] = field(default_factory=deque)
    """Each batch with its number in the epoch."""
    numbers: Iterator[int] = field(default_factory=count)
    raised: bool = False
    """Whether an error came out of a generator in the iterator, and no batch has since."""

    def fetch(self, iterator: Iterator[Any]) -> bool:
        """Add the next batch, if there is one, in a single call that Ctrl-C cannot cut in two."""
        waiting = len(self.unused)
        try:
            self.unused.extend(zip(islice(iterator, 1), self.numbers, strict=False))
        except BaseException as error:
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            self.raised |= any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames)
            raise
        if len(self.unused) == waiting:
            return False
        self.raised = False
        return True


class Feed:
    """The batches of one call of ``fit``. A step's failure may show up to ``lag`` batches late."""

    def __init__(
        self, loader: Iterable[Any], saved: Place | None, left: Leftover, lag: int
    ) -> None:
        self._loader: Any = loader
        self.size = operator.length_hint(loader)
        self.length = 0 if isinstance(loader, Iterator) else self.size
        """The batches in a whole epoch, or 0. An iterator's ``size`` is only what it has left."""
        self._kind = f"{type(loader).__name__} of {self.length}"
        self._generators = {} if type(loader) in (list, tuple) else generators.of(loader)
        self._saved = saved if saved and saved["loader"] == self._kind else None
        """The place to go on from, until an epoch has been opened there."""
        self._drawn = set(decode(self._saved["start"])) if self._saved else set()
        """The global generators that moved during the run. No other is saved or set."""
        self._left, self._lag = left, lag
        self._epoch: _Epoch | None = None

    def open(self, number: int, done: int) -> Iterator[Any]:
        """The batches of the epoch with this number, after the first ``done``."""
        left = self._left
        if left.iterator is self._loader and left.epoch == number:
            self.used(done)
            return self._read(self._continued(number, done))
        reloaded = self._saved is not None and self._saved["between"] is not None
        epoch = self._restored(number, done)
        left.unused.clear()
        left.raised = False
        left.iterator = self._loader if epoch.iterator is self._loader else None
        left.epoch, left.numbers = number, count(done + 1)
        return chain(self._read(epoch), self._read_again(epoch) if reloaded else ())

    def _read(self, epoch: _Epoch) -> Iterator[Any]:
        left = self._left
        yield from [batch for batch, _ in left.unused]
        stateful = self._own_state(epoch.iterator) is not None
        while left.fetch(epoch.iterator):
            batch, _ = left.unused[-1]
            self._count(epoch, batch)
            if stateful:
                self.mark()
            yield batch

    def _read_again(self, epoch: _Epoch) -> Iterator[Any]:
        """Start over if the epoch was empty, as a loader that was restored at an epoch's end is."""
        if not epoch.read:
            self._set_states(encode(epoch.start))
            epoch.iterator = iter(self._loader)
            epoch.marks.clear()
            yield from self._read(epoch)

    def used(self, done: int) -> None:
        """Let go of the epoch's first ``done`` batches, whose steps are over."""
        unused = self._left.unused
        while unused and unused[0][1] <= done:
            unused.popleft()

    def mark(self) -> None:
        """Record the loader's state, since a replay would miss the draws that validation makes."""
        if (epoch := self._epoch) and self._generators:
            epoch.marks.append(_Mark(epoch.read, self._states(), self._own_state(epoch.iterator)))

    def place(self, number: int, done: int) -> Place | None:
        """The place after ``done`` batches of that epoch."""
        epoch = self._epoch
        if self._saved or epoch is None or not self._generators:
            return self._saved
        now = self._states()
        self._drawn |= {name for name in now if encode(now[name]) != encode(epoch.start.get(name))}
        place: Place = {"loader": self._kind, "had_workers": self._has_workers()}
        if epoch.number != number:
            own = self._own_state(None)
            return place | {"start": self._kept(now), "between": own, "first": None, "mark": None}
        place |= {"start": self._kept(epoch.start), "had_workers": epoch.had_workers}
        mark = next((mark for mark in reversed(epoch.marks) if mark.batches <= done), None)
        noted = mark and [mark.batches, self._kept(mark.generators), mark.own]
        return place | {"between": None, "first": epoch.first, "mark": noted}

    def _restored(self, number: int, done: int) -> _Epoch:
        """Start the epoch, and bring the loader to its place after ``done`` batches."""
        loader, saved = self._loader, self._saved
        if saved is None:  # so that a Ctrl-C below still has a place to save
            self._saved = self.place(number, done)
        elif saved["between"] is not None:
            self._load(saved["between"])
        _set_epoch(loader, number)
        mark = _Mark(*saved["mark"]) if saved and saved["mark"] else _Mark(0, encode({}), None)
        if saved:
            self._set_workers(saved["had_workers"])
            self._set_states(saved["start"])
        start, had_workers = self._states(), self._has_workers()
        if mark.own is not None and _has_state(loader):
            self._load(mark.own)
        epoch = _Epoch(number, iter(loader), start, had_workers, deque(maxlen=2 * self._lag + 6))
        if mark.own is not None:
            if not _has_state(loader):
                _load_into_iterator(epoch.iterator, decode(mark.own))
            epoch.read, epoch.first = mark.batches, saved["first"] if saved else None
        self._skip(epoch, mark.batches, done)
        self._set_states(mark.generators)
        self._skip(epoch, done, done)
        if done and self._generators and saved and saved["first"] not in (None, epoch.first):
            warnings.warn(
                "the batches differ from those that this epoch began with, so resuming inside it "
                "may repeat some examples and miss others. Shuffle by the number that "
                "set_epoch(epoch) is given, or give the loader state_dict and load_state_dict.",
                stacklevel=2,
            )
        epoch.marks.append(_Mark(epoch.read, self._states(), self._own_state(epoch.iterator)))
        self._epoch, self._saved = epoch, None
        return epoch

    def _continued(self, number: int, done: int) -> _Epoch:
        """The epoch of an iterator that has kept its own place."""
        left, saved = self._left, self._saved
        # A generator dies of an error raised in it, and then looks as if it had ended.
        if left.raised and not left.fetch(self._loader):
            raise _too_few(done)
        start = decode(saved["start"]) if saved else {}
        epoch = _Epoch(number, self._loader, start, False, deque(maxlen=2 * self._lag + 6))
        epoch.read, epoch.first = done + len(left.unused), saved["first"] if saved else None
        self._epoch, self._saved = epoch, None
        return epoch

    def _skip(self, epoch: _Epoch, until: int, done: int) -> None:
        for batch in islice(epoch.iterator, max(until - epoch.read, 0)):
            self._count(epoch, batch)
        if epoch.read < until:
            raise _too_few(done)

    def _count(self, epoch: _Epoch, batch: Any) -> None:
        if not epoch.read and self._generators:
            epoch.first = _checksum(batch)
        epoch.read += 1

    def _states(self) -> dict[str, Any]:
        return {name: generator.get() for name, generator in self._generators.items()}

    def _kept(self, states: dict[str, Any]) -> Any:
        names = (n for n in states if n in self._drawn or not n.startswith(generators.GLOBAL))
        return encode({name: states[name] for name in names})

    def _set_states(self, encoded: Any) -> None:
        for name, state in decode(encoded).items():
            if name in self._generators:
                self._generators[name].set(state)

    def _own_state(self, iterator: Any) -> Any:
        """The loader's or its iterator's state, encoded. One that JSON cannot hold is replayed."""
        with suppress(ArgumentTypeError):
            if _has_state(self._loader):
                return encode(self._loader.state_dict())
            if hasattr(self._loader, "state_dict"):
                return None
            if _has_state(iterator):
                return encode(iterator.state_dict())
            if hasattr(iterator, "get_state") and hasattr(iterator, "set_state"):
                return encode(iterator.get_state())
        return None

    def _load(self, own: Any) -> None:
        self._loader.load_state_dict(decode(own))
        self._loader.state_dict()  # torchdata applies a state only now, and draws as it does

    def _has_workers(self) -> bool:
        """Whether a DataLoader's persistent workers are running."""
        persistent = getattr(self._loader, "persistent_workers", False)
        return persistent and getattr(self._loader, "_iterator", None) is not None

    def _set_workers(self, running: bool) -> None:
        """Starting persistent workers draws a seed, which would shift the sampler's draws."""
        if running and not self._has_workers():
            iter(self._loader)
        elif self._has_workers() and not running:
            self._loader._iterator = None


def _has_state(source: Any) -> bool:
    """Whether a loader, a sampler or an iterator can resume from its own ``state_dict``."""
    if not (hasattr(source, "state_dict") and hasattr(source, "load_state_dict")):
        return False
    # torchdata skips ahead in another's batch sampler only later, when the generators have moved.
    sampler = getattr(source, "batch_sampler", None)
    sampler = getattr(source, "sampler", None) if sampler is None else sampler
    by_index = not hasattr(getattr(source, "dataset", ()), "__iter__")
    if not (by_index and hasattr(source, "snapshot_every_n_steps")):
        return True
    return type(sampler).__module__.startswith("torchdata") or _has_state(sampler)


def _load_into_iterator(iterator: Any, state: Any) -> None:
    (iterator.load_state_dict if _has_state(iterator) else iterator.set_state)(state)


def _set_epoch(loader: object, number: int) -> None:
    """Tell the loader, and its samplers and datasets at any depth, which epoch begins."""
    parts = [loader]
    for part in parts:
        if hasattr(part, "set_epoch"):
            part.set_epoch(number)
        for name in "batch_sampler", "sampler", "dataset":
            inner = getattr(part, name, None)
            if inner is not None and all(inner is not known for known in parts):
                parts.append(inner)


def _checksum(batch: Any) -> int:
    total = 0
    for tensor in tensors_in(batch):
        with suppress(TypeError, ValueError, RuntimeError):  # keys, or arrays of other hosts
            if not (array := as_numpy(tensor)).dtype.hasobject:
                total = zlib.crc32(array.tobytes(), total)
    return total


def _too_few(done: int) -> ArgumentError:
    return ArgumentError(
        f"the run stopped after {done} batches of an epoch, but these end before any more. To "
        "resume, pass the same batches from their start."
    )
