"""Options of the command line: argparse, click, typer, tyro, fire and absl's flags."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.domain.objects import ABSENT, OPEN, Class, Error, Function, Instance, Text
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    classes,
    container_methods,
    contracts,
    external,
    sequences,
    unknown_values,
)
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, identity, ignore, implements
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.state.escape import escape
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.joins import join_all
from modkit.shapes.state.unknowns import new_config, shared_config

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_INT = External("builtins.int")
_ACTION_DEFAULTS = {"store_true": False, "store_false": True}


def _symbol(m: Machine, name: str, has_default: bool = False) -> Value:
    """The unknown value of an option, which is the same each time that it is read."""
    return shared_config(m, f"<options {has_default}>", "options", has_default).field(name)


def option(
    m: Machine, name: str, default: Value, kind: Value = None, is_switch: bool = False
) -> Value:
    """The value of an option: its default, unless it has none or is an undecided switch.

    ``default`` is ``ABSENT`` for one that must be given. ``kind`` converts its text.
    """
    settings = m.settings
    is_switch = is_switch or type(default) is bool or default is None or default == 0
    if default is ABSENT or isinstance(default, Unknown) or settings.given(name) is not ABSENT:
        value = _symbol(m, name)
    elif settings.decides_switches or not is_switch:
        settings.has_switches |= is_switch
        settings.has_none |= default is None
        if type(default) in (int, list, tuple):
            path, node = m.chain()[-1]
            settings.used("options", path, node.lineno, "the options are given their defaults")
        return m.call(kind, default) if type(default) is str and kind is not None else default
    elif type(default) is int and default <= 0:
        return UNKNOWN
    else:
        value = _symbol(m, name, has_default=True)
    is_integer = default is not None and (kind == _INT or type(default) is int)
    return value.as_size() if is_integer and isinstance(value, Unknown) else value


def _destination(flags: tuple[Value, ...]) -> str | None:
    if not flags or not all(type(flag) is str for flag in flags):
        return None
    names = [str(flag) for flag in flags]
    name = next((flag for flag in names if flag.startswith("--")), names[0])
    return name.partition("/")[0].lstrip("-").replace("-", "_")


def _start_parser(m: Machine, self: Instance, /, *args: Value, **options: Value) -> None:
    declared: dict[Value, Value] = m.heap.new({})
    for parent in sequences.items_of(m, options.get("parents", ())):
        declared = m.heap.new(
            declared | container_methods.entries_of(m, attributes.get(m, parent, "options"))
        )
    m.heap.set(self.attrs, "options", UNKNOWN if OPEN in declared else declared)


def _declare(m: Machine, parser: Instance, name: str, value: Value) -> None:
    declared = parser.attrs.get("options")
    if type(declared) is dict:
        m.heap.edit(declared)
        # Two subcommands may each have an option of this name.
        shared = name in declared and "is_subcommand" in parser.attrs
        declared[name] = join_all((declared[name], value)) if shared else value


def _add_argument(m: Machine, self: Instance, /, *flags: Value, **options: Value) -> Value:
    name, action = options.get("dest") or _destination(flags), options.get("action")
    if type(name) is not str or OPEN in options:
        return UNKNOWN
    has_dash = any(str(flag).startswith("-") for flag in flags)
    is_positional = not has_dash and options.get("nargs") not in ("?", "*")
    default = options.get("default", _ACTION_DEFAULTS.get(action) if type(action) is str else None)
    if is_positional or options.get("required", False) is not False or type(default) is External:
        default = ABSENT
    kind = None if "nargs" in options and options["nargs"] != "?" else options.get("type")
    _declare(m, self, name, option(m, name, default, kind, "choices" in options))
    return unknown_values.read_only(m, "action")


def _set_defaults(m: Machine, self: Instance, /, **defaults: Value) -> None:
    if OPEN in defaults:
        m.heap.set(self.attrs, "options", UNKNOWN)
    for name, value in defaults.items():
        _declare(m, self, name, value if type(value) is Function else option(m, name, value))


def _add_subparsers(m: Machine, self: Instance, /, **options: Value) -> Value:
    """Subcommands share their parser's options, since any of them may be the one that runs."""
    subcommands = classes.blank(m, self.cls)
    subcommands.attrs.update(self.attrs | {"is_subcommand": True})
    return subcommands


def _parse(m: Machine, self: Instance, args: Value = None, namespace: Value = None) -> Value:
    declared = self.attrs.get("options")
    # A script's own list of arguments replaces some of the defaults.
    if type(declared) is not dict or namespace is not None or (type(args) is list and args):
        return new_config(m, "options", has_values=True)
    result = classes.blank(m, external.native_class(m, "argparse.Namespace"))
    result.attrs.update(declared)
    return result


def _refuse(m: Machine, /, *args: Value, **options: Value) -> Value:
    raise m.failure(Error(SystemExit), reportable=False)


def fill(m: Machine, self: Instance, /, **values: Value) -> None:
    """Set an attribute for each keyword."""
    for name, value in values.items():
        if name is not OPEN:
            m.heap.set(self.attrs, name, value)


