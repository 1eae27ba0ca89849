import gc
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.tracing.recording import from_environment

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
OPTIONS = [{}, {"time": True, "finite": True}]


class Log(mk.Module):
    def forward(self, x):
        return jnp.log(x)


class Net(mk.Module):
    def __init__(self):
        self.blocks = [nn.Sequential(nn.Linear(3, 3), nn.Tanh())]
        self.head = nn.Linear(3, 2)

    def forward(self, x, scale=1.0):
        return self.head(self.blocks[0](x)) * scale


NET = ["Net", "blocks.0 (Sequential)", "blocks.0.0 (Linear)", "blocks.0.1 (Tanh)", "head (Linear)"]


def names(log):
    return [call.name for call in log.calls]


def loss(model, x):
    return model(x).mean()


def test_an_eager_call_is_a_tree_of_layers():
    with mk.trace() as log:
        Net()(X, scale=2.0)
    Net()(X)
    lines = [line for line in str(log).splitlines() if "kernel" not in line]
    assert lines == [
        "Net(float32[4, 3], scale=2.0) -> float32[4, 2]",
        "├─ blocks.0: Sequential(float32[4, 3]) -> float32[4, 3]",
        "│  ├─ blocks.0.0: Linear(in_features=3, out_features=3)(float32[4, 3]) -> float32[4, 3]",
        "│  └─ blocks.0.1: Tanh(float32[4, 3]) -> float32[4, 3]",
        "└─ head: Linear(in_features=3, out_features=2)(float32[4, 3]) -> float32[4, 2]",
    ]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_compiled_holder_shows_its_layers_on_every_call_and_is_not_compiled_again(options):
    net = mk.ModuleHolder(Net())
    net(X)
    with mk.trace(**options) as log:
        net(X), net(X)
    assert names(log) == ["Net.forward", *NET] * 2
    assert log.compilations == []


def test_a_trainer_shows_the_layers_of_its_loss_and_of_other_models():
    teacher, criterion = Net(), nn.MSELoss()
    trainer = mk.Trainer(Net(), optax.sgd(0.1), lambda m, x: criterion(m(x), teacher(x)))
    with mk.trace() as log:
        trainer.step(X)
    others = ["Net", *(f"Net.{name}" for name in NET[1:]), "MSELoss"]
    assert names(log) == ["Trainer.step", *NET, *others]
    assert log.compilations == ["compiling Trainer.step: its first call"]
    with mk.trace() as log:
        trainer.evaluate([X])
    assert names(log) == ["Trainer.evaluate", *NET, *others]


def test_a_layer_shows_the_kernel_that_runs():
    conv, x = mk.ModuleHolder(nn.Conv1d(2, 2, 3)), np.ones((1, 2, 5), np.float32)
    marked = kernels.Implementation(
        "sevens", kernels.Conv, lambda op, *_: jnp.full(op.out_shape, 7.0)
    )
    kernels.register(marked)
    try:
        with mk.trace() as log:
            y = conv(x)
            with kernels.forcing("reference"):
                conv(x)
    finally:
        kernels.unregister(marked)
    assert y.min() > 6
    chosen = [k.implementation for k in log.kernels if isinstance(k.operation, kernels.Conv)]
    assert chosen == ["sevens", "reference"]
    assert "kernel Conv: sevens on " in str(log)
    assert "a setting of JAX or of the kernels changed" in log.compilations[1]


def test_each_compilation_has_its_reason():
    net = mk.ModuleHolder(Net())
    with mk.trace() as log:
        net(X), net(X), net(X[:2]), net(X[:2], scale=2.0), net.eval()(X[:2], scale=2.0)
    again = "compiling Net.forward again: "
    assert log.compilations == [
        "compiling Net.forward: its first call",
        again + "argument 'x' changed from float32[4, 3] to float32[2, 3]",
        again + "argument 'scale' changed from nothing to 2.0",
        again + "'training' changed from True to False",
    ]


def test_a_step_that_is_traced_twice_for_a_sparse_table_is_one_compilation():
    trainer = mk.Trainer(nn.Embedding(5, 2, sparse=True), optax.sgd(0.1), loss)
    with mk.trace() as log:
        trainer.step(np.arange(3))
    assert log.compilations == ["compiling Trainer.step: its first call"]


def test_a_change_behind_a_users_jit_is_noted():
    net = Net()
    jitted = jax.jit(lambda x: net(x))
    jitted.trace(X)
    with mk.trace() as log:
        net.eval()
    assert "jax.jit of yours closes over" in log.compilations[0]


