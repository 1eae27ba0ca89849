"""Ways in which users keep a setting, and then change it.

Each case returns ``read`` and ``change``. ``read()`` gives 1 before ``change()``, and 2 after it.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import types
import typing
from functools import partial

import attrs
from absl import flags

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def script(source, name="__main__"):
    """A module that has run this source, as a script or a notebook does."""
    module = types.ModuleType(name)
    exec(compile(source, f"<cell of {name}>", "exec"), vars(module))
    return module


def put(node, name, value=2.0):
    return partial(setattr, node, name, value)


@dataclasses.dataclass
class Loss:
    gain: float = 1.0


@dataclasses.dataclass
class Config:
    loss: Loss = dataclasses.field(default_factory=Loss)


# ---- config objects


@case
def nested_dataclass():
    config = Config()
    return lambda: config.loss.gain, put(config.loss, "gain")


@case
def section_replaced():
    config = Config()
    return lambda: config.loss.gain, put(config, "loss", Loss(2.0))


@case
def dataclass_as_dict():
    config = Config()
    return lambda: dataclasses.asdict(config)["loss"]["gain"], put(config.loss, "gain")


@case
def dataclass_copied_with_a_change():
    loss = Loss()
    return lambda: dataclasses.replace(loss).gain, put(loss, "gain")


@case
def dataclass_compared_whole():
    loss, default = Loss(), Loss()
    return lambda: 1 if loss == default else 2, put(loss, "gain")


@case
def dataclass_in_a_format_string():
    loss = Loss()
    return lambda: 1 if "1.0" in f"{loss}" else 2, put(loss, "gain")


@case
def dataclass_matched():
    loss = Loss()

    def read():
        match loss:
            case Loss(gain):
                return gain

    return read, put(loss, "gain")


@case
def slots():
    loss = dataclasses.make_dataclass("Slotted", ["gain"], slots=True)(1.0)
    return lambda: loss.gain, put(loss, "gain")


@case
def attrs_class():
    @attrs.define
    class Options:
        gain: float = 1.0

    options = Options()
    return lambda: attrs.asdict(options)["gain"], put(options, "gain")


@case
def arguments_unpacked():
    args = argparse.Namespace(gain=1.0)
    return lambda: (lambda gain: gain)(**vars(args)), put(args, "gain")


@case
def argument_that_was_missing():
    args = argparse.Namespace()
    return lambda: getattr(args, "gain", 1.0), put(args, "gain")


@case
def argument_tested_with_in():
    args = argparse.Namespace()
    return lambda: 2 if "gain" in args else 1, put(args, "gain")


@case
def namespace_compared_whole():
    args, default = types.SimpleNamespace(gain=1), types.SimpleNamespace(gain=1)
    return lambda: 1 if args == default else 2, put(args, "gain")


@case
def dict_with_attributes():
    class AttrDict(dict):
        __getattr__ = dict.__getitem__

    config = AttrDict(loss=AttrDict(gain=1.0))
    return lambda: config.loss.gain, partial(config["loss"].update, gain=2.0)


@case
def dict_that_is_its_own_attributes():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    config = Bunch(gain=1.0)
    return lambda: config.gain, put(config, "gain")


@case
def wrapper_with_getattr():
    class Wrapper:
        def __init__(self, items):
            self._items = items

        def __getattr__(self, name):
            try:
                return self._items[name]
            except KeyError:
                raise AttributeError(name) from None

    config = Wrapper(items := {"gain": 1.0})
    return lambda: config.gain, partial(items.update, gain=2.0)


@case
def chain_map_overridden():
    config = collections.ChainMap({}, {"gain": 1.0})
    return lambda: config["gain"], partial(config.update, gain=2.0)


@case
def read_only_view():
    view = types.MappingProxyType(items := {"gain": 1.0})
    return lambda: view.get("gain"), partial(items.update, gain=2.0)


@case
def view_of_values():
    values = (items := {"gain": 1.0}).values()
    return lambda: sum(values), partial(items.update, gain=2.0)


@case
def counter_key_that_was_missing():
    counts = collections.Counter()
    return lambda: 1 + counts["a"], partial(counts.update, "a")


@case
def set_of_features():
    features = set()
    return lambda: 2 if "aux" in features else 1, partial(features.add, "aux")


@case
def list_in_a_named_tuple():
    options = typing.NamedTuple("Options", [("gains", list)])([1.0])
    return lambda: options.gains[-1], partial(options.gains.append, 2.0)


@case
def absl_flag():
    values = flags.FlagValues()
    flags.DEFINE_float("gain", 1.0, "", flag_values=values)
    values(["program"])
    return lambda: values.gain, put(values, "gain")


@case
def absl_flag_holder():
    values = flags.FlagValues()
    gain = flags.DEFINE_float("gain", 1.0, "", flag_values=values)
    values(["program"])
    return lambda: gain.value, put(values, "gain")


@case
def absl_flags_passed_on():
    values = flags.FlagValues()
    flags.DEFINE_float("gain", 1.0, "", flag_values=values)
    values(["program"])
    return lambda: (lambda options: options.gain)(values), put(values, "gain")


@case
def namespace_in_a_format_string():
    args = types.SimpleNamespace(gain=1.0)
    return lambda: 1 if "1.0" in f"{args}" else 2, put(args, "gain")


@case
def attributes_replaced_all_at_once():
    args = argparse.Namespace(gain=1.0)
    return lambda: args.gain, put(args, "__dict__", {"gain": 2.0})


@case
def attribute_of_a_methods_result():
    sections = {"loss": (loss := Loss())}
    return lambda: getattr(sections.get("loss"), "gain", 0), put(loss, "gain")


@case
def attribute_that_appears():
    args = argparse.Namespace()
    return lambda: 1 + hasattr((lambda: args)(), "gain"), put(args, "gain")


# ---- enums and classes


@case
def enum_member_replaced():
    Mode = enum.Enum("Mode", "WARM FULL")
    state = types.SimpleNamespace(mode=Mode.WARM)
    return lambda: 1 if state.mode is Mode.WARM else 2, put(state, "mode", Mode.FULL)


@case
def attribute_of_an_enum_member():
    class Phase(enum.Enum):
        WARM = "warm"

        def __init__(self, _):
            self.gain = 1.0

    return lambda: Phase("warm").gain, put(Phase.WARM, "gain")


@case
def class_as_a_config():
    class CFG:
        class loss:
            gain = 1.0

    return lambda: CFG.loss.gain, put(CFG.loss, "gain")


@case
def class_attribute_through_type():
    class Options:
        gain = 1.0

        def read(self):
            return type(self).gain

    return Options().read, put(Options, "gain")


@case
def class_method():
    class Options:
        gain = 1.0

        @classmethod
        def read(cls):
            return cls.gain

    return Options.read, put(Options, "gain")


@case
def singleton():
    class Settings:
        _instance = None

        def __new__(cls):
            if cls._instance is None:
                cls._instance = super().__new__(cls)
                cls._instance.gain = 1.0
            return cls._instance

    return lambda: Settings().gain, lambda: setattr(Settings(), "gain", 2.0)


@case
def singleton_by_metaclass():
    class Singleton(type):
        instances = {}  # noqa: RUF012

        def __call__(cls):
            if cls not in cls.instances:
                cls.instances[cls] = super().__call__()
            return cls.instances[cls]

    class Settings(metaclass=Singleton):
        def __init__(self):
            self.gain = 1.0

    return lambda: Settings().gain, lambda: setattr(Settings(), "gain", 2.0)


@case
def property_of_a_schedule():
    class Annealing:
        epoch = 0

        @property
        def gain(self):
            return 1.0 + self.epoch

    annealing = Annealing()
    return lambda: annealing.gain, put(annealing, "epoch", 1)


@case
def cached_property_deleted():
    class Data:
        source = 1.0

        @functools.cached_property
        def gain(self):
            return self.source

    data = Data()
    assert data.gain
    return lambda: data.gain, lambda: (setattr(data, "source", 2.0), delattr(data, "gain"))


@case
def descriptor():
    class Setting:
        value = 1.0

        def __get__(self, instance, owner):
            return self.value

        def __set__(self, instance, value):
            self.value = value

    class Options:
        gain = Setting()

    options = Options()
    return lambda: options.gain, put(options, "gain")


@case
def method_patched_on_the_instance():
    class Schedule:
        def gain(self):
            return 1.0

    schedule = Schedule()
    return lambda: schedule.gain(), put(schedule, "gain", lambda: 2.0)


@case
def method_overridden_later():
    class Base:
        def __float__(self):
            return 1.0

    class Child(Base): ...

    gain = Child()
    return lambda: float(gain), put(Child, "__float__", lambda self: 2.0)


@case
def truth_of_an_object():
    class Switch:
        on = False

        def __bool__(self):
            return self.on

    switch = Switch()
    return lambda: 2 if switch else 1, put(switch, "on", True)


@case
def class_of_an_instance_replaced():
    old, new = (type("Options", (), {"gain": gain}) for gain in (1.0, 2.0))
    options = old()
    return lambda: (lambda given: given.gain)(options), put(options, "__class__", new)


@case
def method_of_a_named_tuple():
    class Options(typing.NamedTuple):
        def gain(self):
            return 1.0

    options = Options()
    return lambda: options.gain(), put(Options, "gain", lambda self: 2.0)
