"""More ``settings_cases``: settings kept in functions, threads, scripts and arrays."""

import contextlib
import contextvars
import functools
import importlib
import operator
import sys
import threading
import types
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import modkit as mk
from tests.core.graph.settings_cases import Config, Loss, case, put, script

# ---- functions


@case
def closure_of_a_factory():
    def make():
        gain = 1.0

        def change():
            nonlocal gain
            gain = 2.0

        return (lambda: gain), change

    return make()


@case
def mutable_default():
    def read(options={"gain": 1.0}):  # noqa: B006
        return options["gain"]

    return read, partial(read.__defaults__[0].update, gain=2.0)


@case
def decorated():
    loss = Loss()

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    return logged(lambda: loss.gain), put(loss, "gain")


@case
def registry_entry_replaced():
    registry, names = {"gain": lambda: 1.0}, ["gain"]
    return lambda: registry[names[0]](), partial(registry.update, gain=lambda: 2.0)


@case
def single_dispatch_registered_later():
    gain = functools.singledispatch(lambda value: 1.0)
    return lambda: gain(0), lambda: gain.register(int, lambda value: 2.0)


@case
def generator_function():
    loss = Loss()

    def gains():
        yield loss.gain

    return lambda: sum(gains()), put(loss, "gain")


@case
def context_manager():
    loss = Loss()

    @contextlib.contextmanager
    def scaled():
        yield loss.gain

    def read():
        with scaled() as gain:
            return gain

    return read, put(loss, "gain")


@case
def attribute_getter():
    config, getter = Config(), operator.attrgetter("loss.gain")
    return lambda: getter(config), put(config.loss, "gain")


@case
def dotted_path():
    config = Config()
    return lambda: functools.reduce(getattr, ["loss", "gain"], config), put(config.loss, "gain")


@case
def bound_method_of_a_dict():
    get = (items := {"gain": 1.0}).get
    return lambda: get("gain"), partial(items.update, gain=2.0)


@case
def cached_settings_edited():
    settings = functools.cache(Loss)
    return lambda: settings().gain, lambda: setattr(settings(), "gain", 2.0)


@case
def cached_settings_by_name():
    @functools.lru_cache(maxsize=8)
    def settings(name):
        return Loss()

    settings("train")
    return lambda: settings("train").gain, put(settings("train"), "gain")


@case
def cache_cleared():
    loss = Loss()

    @functools.cache
    def gain(power):
        return loss.gain**power

    gain(1)
    return lambda: gain(1), lambda: (setattr(loss, "gain", 2.0), gain.cache_clear())


@case
def memo_in_a_dict():
    memo = {}
    return lambda: memo.setdefault("gain", 1.0), partial(memo.update, gain=2.0)


@case
def evaluated_text():
    module = script("gain = 1.0\ndef read(): return eval('gain')")
    return module.read, put(module, "gain")


# ---- state of a thread or a context


@case
def context_variable():
    gain = contextvars.ContextVar("gain", default=1.0)
    return lambda: gain.get(), partial(gain.set, 2.0)


@case
def context_variable_that_was_unset():
    gain = contextvars.ContextVar("gain")
    return lambda: gain.get(1.0), partial(gain.set, 2.0)


@case
def object_in_a_context_variable():
    current = contextvars.ContextVar("loss", default=(loss := Loss()))
    return lambda: current.get().gain, put(loss, "gain")


@case
def thread_local():
    local = threading.local()
    return lambda: getattr(local, "gain", 1.0), put(local, "gain")


@case
def event():
    warmed_up = threading.Event()
    return lambda: 1 + warmed_up.is_set(), warmed_up.set


@case
def weak_reference():
    reference = weakref.ref(loss := Loss())
    return lambda: reference().gain, put(loss, "gain")


@case
def weak_proxy():
    proxy = weakref.proxy(loss := Loss())
    return lambda: proxy.gain, put(loss, "gain")


# ---- scripts and notebooks


@case
def global_that_hides_a_builtin():
    module = script("def read(): return abs(-1)")
    return module.read, put(module, "abs", lambda value: 2)


@case
def global_that_was_missing():
    module = script("def read(): return globals().get('gain', 1)")
    return module.read, put(module, "gain")


@case
def global_caught_as_missing():
    module = script("def read():\n try: return gain\n except NameError: return 1")
    return module.read, put(module, "gain")


@case
def global_in_a_comprehension():
    module = script("gain = 1\ndef read(): return sum([gain for _ in range(1)])")
    return module.read, put(module, "gain")


@case
def helper_defined_again():
    module = script("def gain(): return 1\ndef read(): return gain()")
    return module.read, lambda: exec("def gain(): return 2", vars(module))


@case
def module_passed_as_a_config():
    config = script("gain = 1.0", "project_config")
    return lambda: (lambda options: options.gain)(config), put(config, "gain")


@case
def module_with_getattr():
    config = script("_items = {'gain': 1}\ndef __getattr__(name): return _items[name]", "lazy")
    return lambda: config.gain, partial(config._items.update, gain=2)


@case
def module_imported_by_name():
    config = sys.modules["named_config"] = script("gain = 1.0", "named_config")
    return lambda: importlib.import_module("named_config").gain, put(config, "gain")


@case
def global_of_an_installed_library():
    library = sys.modules["some_library"] = types.ModuleType("some_library")
    library.__file__ = "/lib/site-packages/some_library.py"
    source = "gain, calls = 1, 0\ndef read():\n global calls; calls += 1; return gain + 0 * calls"
    exec(compile(source, library.__file__, "exec"), vars(library))
    return lambda: library.read(), put(library, "gain")


# ---- arrays


@case
def numpy_array_edited():
    weights = np.ones(3)
    return lambda: weights[1], partial(weights.fill, 2)


@case
def numpy_view():
    row = (table := np.ones((2, 3)))[0]
    return lambda: row.mean(), partial(table.fill, 2)


@case
def array_of_objects():
    table = np.array([loss := Loss()], object)
    return lambda: table[0].gain, put(loss, "gain")


@case
def jax_array_replaced():
    state = {"gain": jnp.ones(())}
    return lambda: state["gain"], partial(state.update, gain=jnp.full((), 2.0))


@case
def length_of_a_list():
    batches = [np.ones(3)]
    return lambda: len(batches), partial(batches.append, np.ones(3))


@case
def buffer_outside_the_model():
    gain = mk.Buffer(1.0)
    return lambda: gain.value, put(gain, "value")


@case
def custom_derivative_rule():
    loss = Loss()
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda primals, tangents: (primals[0], loss.gain * tangents[0]))
    return lambda: jax.grad(identity)(1.0), put(loss, "gain")
