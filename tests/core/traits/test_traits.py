import sys
from types import NoneType
from typing import Annotated, Any, TypedDict, TypeVar, get_type_hints

import pytest
from typing_extensions import TypeAliasType

import modkit as mk
from modkit.core.traits.annotations.conformance import conforms
from tests.core import zoo
from tests.core.traits import trait_cases as cases

T = TypeVar("T")


@pytest.fixture(scope="module")
def scope():
    names = {}
    exec(cases.IMPORTS, names)
    return names


@pytest.mark.parametrize(("trait", "answer"), (cases.DECIDED | cases.UNDECIDED).items())
def test_a_trait_gives_the_tables_answer(scope, trait, answer):
    assert eval(trait, scope) is answer


@pytest.mark.parametrize(("arguments", "result"), (cases.RESULTS | cases.CALL_RESULTS).items())
def test_the_return_type_is_the_tables(scope, arguments, result):
    expected = eval(result, scope) or NoneType
    assert eval(f"return_type_of_forward({arguments})", scope) == expected


@pytest.mark.parametrize(("arguments", "result"), cases.RESULTS.items())
def test_the_annotation_is_the_return_type(scope, arguments, result):
    assert eval(f"ReturnTypeOfForward[{arguments}]", scope) == eval(result, scope)


@pytest.mark.parametrize("arguments", cases.NO_FORWARD)
def test_no_forward_gives_none(scope, arguments):
    assert eval(f"return_type_of_forward({arguments})", scope) is None


@pytest.mark.parametrize("arguments", cases.REFUSED + cases.CALL_REFUSED)
def test_arguments_that_fit_no_overload_are_refused(scope, arguments):
    with pytest.raises(mk.ArgumentTypeError, match="takes"):
        eval(f"return_type_of_forward({arguments})", scope)


@pytest.mark.parametrize(("expression", "hint"), (cases.TYPED | cases.TYPED_BY_PLUGIN).items())
def test_a_value_has_the_type_that_checkers_give_it(scope, expression, hint):
    assert conforms(eval(expression, scope), eval(hint, scope))


@pytest.mark.parametrize("statement", cases.ACCEPTED)
def test_what_checkers_accept_runs(scope, statement):
    names = {}
    exec(f"{statement}\nfinished = True", scope, names)
    assert names["finished"]


def test_a_refusal_shows_every_overload_and_the_given_types():
    with pytest.raises(mk.ArgumentTypeError) as caught:
        mk.return_type_of_forward(zoo.Multi, list[int], y=None)
    assert str(caught.value) == (
        "Multi.forward takes (x: int) or (x: bytes) or (x: str, y: str), got (list[int], y=None)"
    )


def test_the_protocol_agrees_with_the_trait():
    values = [zoo.scale, zoo.net, zoo.Net.empty(), zoo.Outsider(), zoo.bare, zoo.stack, 3]
    assert [isinstance(value, mk.HasForward) for value in values] == [True] * 4 + [False] * 3
    assert issubclass(zoo.Scale, mk.HasForward)
    assert not issubclass(mk.Module, mk.HasForward)


def test_a_quoted_annotation_may_name_a_later_class():
    assert get_type_hints(zoo.early) == {"x": zoo.Pair, "return": list[int]}
    with pytest.raises(mk.ArgumentTypeError, match="quote the whole annotation"):
        mk.ReturnTypeOfForward["Late"]


def test_a_type_variable_passes_through():
    assert mk.ReturnTypeOfForward[zoo.First, list[zoo.K]] is zoo.K
    assert mk.ReturnTypeOfForward[zoo.Cell[zoo.K], zoo.K] == list[zoo.K]


def test_an_annotation_that_cannot_be_evaluated_matters_only_in_the_result():
    class Local: ...

    class Takes(mk.Module):
        def forward(self, x: "Local") -> "Takes": ...

    class Returns(mk.Module):
        def forward(self) -> "Local": ...

    assert mk.return_type_of_forward(Takes, int) is Takes
    with pytest.raises(mk.ArgumentTypeError, match="name 'Local' is not defined"):
        mk.return_type_of_forward(Returns)


def test_an_unannotated_forward_checks_only_the_number_of_arguments():
    class Untyped(mk.Module):
        def forward(self, x): ...

    assert mk.return_type_of_forward(Untyped, str) is Any
    with pytest.raises(mk.ArgumentTypeError):
        mk.return_type_of_forward(Untyped)


def test_aliases_metadata_and_typed_dictionaries_are_seen_through():
    twice = TypeAliasType("twice", tuple[T, T], type_params=(T,))
    batch = TypedDict("batch", {"ids": int})  # noqa: UP013
    wider = TypedDict("wider", {"ids": int, "mask": bool})  # noqa: UP013

    class Layer(mk.Module):
        def forward(self, x: twice[T], y: batch) -> Annotated[list[T], "n"]: ...

    assert mk.return_type_of_forward(Layer, tuple[str, str], wider) == list[str]
    with pytest.raises(mk.ArgumentTypeError):
        mk.return_type_of_forward(Layer, tuple[str], wider)
    with pytest.raises(mk.ArgumentTypeError):
        mk.return_type_of_forward(Layer, tuple[str, str], dict[str, int])


def test_postponed_annotations_see_the_type_parameters_of_class_and_method():
    source = "class Layer[A](mk.Module):\n def forward[B](self, a: A, b: B) -> dict[A, B]: ..."
    if sys.version_info < (3, 12):
        source = "A, B = TypeVar('A'), TypeVar('B')\n" + source.replace("[B]", "")
        source = source.replace("[A](mk.Module)", "(mk.Module, Generic[A])")
    names = {"mk": mk, "TypeVar": TypeVar, "Generic": zoo.Generic, "__name__": __name__}
    exec(f"from __future__ import annotations\n{source}", names)
    assert mk.return_type_of_forward(names["Layer"][int], bool, str) == dict[int, str]


def test_a_sequential_is_asked_about_its_present_layers():
    class Loud(mk.nn.Sequential):
        def forward(self, x: int) -> bytes: ...

    chain = mk.nn.Sequential()
    assert mk.return_type_of_forward(chain, int) is int
    assert mk.return_type_of_forward(chain.append(zoo.Scale(1)), int) is float
    assert mk.return_type_of_forward(Loud(zoo.Scale(1)), int) is bytes
