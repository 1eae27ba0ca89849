"""The checker has no rules for modkit's layers. Reading their source must predict what they do."""

import inspect
import random
import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import modkit as mk
from modkit import nn
from tests.nn.registry import Factory, Layer, Values, registered
from tests.shapes.checking import HEADER, check

REFUSALS = (mk.ShapeError, mk.ArgumentError, mk.ArgumentTypeError)


def text_of(item):
    """Source code for an argument. An array is given by its shape and dtype alone."""
    if isinstance(item, Values):
        item = item.make(np.random.default_rng(0))
    if isinstance(item, np.ndarray):
        return f"jnp.zeros({item.shape}, jnp.{jax.dtypes.canonicalize_dtype(item.dtype)})"
    if isinstance(item, Layer):
        return f"nn.{item.name}({arguments_text(item.args, item.kwargs)})"
    if isinstance(item, Factory):
        return f"lambda: {text_of(item.layer)}"
    if isinstance(item, dict):
        return f"{{{', '.join(f'{key!r}: {text_of(value)}' for key, value in item.items())}}}"
    if isinstance(item, list | tuple):
        inner = "".join(f"{text_of(each)}, " for each in item)
        return f"[{inner}]" if isinstance(item, list) else f"({inner})"
    return f"float('{item}')" if isinstance(item, float) else repr(item)


def arguments_text(args, kwargs):
    return ", ".join([*map(text_of, args), *(f"{k}={text_of(v)}" for k, v in kwargs.items())])


def described(result):
    """A real result, in the words of ``reveal_shape``."""
    if isinstance(result, tuple | list):
        return f"[{', '.join(map(described, result))}]"
    return "None" if result is None else f"{result.shape} {result.dtype}"


def real_outcome(case):
    """What the layer gives, or the error that it raises. Nothing is compiled."""
    args, kwargs = case.arguments()
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}

    def call(key, layer, arrays):
        args, kwargs = structure.unflatten(arrays.get(i, leaf) for i, leaf in enumerate(leaves))
        with mk.rng(key):
            return layer.clone()(*args, **kwargs)

    try:
        return jax.eval_shape(call, jax.random.key(0), case.build(nn), arrays)
    except REFUSALS as error:
        return error


def agree(case):
    call = f"layer({arguments_text(case.inputs, case.keywords)})"
    source = f"{HEADER}layer = {text_of(case.layer)}\nmk.reveal_shape({call})\n"
    findings, outcome = check(source), real_outcome(case)
    if isinstance(outcome, Exception):
        errors = [finding for finding in findings if finding.severity == "error"]
        assert [error.code for error in errors] == ["shape"], (source, outcome, findings)
        assert errors[0].message == str(outcome), source
    else:
        messages = [finding.message for finding in findings]
        assert messages == [f"Revealed shape is {described(outcome)}"], source
        agree_when_blurred(source, outcome, random.Random(case.seed))


def agree_when_blurred(source, outcome, rng):
    """With shapes and arguments hidden at random, less is known, but nothing that is false."""

    def blur_number(match):
        return "hidden()" if rng.random() < 0.3 else match[0]

    def blur(match):
        if not match[1]:
            return blur_number(match)
        shape = rng.choice(["hidden()", match[1], re.sub(r"\d+", blur_number, match[1])])
        return f"jnp.zeros({shape},"

    body = re.sub(r"jnp.zeros\((\(.*?\)),|(?<=[(= ])(?:\d+|True|False)(?=[,)])", blur, source)
    findings = check(f"from elsewhere import hidden\n{body}")
    assert [finding.severity for finding in findings] == ["note"], (body, findings)
    if hasattr(outcome, "shape") and (known := re.search(r"is \((.*)\)", findings[0].message)):
        wild = {"?": r"\d+ ", "...": r"(\d+ )*"}
        pattern = "".join(
            f"{size} " if size.isdigit() else wild.get(size, wild["?"])
            for size in re.findall(r"[^, ]+", known[1])
        )
        assert re.fullmatch(pattern, "".join(f"{n} " for n in outcome.shape)), (body, findings)


@pytest.mark.sweep
@pytest.mark.parametrize("name", registered())
def test_the_shape_and_the_errors_of_a_layer_are_predicted(name):
    settings(max_examples=5)(given(registered()[name].strategy)(agree))()


def test_every_layer_that_can_be_called_has_cases():
    classes = [value for name in nn.__all__ if inspect.isclass(value := getattr(nn, name))]
    assert {cls.__name__ for cls in classes if mk.has_forward(cls)} <= set(registered())
