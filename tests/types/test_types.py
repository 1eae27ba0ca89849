import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.types import (
    SelectedRows,
    SparseCooTensor,
    TensorType,
    TypeId,
    get_size,
    get_type,
    type_of,
)

OTHERS = [
    TypeId[name] for name in ["UNKNOWN", "NONE", "STRING", "KEY", "TENSOR", "TUPLE", "LIST", "DICT"]
]


@pytest.mark.parametrize("type_id", [each for each in TypeId if each not in OTHERS])
def test_a_number_has_the_facts_of_its_dtype(type_id):
    dtype, number = jnp.dtype(type_id.name.lower()), get_type(type_id)
    assert (number.type_id, number.number_type, str(number)) == (type_id, type_id, dtype.name)
    assert get_size(type_id) == dtype.itemsize
    assert TensorType(dtype).element is number


@pytest.mark.parametrize("type_id", OTHERS)
def test_what_is_no_number_has_no_number_type_and_no_size(type_id):
    assert get_type(type_id).type_id is type_id
    assert (get_type(type_id).number_type, get_size(type_id)) == (TypeId.UNKNOWN, 0)


@pytest.mark.parametrize("type_id", TypeId)
def test_a_copy_is_the_shared_instance(type_id):
    shared = get_type(type_id)
    assert copy.deepcopy(shared) is pickle.loads(pickle.dumps(shared)) is shared


def test_every_spelling_of_an_element_gives_one_type():
    spellings = [jnp.float32, np.dtype(">f4"), "float32", float, get_type(TypeId.FLOAT32)]
    (tensor,) = {TensorType(element, [2, np.int64(3)]) for element in spellings}
    assert (tensor.type_id, tensor.number_type) == (TypeId.TENSOR, TypeId.UNKNOWN)
    assert (tensor.element, tensor.shape) == (get_type(TypeId.FLOAT32), (2, 3))
    assert (
        pickle.loads(pickle.dumps(tensor)) == tensor != TensorType(float, (2, 3), SparseCooTensor)
    )


@pytest.mark.parametrize(
    ("tensor", "text", "nbytes"),
    [
        (TensorType(jnp.bfloat16, (2, 3)), "bfloat16[2, 3]", 12),
        (TensorType(jnp.int8, ()), "int8[]", 1),
        (TensorType(bool, (0, 3)), "bool[0, 3]", 0),
        (TensorType(float, ("batch", 3)), "float32[batch, 3]", None),
        (TensorType(float), "float32[...]", None),
        (TensorType(str, (2,)), "StringTensor string[2]", None),
        (TensorType(float, (2, 2), SparseCooTensor), "SparseCooTensor float32[2, 2]", 16),
    ],
)
def test_the_text_and_the_size_of_a_tensor_type(tensor, text, nbytes):
    assert (str(tensor), tensor.nbytes) == (text, nbytes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("float33",), "an element is a number type or a dtype, got 'float33'"),
        ((None,), "an element is"),
        ((TensorType(float),), "an element is"),
        ((TypeId.TUPLE,), "an element is"),
        ((float, 3), "a shape is a tuple"),
        ((float, "batch"), "a shape is a tuple"),
        ((float, (-1, 3)), "no negative size, got -1. Name it"),
        ((float, (None, 3)), "an axis is a size or a name"),
        ((float, (2.0,)), "an axis is a size or a name"),
        ((float, ("",)), "must not be empty"),
        ((float, (), list), "expected a kind of tensor"),
    ],
)
def test_a_type_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(mk.ModkitError, match=message):
        TensorType(*arguments)


def test_an_id_is_not_a_dtype():
    with pytest.raises(mk.ArgumentTypeError, match="expected a TypeId"):
        get_type(jnp.float32)


def test_the_type_of_each_sort_of_value():
    ones = jnp.ones((1, 2))
    values = {
        "float32[1, 2]": [ones, mk.Parameter(ones), jax.ShapeDtypeStruct((1, 2), "float32")],
        "float64[2]": [np.ones(2)],
        "key<fry>[]": [jax.random.key(0)],
        "StringTensor string[1]": [np.array(["a"]), np.array(["a"], object), np.array(["a"], "T")],
        "SelectedRows float32[9, 2]": [SelectedRows(np.zeros(1, int), ones, 9)],
        "(bool, int32, float32, float16)": [(True, 1, 1.0, np.float16(1))],
        "{'a': [None, string]}": [{"a": [None, "text"]}],
        "unknown": [object(), nn.ReLU(), np.ndarray],
    }
    for text, examples in values.items():
        assert {str(type_of(value)) for value in examples} == {text}


def test_a_descriptor_gives_the_type_of_its_result():
    op = kernels.Linear((8, 3), (4, 3), np.dtype("float32"))
    assert op.out_type == TensorType(float, (8, 4))
    assert str(kernels.explain(op, engine="cpu")).startswith(
        "Linear(shape=(8, 3), weight_shape=(4, 3), dtype=float32, kind=DenseTensor, dense_axes=0) "
        "-> float32[8, 4] on cpu"
    )


def test_an_error_about_a_dtype_gives_the_whole_type():
    with pytest.raises(mk.ShapeError, match=r"floating-point input, got int32\[2, 3\]"):
        nn.Linear(3, 1)(np.ones((2, 3), int))


def test_an_axis_given_as_text_is_read_as_what_it_spells():
    assert TensorType(jnp.float32, ("3", " n")).shape == (3, "n")