@pytest.mark.parametrize("how", ["eager", "holder", "trainer"])
def test_a_trace_changes_no_result_buffer_draw_or_hook(how):
    def run(*blocks):
        """All that is left by calls of a model with buffers, draws, a hook and a scan."""
        mk.seed(0)
        repeat = nn.Repeat(lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), 2)
        model, seen = nn.Sequential(nn.Linear(3, 3), nn.Remat(repeat)), []
        model[0].register_forward_hook(lambda layer, args, y: seen.append(y))
        trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, x: (m(x) ** 3).mean())
        call = {"eager": model, "holder": mk.ModuleHolder(model), "trainer": trainer.step}[how]
        for block in blocks:
            with block as log:
                seen.append(call(X))
            assert log is None or "1.0.1 (Dropout)" in names(log)
        return seen, model.state_dict(), jax.random.key_data(mk.next_key())

    traced = run(mk.trace(time=True, finite=True), mk.trace())
    jax.tree.map(np.testing.assert_array_equal, traced, run(nullcontext(), nullcontext()))


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_a_failing_call_is_recorded_up_to_the_layer_that_raised(wrap):
    with mk.trace() as log, pytest.raises(mk.ShapeError, match=r"blocks\.0\.0"):
        wrap(Net())(X.T)
    assert names(log)[-3:] == NET[:3]
    assert str(log).endswith("(float32[3, 4]) raised ShapeError")


@pytest.mark.parametrize("wrap", [lambda m: m, mk.ModuleHolder])
def test_a_time_covers_the_layers_work(wrap):
    class Slow(mk.Module):
        def forward(self, x):
            time.sleep(0.02)
            return x

    with mk.trace(time=True) as log:
        wrap(nn.Sequential(Slow(), nn.Tanh()))(X)
    whole, slow, tanh = log.calls[-3:]
    assert whole.seconds >= slow.seconds + tanh.seconds > slow.seconds >= 0.02
    assert str(log).count(" ms]") == len(log.calls)


@pytest.mark.parametrize(
    "run",
    [
        lambda model: model(X),
        lambda model: mk.ModuleHolder(model)(X),
        lambda model: mk.vmap(model)(X),
        lambda model: mk.grad(lambda x: model(x).sum())(X),
    ],
)
def test_the_first_layer_whose_output_is_not_finite_is_named(run):
    model = nn.Sequential(nn.Tanh(), nn.Remat(nn.Sequential(nn.Tanh(), Log())), nn.Tanh())
    with mk.trace(finite=True) as log:
        run(model)
    assert log.first_nonfinite.name == "1.1 (Log)"
    assert "comes from 1.1 (Log), whose arguments are finite." in str(log)


def test_nan_in_the_batch_is_told_from_nan_that_a_layer_made():
    with mk.trace(finite=True) as log:
        Net()(X)
        assert log.first_nonfinite is None
        Net()(X * np.nan)
    assert str(log).endswith("blocks.0.0 (Linear), whose arguments are not finite either.")


def test_a_step_that_is_not_finite_points_to_the_trace_that_finds_its_layer():
    trainer = mk.Trainer(nn.Sequential(nn.Linear(3, 3), nn.ReLU(), Log()), optax.sgd(0.1), loss)
    trainer.model[0].bias.value = np.full(3, -9.0)
    with pytest.raises(mk.NonFiniteError, match=r"mk\.trace\(finite=True\)"):
        trainer.fit([X], progress=False)
    with mk.trace(finite=True) as log, pytest.raises(mk.NonFiniteError):
        trainer.fit([X], progress=False)
    assert log.first_nonfinite.name == "2 (Log)"


@pytest.mark.parametrize("options", OPTIONS)
def test_a_saved_trace_has_slices_that_nest_as_the_calls_do(tmp_path, options):
    net = mk.ModuleHolder(Net())
    with mk.trace(**options) as log:
        net(X), net(X), net.get()(X)
    log.save(tmp_path / "trace.json")
    slices = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for each in slices:
        assert each.keys() == {"name", "cat", "ph", "ts", "dur", "pid", "tid", "args"}
        assert each["ph"] == "X"
        assert each["ts"] >= 0 < each["dur"]
    calls, depths = [each for each in slices if each["cat"] == "call"], []
    for index, call in enumerate(calls):
        open_ends = [end for c in calls[:index] if (end := c["ts"] + c["dur"]) > call["ts"]]
        assert all(call["ts"] + call["dur"] <= end for end in open_ends)
        depths.append(len(open_ends))
    assert [call["name"] for call in calls] == names(log)
    assert depths == [0, 1, 2, 3, 3, 2] * 2 + [0, 1, 2, 2, 1]
    assert calls[-1]["args"]["result"] == "float32[4, 2]"


