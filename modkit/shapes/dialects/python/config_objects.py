"""The config objects of OmegaConf, Hydra, ml_collections, pydantic and configparser."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import files
from modkit.shapes.domain.objects import ABSENT, OPEN, Class, Descriptor, Field, Instance
from modkit.shapes.domain.values import UNKNOWN, External, Unknown, Value
from modkit.shapes.eval import attributes, classes, container_methods, contracts, external
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, implements, method
from modkit.shapes.state.escape import escape
from modkit.shapes.state.unknowns import new_config

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def _with_attributes(m: Machine, value: Value = (), /, **more: Value) -> Value:
    """Nested dicts as objects whose keys are also attributes."""
    if type(value) is str and "${" in value:
        return UNKNOWN
    if value == () or more:
        value = container_methods.entries_of(m, value) | more
    if type(value) is not dict:
        return value
    if OPEN in value:
        return new_config(m, "config")
    config = classes.blank(m, external.native_class(m, "omegaconf.DictConfig"))
    config.attrs.update(
        {key: item if item == () else _with_attributes(m, item) for key, item in value.items()}
    )
    return config


def _through_dict(name: str, m: Machine, self: Instance, /, *args: Value, **named: Value) -> Value:
    return m.call(attributes.get(m, attributes.variables_of(m, self), name), *args, **named)


CLASSES["omegaconf.DictConfig"] = NativeClass(
    {
        "__getitem__": lambda m, self, key: (
            self.attrs.get(key, UNKNOWN) if type(key) is str else UNKNOWN
        ),
        "__setitem__": attributes.put_directly,
        **{
            name: partial(_through_dict, name)
            for name in ("get", "items", "keys", "update", "values")
        },
    }
)
implements("omegaconf.OmegaConf", "create")(_with_attributes)
implements("easydict", "EasyDict")(_with_attributes)
implements("ml_collections", "ConfigDict config_dict.ConfigDict")(_with_attributes)


@implements("omegaconf.OmegaConf", "load")
def _load(m: Machine, path: Value, /) -> Value:
    source = files.File(str(path)) if type(path) in (str, files.Path) else path
    return _with_attributes(m, files.read_config("yaml", m, source))


@implements("hydra", "main")
def _hydra_main(
    m: Machine, config_path: Value = ".", config_name: Value = None, **options: Value
) -> Value:
    def run(function: Value, m: Machine) -> Value:
        config: Value = UNKNOWN
        if type(config_path) is str and type(config_name) is str:
            config = _load(
                m, os.path.join(config_path, f"{config_name.removesuffix('.yaml')}.yaml")
            )
        # A list of defaults brings in other files, which may replace any of these values.
        is_whole = type(config) is Instance and "defaults" not in config.attrs
        return m.call(function, config if is_whole else new_config(m, "config"))

    return Builtin(lambda m, function: Builtin(partial(run, function)))


def _make_model(m: Machine, cls: Class) -> None:
    """A pydantic model is a dataclass that converts its values, unless it has validators."""
    decorated = (
        getattr(node, "decorator_list", ()) for node in (cls.node.body if cls.node else ())
    )
    cls.opaque |= any(decorated) and any(
        isinstance(member, Unknown) for member in cls.scope.values()
    )
    has_own = "__init__" in cls.scope
    classes.make_dataclass(m, cls, {"kw_only": True})
    if not has_own:
        m.heap.set(cls.scope, "__init__", method(partial(_validate, cls, cls.scope["__init__"])))


def _validate(cls: Class, initialise: Value, m: Machine, self: Value, /, **values: Value) -> None:
    for name, field in (cls.fields or {}).items():
        declared, value = (
            contracts.declared(m, *field.annotation or (None, cls.scope)),
            values.get(name),
        )
        if type(value) is dict:
            values[name] = m.call(declared.cls, **value) if declared.cls else value
        elif type(value) in (str, float) and declared.kind in ("int", "bool"):
            values[name] = UNKNOWN
    m.call(initialise, self, **values)


@implements("pydantic", "Field")
def _model_field(
    m: Machine, default: Value = ..., default_factory: Value = ABSENT, **options: Value
) -> Field:
    renamed = options.keys() & {"alias", "validation_alias"}
    return Field(UNKNOWN if renamed else ABSENT if default is ... else default, default_factory)


def _from_mapping(m: Machine, cls: Value, values: Value, /) -> Value:
    entries = container_methods.entries_of(m, values)
    return m.call(cls, **entries) if all(type(key) is str for key in entries) else UNKNOWN


CLASSES["pydantic.BaseModel"] = NativeClass(
    {"model_dump": lambda m, self: m.heap.new(dict(self.attrs))},
    attributes={
        classes.ON_SUBCLASS: Builtin(_make_model),
        "model_validate": Descriptor("classmethod", Builtin(_from_mapping)),
    },
)


def _read_ini(m: Machine, self: Instance, path: Value, encoding: Value = None) -> Value:
    source = files.File(str(path)) if type(path) in (str, files.Path) else path
    first = "sections" not in self.attrs  # A later file replaces some of an earlier one's values.
    m.heap.set(self.attrs, "sections", files.read_config("ini", m, source if first else UNKNOWN))
    return UNKNOWN


def _ini_value(kind: str, m: Machine, self: Instance, *keys: Value, **options: Value) -> Value:
    """``parser.getint(section, key)`` and its like. A section is a parser with the first key."""
    value = attributes.get(m, self, "sections")
    if "is_section" in self.attrs and len(keys) == 2:
        options, keys = {"fallback": keys[1]}, keys[:1]
    for key in keys:
        key = key.lower() if type(key) is str and type(value) is dict and key not in value else key
        value = m.call(attributes.get(m, value, "get"), key, options.get("fallback", UNKNOWN))
    if type(value) is dict or (len(keys) == 1 and "is_section" not in self.attrs):
        section = classes.blank(m, self.cls)
        section.attrs.update(sections=value, is_section=True)
        return section
    return m.call(External(f"builtins.{kind}"), value) if kind else value


CLASSES["configparser.ConfigParser"] = NativeClass(
    {
        **dict.fromkeys(("read", "read_file"), _read_ini),
        **dict.fromkeys(("get", "__getitem__"), partial(_ini_value, "")),
        **{f"get{kind}": partial(_ini_value, kind) for kind in ("int", "float")},
        **dict.fromkeys(
            ("set", "__setitem__", "read_dict"), lambda m, self, *args: escape(m, self)
        ),
    }
)
