"""Routes mypy's questions to the hooks."""

from collections.abc import Callable
from functools import partial

from mypy.errors import CompileError
from mypy.nodes import MypyFile, TypeInfo
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    FunctionContext,
    MethodContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import Type

from . import annotation, arrays, constructors, delegation, names, sequential, traits
from .shape_host import SENTINEL, ShapeHost

_CONSTRUCTORS = {
    names.HOLDER: constructors.construct_holder,
    names.SEQUENTIAL: sequential.construct,
}
_CHAINS = (names.SEQUENTIAL, names.STANDS_FOR)


class ModkitPlugin(Plugin):
    """Types modules, holders and traits, and hosts the shape checker."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._shapes = ShapeHost(options)

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self._shapes.modules = modules

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname in traits.HOOKS:
            return traits.HOOKS[fullname]
        if fullname == names.SUPER_INIT:
            return constructors.check_super_call
        if fullname.startswith("optax.") and fullname.endswith(".apply_updates"):
            return arrays.apply_updates
        if fullname.endswith(SENTINEL):
            return self._shapes.check_in_daemon
        return _CONSTRUCTORS.get(self._definer(fullname, "__init__"))

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        owner, _, name = fullname.rpartition(".")
        if name in ("__call__", "forward") and self._definer(owner, "forward") in _CHAINS:
            return sequential.call
        if name in names.HOLDER_METHODS and self._definer(owner, name) == names.HOLDER:
            return partial(delegation.call_own_method, name)
        return None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not fullname.startswith(names.TYPED):
            return None
        owner, _, name = fullname.rpartition(".")
        if name == "__call__":
            return delegation.call
        if name == "__setattr__":
            return delegation.assign
        return partial(delegation.read, name) if owner == names.STANDS_FOR else None

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname == "builtins.str" and self._shapes.errors is None:
            return self._shapes.borrow_errors
        return annotation.analyze if fullname == names.RETURN_TYPE_OF_FORWARD else None

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        self._shapes.prepare(file)
        return []

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        return self._shapes.finish(file)

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        return self._shapes.cache_key(ctx)

    def _definer(self, fullname: str, member: str) -> str:
        """The class from which the class ``fullname`` gets a member; empty if there is none."""
        symbol = self.lookup_fully_qualified(fullname)
        if symbol is None or not isinstance(symbol.node, TypeInfo):
            return ""
        owner = symbol.node.get_containing_type_info(member)
        return owner.fullname if owner else ""


def require_hooks(version: str) -> None:
    """Stop a mypy that would never call one of the plugin's hooks, and so pass unchecked code."""
    hooks = (name for name in vars(ModkitPlugin) if not name.startswith("_"))
    if missing := [name for name in hooks if not hasattr(Plugin, name)]:
        lack = f"mypy {version} lacks the plugin hook {missing[0]}, so shapes cannot be checked"
        raise CompileError([f"modkit: error: {lack}. Install a mypy that modkit requires."])
