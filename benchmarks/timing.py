"""Times rival calls side by side, so that a noisy machine slows them all alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import jax

Name = TypeVar("Name")
Timer = Callable[[int], float]
"""Makes that many calls, and gives the mean seconds of one."""

SLOW = 0.25
"""A call of more seconds than this is timed only three times."""


def wait_for_jax(result: object) -> None:
    if isinstance(result, jax.Array):
        result.block_until_ready()


def seconds(
    call: Callable[[], object],
    queued: bool,
    count: int,
    wait: Callable[[Any], object] = wait_for_jax,
) -> float:
    """It waits for every result, or with ``queued`` only for the last, as a loop does."""
    start = time.perf_counter()
    for left in reversed(range(count)):
        result = call()
        if not (queued and left):
            wait(result)
    return (time.perf_counter() - start) / count


def in_turns(timers: Mapping[Name, Timer], rounds: int, burst: float) -> dict[Name, float]:
    """Each one's median seconds, over rounds in which each runs for about ``burst`` seconds.

    Whatever needs compiling must have run before.
    """
    rough = {name: timer(1) for name, timer in timers.items()}
    samples = {name: [first] if first > SLOW else [] for name, first in rough.items()}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(timers), len(timers)):
            if rough[name] > SLOW and len(samples[name]) == 3:
                continue
            time.sleep(0.02)  # PyTorch's threads spin for a while after their work
            if rough[name] < burst / 2:  # refill the caches
                rough[name] = timers[name](1 + int(burst / 4 / rough[name]))
            samples[name].append(timers[name](max(1, round(burst / rough[name]))))
    return {name: statistics.median(times) for name, times in samples.items()}


def interleaved(
    calls: Mapping[Name, Callable[[], object]],
    rounds: int = 21,
    burst: float = 0.03,
    queued: bool = False,
    wait: Callable[[Any], object] = wait_for_jax,
) -> dict[Name, float]:
    """``in_turns`` for calls in this process, each of which runs once first."""
    for call in calls.values():
        wait(call())
    timers = {name: partial(seconds, call, queued, wait=wait) for name, call in calls.items()}
    return in_turns(timers, rounds, burst)
