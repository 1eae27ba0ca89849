"""A hash of what a jaxpr computes, to compare two traces and to find a compiled program."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Primitive, jaxprs_in_params

from modkit.core.graph.functions import home_of
from modkit.core.objects import ATOMS, code_origin
from modkit.kernels.dispatching import registry
from modkit.types.elements import is_key_dtype

_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
"""Calls that carry rules for transforms. Once all transforms are done, only their body matters."""

_jaxs_primitives: set[Primitive] = set()


class Digest:
    """A hash of what a jaxpr computes. Neither dead equations nor their order change ``value``.

    Objects that cannot be described, such as a callback, count only by their type. Then
    ``complete`` is False, and the value must not be used to find a program.
    """

    def __init__(self, closed: Any) -> None:
        self.complete = not closed.effects
        self._closed = closed
        self._primitives: set[Primitive] = set()
        self._described: dict[int, tuple[object, str]] = {}
        self._equations: dict[int, str] = {}
        self.value = self._describe(closed)

    def first_difference(self, other: Digest) -> JaxprEqn | None:
        """The first equation here that the other jaxpr lacks, and as far inside as there is one."""
        known = set(other._equations.values())

        def search(jaxpr: Any) -> Iterator[JaxprEqn]:
            for equation in _live(jaxpr):
                if self._equations.get(id(equation), "") not in known:
                    for inner in jaxprs_in_params(equation.params):
                        yield from search(inner)
                    yield equation

        return next(search(self._closed.jaxpr), None)

    def _jaxpr(self, jaxpr: Any, constants: Sequence[Any] | None) -> str:
        describe = self._describe
        inputs = [*jaxpr.invars, *(jaxpr.constvars if constants is None else ())]
        names = {variable: f"{at}:{describe(variable.aval)}" for at, variable in enumerate(inputs)}
        signature, effects = list(names.values()), list[str]()
        for variable, constant in zip(jaxpr.constvars, constants or (), strict=False):
            names[variable] = describe(constant) + describe(variable.aval)

        def read(atoms: Sequence[Any]) -> list[str]:
            return [
                describe(atom.val) + describe(atom.aval) if type(atom) is Literal else names[atom]
                for atom in atoms
            ]

        for equation in _live(jaxpr):
            # What a read of a Ref gives depends on the effects before it.
            earlier = effects[-1:] if equation.effects else []
            name = _hashed([*self._operation(equation), *read(equation.invars), *earlier])
            self._equations[id(equation)] = name
            for index, variable in enumerate(equation.outvars):
                names[variable] = f"{name}.{index}"
            if equation.effects:
                effects.append(name)
        return _hashed([*signature, "->", *read(jaxpr.outvars), *effects])

    def _operation(self, equation: JaxprEqn) -> Iterator[str]:
        primitive, context = equation.primitive, equation.ctx
        if primitive not in self._primitives:
            self._primitives.add(primitive)
            self.complete &= _is_lowered_by_known_code(primitive)
        yield primitive.name
        yield self._describe(context)
        for name, value in equation.params.items():
            skipped = primitive.name in _RULES and not hasattr(value, "eqns")
            if not skipped and name != "policy":
                yield f"{name}={self._describe(value)}"

    def _describe(self, value: Any) -> str:
        if type(value) in ATOMS:
            return repr(value)
        known = self._described.get(id(value))
        if known is None:
            known = self._described[id(value)] = value, self._description(value)
        return known[1]

    def _description(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._describe, value))})"
        if hasattr(value, "eqns"):
            constants = getattr(value, "consts", None)
            jaxpr = getattr(value, "jaxpr", value)
            return self._jaxpr(jaxpr, constants if constants or not jaxpr.constvars else None)
        if isinstance(value, np.dtype | enum.Enum | bool | int | float | complex | str):
            return repr(value)
        if isinstance(value, jax.core.ShapedArray):
            return f"{value!r}{value.sharding!r}{value.weak_type}"
        if isinstance(value, (jax.Ref, jax.core.Tracer)):
            return self._unknown(value)
        if isinstance(value, type):
            self.complete &= code_origin(value.__module__) == "trusted"  # its code may be edited
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, FunctionType) and _is_named_in_a_library(value):
            return f"{value.__module__}.{value.__qualname__}"
        if hasattr(kind, "__array__") and hasattr(value, "dtype"):
            return self._array(value)
        if isinstance(value, jax.sharding.Mesh | jax.sharding.Sharding):
            return placement(value)
        if isinstance(value, set | frozenset):
            return f"{{{','.join(sorted(map(self._describe, value)))}}}"
        if isinstance(value, Mapping):
            return self._describe(tuple(value.items()))
        if dataclasses.is_dataclass(kind):
            parts = (getattr(value, field.name) for field in dataclasses.fields(kind))
            return self._describe((kind, *parts))
        if code_origin(kind.__module__) == "trusted" and not callable(value):
            text = repr(value)
            if " at 0x" not in text and "..." not in text:
                return text
        return self._unknown(value)

    def _array(self, array: Any) -> str:
        if not getattr(array, "is_fully_addressable", True):
            return self._unknown(array)
        dtype = array.dtype
        values = np.asarray(jax.random.key_data(array) if is_key_dtype(dtype) else array)
        contents = values.tobytes()
        where = placement(array.sharding) if getattr(array, "committed", False) else ""
        return f"{dtype}{values.shape}{where}{hashlib.sha256(contents).hexdigest()}"

    def _unknown(self, value: object) -> str:
        self.complete = False
        return type(value).__qualname__


def placement(sharding: Any) -> str:
    """A sharding or a mesh as text, with the order of its devices."""
    mesh = getattr(sharding, "mesh", sharding)
    devices = mesh.devices.ravel().tolist() if isinstance(mesh, jax.sharding.Mesh) else ""
    return f"{sharding!r}{devices}"


def _hashed(parts: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:40]


def _live(jaxpr: Any) -> list[JaxprEqn]:
    """The equations that lead to a result or have an effect, in order."""
    wanted, found = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            found.append(equation)
    return found[::-1]


def _is_named_in_a_library(function: FunctionType) -> bool:
    """Whether its name settles what it does, as that of ``jax.lax.max`` does."""
    return code_origin(home_of(function)) == "trusted" and not (
        function.__closure__ or "<" in function.__qualname__
    )


def _is_lowered_by_known_code(primitive: Primitive) -> bool:
    """Whether the versions of JAX and modkit settle what the primitive is compiled to."""
    if primitive.name == "modkit_kernel":
        return registry.is_unchanged()
    if primitive not in _jaxs_primitives:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
        values = (value for module in modules for value in list(vars(module).values()))
        _jaxs_primitives.update(value for value in values if issubclass(type(value), Primitive))
    return primitive in _jaxs_primitives
