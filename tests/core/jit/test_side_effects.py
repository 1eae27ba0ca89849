"""A value that would be frozen at its first trace is refused."""

import itertools
import os
import random
import time
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from tests.core.models import Scale

ONE = jnp.float32(1)
COUNT = itertools.count()
GENERATED = (float(n) for n in itertools.count())
QUEUE = list(range(1000))


class Annealing:
    steps = 0

    def next_weight(self):
        self.steps += 1
        return self.steps


ANNEALING = Annealing()

SOURCES = {
    "a new generator": lambda: np.random.default_rng().normal(),
    "a clock": lambda: time.perf_counter_ns() % 10**7,
    "the system": lambda: int.from_bytes(os.urandom(3)),
    "a uuid": lambda: uuid.uuid4().int % 10**7,
    "a counter": lambda: next(COUNT),
    "a generator": lambda: next(GENERATED),
    "a queue": lambda: QUEUE.pop(),
    "an object's count": lambda: ANNEALING.next_weight(),
    "a rare branch": lambda: 2 if random.random() < 1e-9 else 1,
    "a rare branch of NumPy's": lambda: 2 if np.random.rand() < 1e-9 else 1,
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_value_that_differs_on_each_eager_call_is_refused(source):
    draw = SOURCES[source]
    run = mk.ModuleHolder(Scale()).compiled(lambda m, x: m(x) + draw())
    for _ in range(2):
        with pytest.raises(mk.StateError, match=r"mk\.Buffer|mk\.next_key"):
            run(ONE)


def test_the_refusal_names_the_line_and_leaves_the_weights():
    def loss(model, x):
        y = model(x)
        return y * (time.perf_counter_ns() % 10**7)

    trainer = mk.Trainer(Scale(), optax.sgd(0.1), loss)
    line = loss.__code__.co_firstlineno + 2
    with pytest.raises(mk.StateError, match=rf"test_side_effects\.py:{line} differs"):
        trainer.step(ONE)
    assert trainer.model.w.value == 1


def test_a_clock_in_a_loops_body_or_in_a_plain_result_is_refused():
    def body(carry, _):
        return carry + time.perf_counter_ns() % 10**7, None

    holder = mk.ModuleHolder(Scale())
    for function in lambda m, x: jax.lax.scan(body, x, length=1)[0], lambda m, x: time.time_ns():
        with pytest.raises(mk.StateError, match="differs each time"):
            holder.compiled(function)(ONE)


def test_a_clock_that_is_only_printed_and_a_seeded_generator_are_fine(capsys):
    def function(model, x):
        print(time.time())
        return model(x) * np.random.default_rng(0).integers(5, 6)

    assert mk.ModuleHolder(Scale()).compiled(function)(ONE) == 5


def test_a_loss_that_reads_the_step_count_is_refused():
    trainer = mk.Trainer(Scale(), optax.sgd(0.1), lambda m, x: m(x) * trainer.steps)
    with pytest.raises(mk.StateError, match="change with every step"):
        trainer.step(ONE)
