"""Gymnasium: what its common environments observe, and what its wrappers make of that."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.PIL import pair
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import OPEN, Either
from modkit.shapes.domain.values import UNKNOWN, Custom, Scalar, Value
from modkit.shapes.eval import sequences, unknown_values
from modkit.shapes.eval.native import Builtin, identity, implements
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.state.joins import element_of

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

# For each id: the length of an observation, and the number of actions or the shape of one.
ENVIRONMENTS: dict[str, tuple[int, int | tuple[int]]] = {
    r"CartPole-v[01]": (4, 2),
    r"MountainCar-v0": (2, 3),
    r"MountainCarContinuous-v0": (2, (1,)),
    r"Acrobot-v1": (6, 3),
    r"Pendulum-v1": (3, (1,)),
    r"LunarLander-v[23]": (8, 4),
    r"LunarLanderContinuous-v[23]": (8, (2,)),
    r"BipedalWalker(Hardcore)?-v3": (24, (4,)),
    r"Hopper-v[45]": (11, (3,)),
    r"(HalfCheetah|Walker2d)-v[45]": (17, (6,)),
}
_NO_EFFECT = {"render_mode", "max_episode_steps", "disable_env_checker"}


def _space(sample: Array, **fields: Value) -> Record:
    draw = Builtin(lambda m: sample if sample.shape else dims.unknown_size())
    return Record(shape=sample.shape, sample=draw, **fields)


def _stacked(count: Dim, item: Array) -> Array:
    return item.replace((count, *item.shape))


class Environment(Custom):
    """One environment, or ``count`` of them that step together. None is a part that is not known.

    ``actions`` is the number of discrete actions, or the shape of a continuous one.
    """

    def __init__(
        self, observation: Array | None, actions: int | tuple[int] | None, count: Dim | None = None
    ) -> None:
        self.observation, self.actions, self.count = observation, actions, count

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("reset", "step"):
            return Builtin(partial(self._advance, name), starred=True)
        return self._spaces().get(name) or unknown_values.read_only(m, name)

    def _spaces(self) -> dict[str, Value]:
        prefix = "" if self.count is None else "single_"
        found: dict[str, Value] = {"num_envs": self.count}
        if self.observation and self.observation.rank is not None:
            found[f"{prefix}observation_space"] = _space(self.observation)
        if isinstance(self.actions, int):
            one = Array((), dtypes.ANY_INT, library=NUMPY)
            found[f"{prefix}action_space"] = _space(one, n=self.actions)
        elif self.actions:
            one = Array(self.actions, dtypes.FLOAT32, library=NUMPY)
            found[f"{prefix}action_space"] = _space(one, low=one, high=one)
        return found

    def _advance(self, name: str, m: Machine, /, *args: Value, **named: Value) -> Value:
        seen, reward, ended = self.observation, Scalar(float), UNKNOWN
        outcome: tuple[Value, ...] = (reward, ended, ended)
        if self.count is not None:
            seen = seen and _stacked(self.count, seen)
            flags = Array((self.count,), dtypes.NAMED["bool"], library=NUMPY)
            outcome = (flags.replace(dtype=dtypes.ANY_FLOAT), flags, flags)
        return seen or UNKNOWN, *(outcome if name == "step" else ()), m.heap.new({OPEN: UNKNOWN})


@implements("gymnasium", "make")
def _make(m: Machine, id: Value, **options: Value) -> Value:
    for pattern, (length, actions) in ENVIRONMENTS.items():
        if type(id) is str and re.fullmatch(pattern, id) and options.keys() <= _NO_EFFECT:
            return Environment(Array((length,), dtypes.ANY_FLOAT, library=NUMPY), actions)
    return unknown_values.read_only(m, "env")


def _each(m: Machine, env: Value, run: Callable[[Value], Value]) -> Value:
    return m.each_option(env, run) if type(env) is Either else run(env)


@implements("gymnasium.vector", "SyncVectorEnv AsyncVectorEnv")
def _vector(m: Machine, env_fns: Value, **options: Value) -> Value:
    """All the environments have the same spaces, so the first stands for the others."""
    makers = sequences.items_of(m, env_fns)

    def batched(env: Value) -> Value:
        if type(env) is not Environment or "observation_mode" in options:
            return unknown_values.read_only(m, "envs")
        return Environment(env.observation, env.actions, sequences.length(m, makers))

    return _each(m, m.call(element_of(makers[0])) if makers else UNKNOWN, batched)


def _resized(seen: Array | None, shape: Value) -> Array | None:
    # Versions differ on whether a grey image gains an axis, and a frame has unknown channels.
    sizes = pair((shape, shape) if isinstance(shape, Dim) else shape)
    return Array((*sizes, Variadic()), library=NUMPY)


def _grey(seen: Array | None, keep_dim: Value = False) -> Array | None:
    if seen is None or len(seen.shape) != 3 or type(keep_dim) is not bool:
        return None
    return seen.replace((*seen.shape[:2], *[1] * keep_dim))


def _frames(seen: Array | None, *args: Value, **named: Value) -> Array | None:
    count = (*args, named.get("num_stack", named.get("stack_size")))[0]
    return _stacked(count, seen) if seen and isinstance(count, Dim) else None


def _flattened(seen: Array | None) -> Array | None:
    return seen if seen and seen.rank == 1 else None


def _transformed(m: Machine, seen: Array | None, func: Value, *space: Value) -> Array | None:
    """Followed only if the shape stays, since the declared space need not change with it."""
    result = seen and m.call(func, seen)
    return result if seen and type(result) is Array and result.shape == seen.shape else None


def _wrap(
    change: Callable[..., Array | None],
    m: Machine,
    /,
    env: Value = UNKNOWN,
    *args: Value,
    **named: Value,
) -> Value:
    def wrapped(env: Value) -> Value:
        inner = env if type(env) is Environment else Environment(None, None)
        try:
            seen = change(inner.observation, *args, **named)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            seen = None  # These are another version's arguments.
        return Environment(seen, inner.actions) if inner.count is None else UNKNOWN

    return _each(m, env, wrapped)


_wrapper = partial(implements, "gymnasium.wrappers")
_wrapper("ResizeObservation")(partial(_wrap, _resized))
_wrapper("GrayScaleObservation GrayscaleObservation")(partial(_wrap, _grey))
_wrapper("FrameStack FrameStackObservation")(partial(_wrap, _frames))
_wrapper("FlattenObservation")(partial(_wrap, _flattened))
_wrapper("TransformObservation")(lambda m, *a, **kw: _wrap(partial(_transformed, m), m, *a, **kw))
_wrapper(
    """RecordVideo RecordEpisodeStatistics TimeLimit ClipAction RescaleAction NormalizeObservation
    NormalizeReward TransformReward ClipReward"""
)(identity)

DIALECT = Dialect(read_only=("gymnasium.spaces.",))
