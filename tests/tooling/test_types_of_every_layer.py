"""For every layer: the three ways to learn a shape agree, and other kinds are refused by name."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR

import modkit as mk
from modkit import nn
from modkit.types import SelectedRows, TensorArray, TensorType, type_info, type_of
from tests.nn.registry import registered
from tests.nn.test_every_layer import telling_case
from tests.nn.ways import QUICK_COMPILE
from tests.shapes.checking import HEADER, check
from tests.shapes.test_layers import arguments_text, described, text_of

case_of = cache(telling_case)
FUNCTIONS = {"floordiv": int.__floordiv__, "mod": int.__mod__, "min": min, "max": max}


def is_array(leaf):
    return isinstance(leaf, np.ndarray | jax.Array)


def as_types(arguments, named=None):
    def as_type(x):
        return TensorType(x.dtype, ["n" if size == named else size for size in x.shape])

    return jax.tree.map(lambda x: as_type(x) if is_array(x) else x, arguments)


def with_size(result, n):
    def size(axis):
        return eval(str(axis).replace("^", "**"), FUNCTIONS | {"n": n})

    return jax.tree.map(lambda t: TensorType(t.element, map(size, t.shape)), result)


def check_named_axes(layer, arguments, real):
    """Name each size in turn."""
    sizes = {size for x in jax.tree.leaves(arguments) if is_array(x) for size in x.shape}
    for size in sorted(sizes - {0, 1}):  # an axis of 1 broadcasts, where a named one does not
        args, kwargs = as_types(arguments, size)
        refusal = None
        try:
            result = mk.return_type_of_forward(layer, *args, **kwargs)
        except mk.ShapeError as error:
            refusal = error
        if refusal:  # which must be the layer's own word that this size is fixed
            assert refusal.place is not None, refusal
        else:
            assert with_size(result, size) == jax.tree.map(type_of, real)


@pytest.mark.parametrize("name", registered())
def test_the_checker_the_traced_type_and_the_call_agree(name, seeded):
    case = case_of(name)
    layer, (args, kwargs) = case.build(nn).eval(), case.arguments()
    real = jax.jit(lambda: layer.clone()(*args, **kwargs), compiler_options=QUICK_COMPILE)()

    call = f"layer({arguments_text(case.inputs, case.keywords)})"
    (finding,) = check(f"{HEADER}layer = {text_of(case.layer)}.eval()\nmk.reveal_shape({call})\n")
    assert finding.message == f"Revealed shape is {described(real)}"

    types, keywords = as_types((args, kwargs))
    assert mk.return_type_of_forward(layer, *types, **keywords) == jax.tree.map(type_of, real)
    check_named_axes(layer, (args, kwargs), real)


@cache
def other_kinds():
    eye = jnp.eye(2)
    return [
        BCOO.fromdense(eye),
        BCSR.fromdense(eye),
        np.array([["a", "b"], ["c", "d"]]),
        SelectedRows(jnp.arange(2), eye, 2),
        TensorArray.zeros(2, (2,)),
    ]


@pytest.mark.parametrize("name", sorted(set(registered()) - {"Identity"}))
def test_a_kind_that_a_layer_cannot_take_is_refused_by_name(name, seeded):
    case = case_of(name)
    layer = case.build(nn).eval()
    leaves, structure = jax.tree.flatten(case.arguments())
    first = next(module for module in layer.modules() if not list(module.children()))
    takes_sparse = isinstance(first, nn.Linear) and len(leaves) == 1
    for position in [i for i, leaf in enumerate(leaves) if is_array(leaf)]:
        for tensor in other_kinds()[2 if takes_sparse else 0 :]:
            args, kwargs = structure.unflatten(
                [*leaves[:position], tensor, *leaves[position + 1 :]]
            )
            with pytest.raises(mk.ArgumentTypeError, match=re.escape(type_info(tensor).name)):
                jax.eval_shape(partial(layer, *args, **kwargs))
