"""Recording what ran works in a notebook, and beside other tools that watch Python run."""

import bdb
import cProfile
import os
import pstats
import subprocess
import sys
import threading
import types

import coverage
import jax
import jax.numpy as jnp
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.core.objects import fields
from tests.core.models import Scale

ONE = jnp.float32(1)


def traced_under(start, stop):
    """Trace a function while a tool runs, check that it is fresh afterwards, and return it."""
    config = types.SimpleNamespace(gain=1.0)

    class Gain:
        def __call__(self, x):
            return config.gain * x

    gain = Gain()
    run = mk.ModuleHolder(nn.Identity()).compiled(lambda m, x: gain(m(x)))
    start()
    try:
        hooks = sys.gettrace(), sys.getprofile()
        assert run(ONE) == 1
        assert (sys.gettrace(), sys.getprofile()) == hooks
    finally:
        stop()
    config.gain = 2.0
    assert run(ONE) == 2
    return Gain.__call__.__code__


def test_cprofile_sees_the_traced_code():
    profile = cProfile.Profile()
    code = traced_under(profile.enable, profile.disable)
    assert (code.co_filename, code.co_firstlineno, "__call__") in pstats.Stats(profile).stats


def test_a_profiler_in_python_sees_the_traced_code():
    seen = set()
    code = traced_under(
        lambda: sys.setprofile(lambda frame, *_: seen.add(frame.f_code)),
        lambda: sys.setprofile(None),
    )
    assert code in seen


def test_coverage_sees_the_traced_code():
    measure = coverage.Coverage(data_file=None, config_file=False, include=[__file__])
    code = traced_under(measure.start, measure.stop)
    assert code.co_firstlineno + 1 in measure.get_data().lines(__file__)


def test_a_breakpoint_in_traced_code_stops_there_and_the_recording_goes_on():
    config, stops, before = types.SimpleNamespace(gain=1.0), [], sys.gettrace()

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            stops.append((frame.f_code.co_name, frame.f_locals["y"].shape))
            self.set_continue()

    class Later:
        def gain(self):
            return config.gain

    def forward(model, x):
        y = model(x)
        Debugger().set_trace()
        return y * Later().gain()

    run = mk.ModuleHolder(Scale()).compiled(forward)
    try:
        assert run(ONE) == 1
        config.gain = 2.0
        assert run(ONE) == 2
    finally:
        sys.settrace(before)
    assert set(stops) == {("forward", ())}


def test_what_another_thread_runs_meanwhile_is_no_dependency():
    progress, traces = types.SimpleNamespace(batches=0), []
    go, done = threading.Event(), threading.Event()

    def loader():
        go.wait()
        done.set()
        return progress.batches

    thread = threading.Thread(target=loader)
    thread.start()
    run = mk.ModuleHolder(Scale()).compiled(
        lambda m, x: (traces.append(1), go.set(), done.wait(), m(x))[-1]
    )
    run(ONE), thread.join(), run(ONE)
    count, progress.batches = len(traces), 1
    assert (run(ONE), len(traces)) == (1, count)


def test_a_listener_to_jaxs_events_is_no_part_of_the_traced_code():
    traces, events = [], []

    def listener(event, seconds, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        mk.ModuleHolder(Scale()).compiled(lambda m, x: traces.append(1) or m(x))(ONE)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert events
    assert traces == [1]


GAIN = 1.0


def test_a_users_function_inside_built_in_layers_and_optimizers_is_recorded(monkeypatch):
    layer = nn.TransformerEncoderLayer(4, 1, 8, 0.0, lambda x: GAIN * x, batch_first=True)
    model, x = nn.Sequential(nn.Sequential(layer)), jnp.eye(4)[None]
    rate = optax.join_schedules([lambda step: GAIN], [])
    holder = mk.ModuleHolder(model)
    trainer = mk.Trainer(Scale(0.0), optax.chain(optax.sgd(rate)), lambda m, x: m(x))
    before, _ = holder(x), trainer.step(ONE)
    monkeypatch.setitem(globals(), "GAIN", 50.0)
    trainer.step(ONE)
    assert trainer.model.w.value == -51
    assert holder(x).tolist() == mk.ModuleHolder(model)(x).tolist() != before.tolist()


NOTEBOOK = """
import os, pathlib
from IPython.core.interactiveshell import InteractiveShell

shell, source = InteractiveShell.instance(), pathlib.Path("network.py")

def run(cell):
    shell.run_cell(cell).raise_error()

def edit(old, new):
    later = source.stat().st_mtime + 10
    source.write_text(source.read_text().replace(old, new))
    os.utime(source, (later, later))

source.write_text('''
import modkit as mk
GAIN = 1
def helper(x):
    return x * GAIN + 0
class Net(mk.Module):
    def __init__(self):
        self.w = mk.Parameter(1.0)
    def forward(self, x):
        return helper(x) * self.w.value
''')
run("%load_ext autoreload")
run("%autoreload 2")
run('''
import optax, modkit as mk, jax.numpy as jnp
from network import Net
def weight(): return 1
net, x = mk.ModuleHolder(Net()), jnp.ones(())
trainer = mk.Trainer(net, optax.sgd(0.0), lambda m, x: m(x) * weight())
''')
show = "print(int(net(x)), int(trainer.step(x)))"
run(show)
for old, new in ("+ 0", "+ 1"), ("GAIN = 1", "GAIN = 2"), ("* self.w", "* 10 * self.w"):
    edit(old, new)
    run(show)
run("def weight(): return 2")
run(show)
"""


@pytest.mark.sweep
def test_edits_under_ipythons_autoreload_reach_a_holder_and_a_trainer(tmp_path):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, "-c", NOTEBOOK]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["1 1", "2 2", "3 3", "30 30", "30 60"], done.stderr


def test_an_empty_slot_behind_a_property_is_no_error():
    class Slotted:
        __slots__ = ("gain",)

    class Computed(Slotted):
        gain = property(lambda self: 2.0)

    assert fields(Computed()) == {}
