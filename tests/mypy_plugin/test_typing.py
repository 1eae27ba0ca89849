"""The table of cases under mypy, and what a table cannot hold.

These share one project, since its first check, over all of JAX, is what takes time.
"""

import re
from textwrap import dedent

import pytest

from tests.mypy_plugin.project import ROOT, Project
from tests.mypy_plugin.statements import WITH_PLUGIN, ZOO, assert_agreement, program

# Under strict mypy an ignore that is not needed is an error, so each asserts one.
SCOPES = """
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, assert_type
from jax import Array
from jax.experimental.sparse import BCOO
import modkit as mk
from modkit import nn
from tests.core.zoo import Cell, First, Itself, Multi, Net, Pair, Scale, early

T = TypeVar("T")
M = TypeVar("M", bound=mk.Module)
H = TypeVar("H", bound=Net)
Out = mk.ReturnTypeOfForward[Multi, bytes]

def narrowing(either: Scale | Net, anything: object) -> None:
    if mk.is_module_holder(either):
        assert_type(either, Net)
    else:
        assert_type(either, Scale)
    if mk.is_module_holder_of(anything, Scale):
        assert_type(anything.size, int)
    elif mk.is_module_holder(anything):
        assert_type(anything, mk.ModuleHolder[Any])

def kinds(tensor: Array | BCOO, anything: object) -> None:
    if mk.types.SparseCooTensor.classof(tensor):
        assert_type(tensor, BCOO)
    else:
        assert_type(tensor, Array)
    nn.Linear(2, 2)(tensor)
    nn.ReLU()(tensor)  # type: ignore[arg-type]
    if mk.types.DistTensor.classof(anything):
        assert_type(anything, Array)
    elif mk.types.TensorArray.classof(anything):
        assert_type(anything, mk.types.TensorArray)
    elif mk.devices.GPUContext.classof(anything):
        assert_type(anything, mk.devices.GPUContext)

def undecided(module: M, kind: type[M], holder: mk.ModuleHolder[M], base: type[mk.Module]) -> None:
    assert_type(mk.is_module(module), bool)
    assert_type(mk.has_forward(kind), bool)
    assert_type(mk.has_forward(base), bool)
    assert_type(mk.is_module(base), Literal[True])
    assert_type(mk.is_module_holder_of(holder, Scale), bool)
    assert_type(mk.return_type_of_forward(kind, int), Any)
    assert_type(mk.ModuleHolder(module), mk.ModuleHolder[M])
    assert_type(holder.eval(), mk.ModuleHolder[M])

def bounded(holder: H, maybe: Net | None, kind: type[Net]) -> H:
    assert_type(holder.size, int)
    assert_type(maybe.size, int | Any)  # type: ignore[union-attr]
    kind("3")  # type: ignore[arg-type]
    return holder.eval()

def local_classes() -> None:
    class Layer(mk.Module):
        def __init__(self, size: int) -> None: ...
        def forward(self, x: int) -> str: return ""

    class Holder(mk.ModuleHolder[Layer]): ...

    result: mk.ReturnTypeOfForward[Holder, int] = Holder(3)(1)
    assert_type(result, str)
    Holder("3")  # type: ignore[arg-type]

class Own(mk.ModuleHolder[Scale]):
    def __init__(self) -> None:
        super().__init__("3")  # type: ignore[arg-type]

class Model(mk.Module):
    def forward(self, x: bytes) -> Pair:
        return self.head(x)

    def __init__(self) -> None:
        self.head = nn.Sequential(Multi(), nn.Identity())

@dataclass
class Result:
    value: Out
    maybe: mk.ReturnTypeOfForward[Itself] | None = None

def first(xs: list[T]) -> mk.ReturnTypeOfForward[First, list[T]]:
    return xs[0]

def unknown(x: M, y: mk.ReturnTypeOfForward[M, int]) -> None: ...  # type: ignore[valid-type]

class Loop(mk.Module):
    def forward(self) -> "mk.ReturnTypeOfForward[Loop]":  # type: ignore[valid-type]
        return None

assert_type(first([1]), int)
assert_type(Result(Pair(1, "")).maybe, Itself | None)
assert_type(early(Pair(1, "")), list[int])
Result(3)  # type: ignore[arg-type]
"""

ARRAYS = """
from typing import Any, TypeAlias, assert_type, overload
import numpy as np, optax
from jax import Array
import modkit as mk
from modkit import nn

Tree: TypeAlias = "Array | tuple[Tree, Tree]"

class Masked(mk.Module):
    def forward(self, x: Array, mask: Array | None = None) -> Array: return x
    def step(self, state: tuple[Array, Array], tree: Tree) -> Array: return state[0]

class Either(mk.Module):
    @overload
    def forward(self, x: Array) -> Array: ...
    @overload
    def forward(self, x: str) -> str: ...
    def forward(self, x: Any) -> Any: return x

def inputs(host: np.ndarray[Any, np.dtype[np.float32]], x: Array) -> None:
    holder = mk.ModuleHolder(Masked())
    assert_type(holder(host, mask=host), Array)
    assert_type(holder.compiled(Masked.step)((host, x), x), Array)
    assert_type(mk.ModuleHolder(Either())(host), Array)
    assert_type(mk.ModuleHolder(nn.Sequential(Masked()))(host), Array)
    assert_type(mk.ModuleHolder(nn.Sequential(nn.Identity(), Masked()))(host), Array)
    holder([1.0])  # type: ignore[arg-type]
    holder.get()(host)  # type: ignore[arg-type]
    holder.forward(host)  # type: ignore[arg-type]

def updated(params: dict[str, Array], updates: optax.Updates) -> None:
    assert_type(optax.apply_updates(params, updates), dict[str, Array])
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("typing"))
    project.write(ZOO)
    yield project
    project.stop_daemon()


def test_mypy_agrees_with_the_table(project):
    source, places = program(WITH_PLUGIN)
    messages = project.run("mypy --explicit-package-bases main.py tests", main=source)
    assert_agreement(WITH_PLUGIN, places, messages)


def test_narrowing_type_variables_and_scopes(project):
    assert project.run("mypy scopes.py", scopes=SCOPES) == []


def test_a_holder_takes_numpy_arrays_and_optax_keeps_the_type_of_parameters(project):
    assert project.run("mypy arrays.py", arrays=ARRAYS) == []


def test_inferred_types_survive_the_cache(project):
    user = """
        from typing import assert_type
        from scopes import Model, first
        assert_type(Model().head(1), str)
        assert_type(first(["a"]), str)
    """
    project.run("mypy scopes.py", scopes=SCOPES)
    assert project.run("mypy user.py", user=dedent(user)) == []


def test_the_messages_in_the_manual_are_real(project):
    page = (ROOT / "docs" / "typing.md").read_text()
    assert f"```ini\n{(ROOT / 'examples' / 'mypy.ini').read_text()}```" in page
    source = "\n".join(re.findall(r"```(?:python|py)\n(.*?)```", page, re.DOTALL))
    shown = [
        (number, line.removeprefix("# "))
        for number, line in enumerate(source.splitlines())
        if line.startswith(("# error: ", "# note: "))
    ]
    messages = project.run("mypy manual.py", manual=source)
    found = [(m.line, f"{m.severity}: {m.text}{f'  [{m.code}]' * bool(m.code)}") for m in messages]
    assert shown
    assert found == shown