def test_an_inner_trace_has_its_own_block_and_the_outer_has_all():
    with mk.trace() as outer:
        nn.ReLU()(X)
        with mk.trace() as inner:
            nn.Tanh()(X)
    assert (names(outer), names(inner)) == (["ReLU", "Tanh"], ["Tanh"])


def test_threads_do_not_mix_their_logs():
    meeting, shared, logs = threading.Barrier(2, timeout=60), mk.ModuleHolder(Net()), {}

    class Meet(mk.Module):
        def forward(self, x):
            meeting.wait()
            y = shared(x)
            meeting.wait()
            return y

    def work(rows):
        with mk.trace() as logs[rows]:
            Meet()(X[:rows])

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (1, 2)]
    with mk.trace() as main:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert main.events == []
    for rows in 1, 2:
        assert names(logs[rows]) == ["Meet", "Net.forward", *NET]
        assert {call.arguments for call in logs[rows].calls} == {f"float32[{rows}, 3]"}


@pytest.mark.parametrize("options", OPTIONS)
def test_a_log_keeps_no_model_alive(options):
    net = mk.ModuleHolder(Net())
    with mk.trace(**options) as log:
        net(X)
    alive = weakref.ref(net.get())
    del net
    gc.collect()
    assert alive() is None
    assert len(log.calls) == 6


def test_operations_carry_their_layers_path_for_the_profiler():
    net = Net()
    program = jax.jit(jax.grad(loss)).lower(net, X).as_text(debug_info=True)
    assert "jvp(Net)/blocks.0/blocks.0.1/" in program
    assert "transpose(jvp(Net))/head/" in program


WHOLE_PROGRAM = """
    import gc, threading
    import jax, numpy as np
    import modkit as mk
    from modkit import nn

    net, x = mk.ModuleHolder(nn.Sequential(nn.Tanh())), np.ones((4, 3), np.float32)
    for _ in range(200):
        net(x)
    thread = threading.Thread(target=nn.Softsign(), args=(x,))
    thread.start()
    thread.join()
    nn.Sigmoid()(jax.device_put(x, jax.NamedSharding(jax.make_mesh((2,), ("d",)), jax.P("d"))))
    gc.collect()
    print(sum(isinstance(each, mk.tracing.Event) for each in gc.get_objects()))
"""


def test_the_environment_traces_a_whole_program_to_stderr_and_keeps_nothing():
    settings = {"MODKIT_TRACE": "1", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", textwrap.dedent(WHOLE_PROGRAM)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, encoding="utf8")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("0: Tanh(float32[4, 3])") == 1
    assert done.stderr.count("[as before]") == 199
    assert "Softsign(float32[4, 3])" in done.stderr
    assert "Sigmoid(float32[4, 3] (DistTensor, [2, 3] on each of 2 devices))" in done.stderr
    assert int(done.stdout) < 10


def test_the_environment_takes_options_and_refuses_other_words(monkeypatch):
    monkeypatch.setenv("MODKIT_TRACE", "finite")
    assert (from_environment().finite, from_environment().time) == (True, False)
    monkeypatch.setenv("MODKIT_TRACE", "0")
    assert from_environment() is None
    monkeypatch.setenv("MODKIT_TRACE", "all")
    with pytest.raises(mk.ArgumentError, match="MODKIT_TRACE is 0, 1, time"):
        from_environment()


def test_looking_at_a_model_is_no_call_of_it():
    net, x = Net(), mk.TensorType(X.dtype, X.shape)
    with mk.trace() as log:
        mk.summary(net, x), mk.export(net, x), mk.return_type_of_forward(net, x)
    assert log.events == []


def test_a_trace_refuses_nothing_that_the_call_takes():
    class Unprintable:
        def __repr__(self):
            raise KeyError

    odd = np.array([2**40]), np.array(["2020"], "datetime64[Y]"), Unprintable()
    with mk.trace(time=True, finite=True) as log:
        assert nn.Identity()(odd) is odd
        assert log.first_nonfinite is None
        nn.Identity()(np.array([np.nan]))
    assert log.calls[0].result.endswith("Unprintable)")
    assert log.first_nonfinite is log.calls[1]
