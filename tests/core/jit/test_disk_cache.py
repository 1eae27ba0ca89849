"""Compiled programs are kept on disk, and no state of that folder changes a result."""

import errno
import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import modkit as mk
from modkit import kernels, nn
from modkit.core.jit import disk_cache, executables
from modkit.core.jit.runners import Trace
from tests.core.models import Scale

X = jnp.arange(3.0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache, turned on in a folder of this test's own."""
    monkeypatch.setenv("MODKIT_CACHE", "1")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield tmp_path / "modkit"
    jax.config.update("jax_compilation_cache_dir", before)
    compilation_cache.reset_cache()


@pytest.fixture
def compiled(monkeypatch):
    """The names of the programs that are compiled."""
    names, jit = [], kernels.jit
    monkeypatch.setattr(kernels, "jit", lambda f, *rest: names.append(f.__name__) or jit(f, *rest))
    return names


def called(function=lambda m, x: m(x) + 0.125):
    """The result from a new holder, as a new process would have."""
    executables._by_key.clear()
    return mk.ModuleHolder(Scale(2.0)).compiled(function)(X).tolist()


RIGHT = [0.125, 2.125, 4.125]


def test_a_program_is_compiled_once_and_kept_where_only_the_user_can_read(folder, compiled):
    assert [called(), called(), compiled] == [RIGHT, RIGHT, ["forward"]]
    modes = {path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())}
    assert modes == {0o700, 0o600}


def test_a_step_with_a_label_check_is_found_again_and_still_checks(folder, compiled):
    def trainer():
        mk.seed(0)
        executables._by_key.clear()
        loss = lambda m, x, y: nn.functional.cross_entropy(m(x), y)  # noqa: E731
        return mk.Trainer(nn.Linear(3, 2), optax.sgd(0.1), loss)

    first = trainer().step(X[None], np.array([1]))
    compiled.clear()
    second = trainer()
    assert second.step(X[None], np.array([1])) == first
    with pytest.raises(IndexError):
        second.step(X[None], np.array([2])), second.check()
    assert not compiled


def test_the_results_of_a_program_from_the_disk_can_go_into_a_new_one(folder, compiled):
    def stepped():
        executables._by_key.clear()
        trainer = mk.Trainer(Scale(), optax.adam(0.5), lambda m, x: m(x).sum())
        trainer.step(X)
        return trainer

    stepped()
    compiled.clear()
    trainer = stepped()
    assert not compiled
    trainer.step(X[1:])
    assert trainer.model.w.value == pytest.approx(0, abs=1e-4)


def test_programs_that_differ_in_a_constant_deep_in_an_array_are_kept_apart(folder):
    table = np.zeros(5000, np.float32)
    assert called(lambda m, x: x + jnp.asarray(table).sum()) == [0, 1, 2]
    table[2500] = 1
    assert called(lambda m, x: x + jnp.asarray(table).sum()) == [1, 2, 3]


def test_a_program_with_a_callback_calls_its_own(folder):
    def adding(amount):
        return lambda m, x: jax.pure_callback(lambda x: x + np.float32(amount), x, x)

    assert [called(adding(1)), called(adding(2))] == [[1, 2, 3], [2, 3, 4]]


def test_a_kernel_that_wraps_a_built_in_one_is_not_taken_for_it(folder):
    def with_kernel(value):
        @functools.wraps(kernels.Conv.reference)
        def run(op, *operands):
            return jnp.full(op.out_shape, value, op.out_dtype)

        mine = kernels.register(kernels.Implementation("mine", kernels.Conv, run))
        try:
            return called(lambda m, x: nn.functional.conv1d(x[None, None], x[None, None]).sum())
        finally:
            kernels.unregister(mine)

    assert [with_kernel(1), with_kernel(2)] == [1, 2]


def test_reads_of_a_ref_before_and_after_a_write_have_different_digests():
    def digest(index):
        def read(x):
            ref = jax.new_ref(x)
            before = ref[...]
            ref[...] = x + 1
            return (before, ref[...])[index]

        return Trace(read, [X]).digest.value

    assert digest(0) != digest(1)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + bytes(9)])
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, compiled, damage):
    called()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [called(), called(), len(compiled)] == [RIGHT, RIGHT, 2]


@pytest.mark.parametrize(
    ("function", "code"), [("tempfile.mkstemp", errno.EROFS), ("os.replace", errno.ENOSPC)]
)
def test_a_read_only_or_full_disk_costs_only_time(folder, monkeypatch, function, code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(function, fail)
    assert called() == RIGHT
    assert not list(folder.iterdir())


def test_a_file_in_place_of_the_folder_is_left_alone(folder):
    folder.write_text("mine")
    assert (called(), folder.read_text()) == (RIGHT, "mine")


def test_another_users_folder_is_not_used(folder, compiled, monkeypatch):
    called()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert (called(), len(compiled)) == (RIGHT, 2)


def test_an_entry_from_another_processor_is_not_used(folder, compiled, monkeypatch):
    called()
    monkeypatch.setattr(disk_cache, "_processor", lambda: ["another"])
    monkeypatch.setattr(disk_cache, "_machine", disk_cache._machine.__wrapped__)
    assert (called(), len(compiled)) == (RIGHT, 2)


def test_the_least_recently_used_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 4 * 2**17 + 200)
    for age, key in enumerate("abcd"):
        disk_cache.write(key, bytes(2**17))
        os.utime(folder / disk_cache._file_name(key), (age, age))
    (folder / "notes.txt").write_text("mine")
    disk_cache.read("a")
    disk_cache.write("e", bytes(2**17))
    assert [key for key in "abcde" if disk_cache.read(key)] == list("acde")
    assert (folder / "notes.txt").exists()


def test_it_can_be_turned_off_and_gives_way_to_jaxs_own_settings(folder, monkeypatch, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax"))
    assert disk_cache.folder() is None
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setenv("MODKIT_CACHE", "0")
    assert (called(), folder.exists()) == (RIGHT, False)


def test_a_program_from_jaxs_own_cache_is_not_stored_without_its_code(folder, tmp_path):
    seconds = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax"))
    try:
        called()
        jax.config.update("jax_compilation_cache_dir", None)  # JAX goes on using that folder
        assert [called(), called()] == [RIGHT, RIGHT]
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", seconds)


SCRIPT = """
import jax, numpy as np, optax, modkit as mk
seen = []
jax.monitoring.register_event_duration_secs_listener(lambda _, __, **k: seen.append(k))
mk.seed(0)
loss = lambda m, x: mk.nn.functional.cross_entropy(m(x), np.array([0, 1]))
trainer = mk.Trainer(mk.nn.Linear(3, 2), optax.adam(0.1), loss)
print([float(trainer.step(np.ones((2, 3), "f4"))) for _ in range(3)])
print({"fun_name": "jit(step)"} in seen)
"""


@pytest.mark.sweep
def test_two_processes_fill_the_cache_at_once_and_a_third_compiles_no_step(tmp_path):
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment = kept | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}

    def start():
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    first, second = (process.communicate()[0].splitlines() for process in [start(), start()])
    third = start().communicate()[0].splitlines()
    assert first[0] == second[0] == third[0]
    assert "True" in (first[1], second[1])
    assert third[1] == "False"
