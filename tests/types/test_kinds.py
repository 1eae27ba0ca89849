import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO, BCSR

import modkit as mk
from modkit import devices, nn, types
from modkit.types import Kind, Tag, kind_named, kinds, register_kind, type_info


def examples():
    eye = jnp.eye(2)
    return {
        "DenseTensor": [eye, np.eye(2), jax.random.key(0)],
        "SparseCooTensor": [BCOO.fromdense(eye)],
        "SparseCsrTensor": [BCSR.fromdense(eye)],
        "StringTensor": [np.array(["a"], dtype) for dtype in ("U", "S", "T", object)],
        "SelectedRows": [types.SelectedRows(jnp.arange(2), eye, 5)],
        "TensorArray": [types.TensorArray.zeros(2)],
        "Unknown": [None, 1.0, "text", [eye], np.array([None]), jax.Array],
    }


def test_each_tensor_is_of_its_own_kind_alone():
    for name, values in examples().items():
        for value in values:
            assert type_info(value).name == name
            claimed = [info.name for info in kinds(types.Tensor)[1:] if info.kind.classof(value)]
            assert claimed == ([] if name == "Unknown" else [name])
            assert types.Tensor.classof(value) == (name != "Unknown")


@pytest.mark.parametrize("base", [types.Tensor, devices.DeviceContext, devices.StorageProperties])
def test_each_base_numbers_its_own_kinds_after_the_unknown(base):
    unknown, *known = kinds(base)
    assert unknown is type_info(object())
    assert [info.id for info in kinds(base)] == list(range(len(known) + 1))
    for info in known:
        assert type_info(info.kind) is kind_named(base, info.name) is info


def test_a_subclass_keeps_its_parents_kind():
    class Rows(types.SelectedRows): ...

    class Matrix(np.ndarray): ...

    assert type_info(Rows(None, None, 1)) is type_info(types.SelectedRows)
    assert types.DenseTensor.classof(np.eye(2).view(Matrix))


def test_users_register_kinds_for_their_own_classes_and_for_a_librarys():
    class Shape(Kind, base=True): ...

    @register_kind
    class Circle(Shape): ...

    @register_kind
    class Ring(Circle): ...

    @register_kind
    class Interval(Tag[range], Shape):
        @classmethod
        def matches(cls, value):
            return isinstance(value, range)

    assert [type_info(value).id for value in (Circle(), Ring(), range(2))] == [1, 2, 3]
    assert [Circle.classof(value) for value in (Circle(), Ring(), range(2))] == [True, True, False]
    assert [Interval.classof(value) for value in (Circle(), range(2))] == [False, True]
    with pytest.raises(mk.ArgumentError, match="Shape already has a kind named 'Ring'"):
        register_kind(type("Ring", (Shape,), {}))
    with pytest.raises(mk.ArgumentError, match="no kind 'Square'; it has Unknown, Circle"):
        kind_named(Shape, "Square")
    with pytest.raises(mk.ArgumentTypeError, match="a kind is a subclass of a base"):
        register_kind(dict)


def test_a_stored_kind_is_its_name():
    for info in kinds(types.Tensor):
        stored = pickle.dumps(info)
        assert pickle.loads(stored) is info
        assert info.name.lower().encode() in stored.lower()


def test_a_sparse_tables_gradient_is_selected_rows():
    table = nn.Embedding(5, 2, sparse=True)
    trainer = mk.Trainer(table, optax.sgd(0.1), lambda m, ids: m(ids).sum())
    gradient = trainer.gradients(np.array([3, 3]))["weight"]
    assert types.SelectedRows.classof(gradient)
    assert str(types.type_of(gradient)) == "SelectedRows float32[5, 2]"


ON_TWO_DEVICES = """
import jax, modkit as mk
from modkit import devices, nn, types

layer = mk.shard(nn.Linear(3, 4), jax.make_mesh((2,), ("x",)), {"weight": jax.P("x")})
for cell in layer.parameters():
    stored = devices.storage_properties(cell.value)
    kinds = types.type_info(cell.value), types.DenseTensor.classof(cell.value)
    print(*kinds, types.type_info(stored), cell, *stored.contexts)
print(devices.storage_properties(layer.to("cpu:1").weight.value))
print(devices.storage_properties(layer.to("cpu_pinned:1")(jax.numpy.ones(3))))
"""


def test_a_sharded_model_has_dist_tensors():
    two = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.check_output([sys.executable, "-c", ON_TWO_DEVICES], env=two, text=True)
    kinds = "DistTensor False ShardedProperties"
    assert printed.splitlines() == [
        f"{kinds} Parameter(float32[4, 3] in parts of (2, 3) on 2 devices) cpu:0 cpu:1",
        f"{kinds} Parameter(float32[4] whole on 2 devices) cpu:0 cpu:1",
        "on cpu:1",
        "on cpu:1",
    ]