CLASSES["argparse.Namespace"] = NativeClass(
    {"__init__": fill, "__getattr__": lambda m, self, name: _symbol(m, name, has_default=True)}
)
CLASSES["argparse.ArgumentParser"] = NativeClass(
    {
        "__init__": _start_parser,
        "add_argument": _add_argument,
        "set_defaults": _set_defaults,
        "add_subparsers": _add_subparsers,
        "parse_args": _parse,
        "parse_known_args": lambda m, self, *args, **named: (
            _parse(m, self, *args, **named),
            UNKNOWN,
        ),
        **dict.fromkeys(("add_argument_group", "add_mutually_exclusive_group"), identity),
        "add_parser": identity,
        **dict.fromkeys(("error", "exit"), _refuse),
        "print_help": ignore,
    }
)


def arguments(m: Machine) -> Value:
    """``sys.argv``: the script alone where defaults are tried, and otherwise unknown."""
    if not m.settings.decides_switches:
        return shared_config(m, "<argv>", "argv")
    m.settings.has_switches = True
    return m.heap.new([Text()])


class Command(Custom):
    """A function with its options, as click and typer make it. A group has subcommands too."""

    def __init__(self, function: Value, options: dict[str, Value]) -> None:
        self.function, self.options = function, options
        self.subcommands: list[Command] = []

    def attribute(self, m: Machine, name: str) -> Value:
        def add(m: Machine, function: Value, /, *args: Value, **options: Value) -> Value:
            self.subcommands.append(_command(function))
            return self.subcommands[-1] if self.function is not None else function

        if name in ("command", "group", "callback"):
            return Builtin(lambda m, *args, **options: Builtin(add))
        return {"add_command": Builtin(add), "main": self.as_function(m)}.get(name, UNKNOWN)

    def as_function(self, m: Machine) -> Value:
        return Builtin(self._run, starred=True)

    def _run(self, m: Machine, /, *args: Value, **options: Value) -> None:
        if self.function is not None:
            run_with_options(m, self.function, self.options)
        for command in self.subcommands:
            mark = m.heap.branch()
            with suppress(Failure):  # Each is a root, which reports its own mistakes.
                command._run(m)
            m.heap.rewind(mark)


def _command(function: Value, **options: Value) -> Command:
    if type(function) is Command:
        return Command(function.function, function.options | options)
    return Command(function, options)


def _click_option(required: bool, m: Machine, /, *flags: Value, **options: Value) -> Value:
    plain = [flag for flag in flags if type(flag) is str and flag.isidentifier()]
    name = plain[0] if plain else _destination(flags)
    default = options.get("default", False if options.get("is_flag") else None)
    if "callback" in options or (default is None and options.get("required", required)):
        default = ABSENT
    kind = options.get("type")
    is_file = type(kind) is Builtin
    kind = (
        kind if (is_file or kind == _INT) and not options.keys() & {"nargs", "multiple"} else None
    )
    is_choice = "type" in options and type(default) is str and not is_file
    values = {name.lower(): option(m, name, default, kind, is_choice)} if name else {}
    return Builtin(lambda m, function: _command(function, **values))


@implements("click", "command group")
def _click_command(m: Machine, function: Value = None, /, **options: Value) -> Value:
    return _command(function) if type(function) in (Function, Command) else Builtin(_click_command)


implements("click", "option")(partial(_click_option, False))
implements("click", "argument")(partial(_click_option, True))
implements("click", "pass_context pass_obj")(identity)
implements("typer", "Typer")(lambda m, **options: Command(None, {}))
implements("typer", "Option Argument")(
    lambda m, default=..., *flags, **options: UNKNOWN if default is ... else default
)


def run_with_options(m: Machine, target: Value, given: dict[str, Value]) -> Value:
    """Call a function or build a dataclass, with an option for each parameter not ``given``."""
    if type(target) is Class and (fields := classes.fields_of(target)):
        parameters = {
            name: (contracts.declared(m, *field.annotation or (None, target.scope)), field.default)
            for name, field in fields.items()
            if field.in_init and field.factory is ABSENT
        }
    elif type(target) is Function:
        declared = contracts.parameters(m, target)
        parameters = {name: (kind, target.defaults.get(name, ABSENT)) for name, kind in declared}
    else:
        return escape(m, target)
    takes_any = type(target) is Function and target.node.args.kwarg is not None
    values = dict(given) if takes_any else {}
    for name, (declaration, default) in parameters.items():
        if name in given:
            values[name] = given[name]
        elif declaration.cls is not None and classes.fields_of(declaration.cls):
            values[name] = (
                run_with_options(m, declaration.cls, {}) if default is ABSENT else default
            )
        else:
            values[name] = option(m, name, default, _INT if declaration.kind == "int" else None)
    return m.call(target, **values)


@implements("typer", "run")
@implements("tyro", "cli")
@implements("fire", "Fire")
def _run(m: Machine, target: Value, /) -> Value:
    return run_with_options(m, target, {})


class Flags(Custom):
    """absl's ``FLAGS``."""

    def attribute(self, m: Machine, name: str) -> Value:
        return m.settings.roots.get(f"<flag {name}>", _symbol(m, name, has_default=True))


@implements(
    "absl.flags", "DEFINE_integer DEFINE_float DEFINE_bool DEFINE_boolean DEFINE_string DEFINE_enum"
)
def _define_flag(m: Machine, name: Value, default: Value, *args: Value, **options: Value) -> Value:
    if type(name) is not str:
        return UNKNOWN
    value = m.settings.roots[f"<flag {name}>"] = option(m, name, default, None, len(args) > 1)
    return Record(value=value)


implements("absl.app", "run")(lambda m, main: m.call(main, UNKNOWN))
