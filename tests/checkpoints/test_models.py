"""Saving and loading a model."""

import json
import os
import pickle
import stat
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import modkit as mk
from modkit import nn
from modkit.errors import ArgumentTypeError, CheckpointError, StateError
from tests.checkpoints.subjects import Bag, X, bits, classifier
from tests.core.models import Tied


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def weights(model):
    return {name: np.asarray(array) for name, array in model.state_dict().items()}


def assert_refused(model, path, match, **options):
    before = bits(model)
    with pytest.raises(CheckpointError, match=match):
        mk.load(model, path, **options)
    assert bits(model) == before


@pytest.mark.parametrize("wrap", [lambda model: model, mk.ModuleHolder])
def test_a_model_comes_back_and_computes_the_same(wrap, path):
    saved, model = wrap(classifier(0).eval()), wrap(classifier(1).eval())
    model(X)
    mk.save(saved, str(path))
    assert mk.load(model, str(path)) == ([], [])
    assert bits(model) == bits(saved)
    np.testing.assert_array_equal(model(X), saved(X))
    assert list(path.parent.iterdir()) == [path]


def test_every_kind_of_array_comes_back(path):
    def bag(n):
        dtypes = "bool int8 uint8 int16 uint32 float16 bfloat16 float8_e4m3fn float8_e5m2 complex64"
        return Bag(
            **{f"of_{d}": (n * np.arange(3)).astype(d) for d in dtypes.split()},
            scalar=np.float32(n),
            empty=np.zeros((0, 3), np.float32),
            odd=np.array([np.nan, np.inf, -0.0, 1e-45], np.float32) if n else np.ones(4),
            blocks=n * np.arange(2**22 + 5, dtype=np.int32),
            key=jax.random.key(n),
            größe=np.int32(n),
        )

    mk.save(bag(1), path)
    mk.load(model := bag(0), path)
    assert bits(model) == bits(bag(1))


def test_a_model_with_no_state_comes_back(path):
    mk.save(nn.ReLU(), path)
    assert mk.load(nn.ReLU(), path) == ([], [])


def test_a_dtype_that_could_not_be_read_back_is_not_saved(path):
    with pytest.raises(CheckpointError, match=r"a \(int4\)"):
        mk.save(Bag(a=np.zeros(2, jnp.int4)), path)
    assert not path.exists()


def test_a_buffer_that_is_not_persistent_stays_out(path):
    model = Bag(a=np.ones(2))
    model.cache = mk.Buffer(np.ones(2), persistent=False)
    mk.save(model, path)
    assert list(load_file(path)) == ["a"]


def test_missing_extra_and_misshapen_tensors_are_all_listed(path):
    state = weights(classifier(1))
    del state["0.bias"], state["1.running_var"]
    save_file(state | {"3.weight": np.ones((5, 3)), "3.bias": np.ones(1), "more": X}, path)
    listed = (
        r"3.weight: expected shape \(3, 5\), got \(5, 3\), its transpose\s+"
        r"3.bias: expected shape \(3,\).*"
        r"\s+missing: 0.bias, 1.running_var\s+unexpected: more"
    )
    assert_refused(classifier(), path, listed)
    assert_refused(classifier(), path, "3.weight: expected shape", strict=False)


def test_a_lenient_load_returns_what_it_passed_over(path):
    save_file({"a": np.float32([1]), "c": np.float32([3])}, path)
    model = Bag(a=np.zeros(1), b=np.zeros(1))
    result = mk.load(model, path, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["b"], ["c"])
    assert (model.a.value, model.b.value) == (1, 0)


def test_rename_maps_names_and_drops_them(path):
    save_file({"net.gamma": np.float32([1]), "head": np.float32([3])}, path)
    model = Bag(a=np.zeros(1))
    assert_refused(model, path, "rename gives 'a' for both", rename=lambda name: "a")
    assert mk.load(model, path, rename={"net.gamma": "a"}.get) == ([], [])
    assert model.a.value == 1


def test_a_transposed_weight_is_saved_by_value(path):
    model, weight = nn.Linear(2, 3), np.arange(6, dtype=np.float32).reshape(2, 3).T
    for assign in (
        lambda: setattr(model, "weight", mk.Parameter(weight)),
        lambda: setattr(model.weight, "value", weight),
        lambda: model.load_state_dict({"weight": weight}, strict=False),
    ):
        assign()
        mk.save(model, path)
        assert load_file(path)["weight"].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(umask, mode, path):
    before = os.umask(umask)
    try:
        mk.save(Tied(), path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    path.chmod(0o640)
    mk.save(Tied(), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_save_makes_folders_and_follows_a_link(tmp_path):
    link, file = tmp_path / "latest", tmp_path / "a" / "b" / ("n" * 255)
    link.symlink_to(file)
    mk.save(Tied(), link)
    assert link.is_symlink()
    assert set(load_file(file)) == {"a.w", "b.w"}


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(CheckpointError, match="not a file"):
            mk.save(Tied(), path)


@pytest.mark.parametrize("names", [["a.w"], ["b.w"], ["a.w", "b.w"]])
@pytest.mark.parametrize("value", [5, np.nan])
def test_either_name_of_a_tied_pair_will_do(names, value, path):
    save_file({name: np.array(value, np.float32) for name in names}, path)
    model = Tied()
    assert mk.load(model, path) == ([], [])
    assert model.a.w is model.b.w
    np.testing.assert_array_equal(model.a.w.value, value)


def test_two_values_for_a_tied_pair_are_refused(path):
    save_file({"a.w": np.array(2.0), "b.w": np.array(3.0)}, path)
    assert_refused(Tied(), path, "a.w and b.w are tied", strict=False)


@pytest.mark.parametrize(
    ("given", "dtype", "message"),
    [
        (np.int64([1, 2**31]), "int32", "2147483648 does not fit int32"),
        (np.int64([1, -(2**32)]), "int32", "-4294967296 does not fit int32"),
        (np.uint32([1, 2**31]), "int32", "2147483648 does not fit int32"),
        (np.int32([1, -1]), "uint32", "-1 does not fit uint32"),
        (np.int32([1, 200]), "int8", "200 does not fit int8"),
        (np.int32([1, 2]), "bool", "2 does not fit bool"),
        (np.float64([1, 1e300]), "float32", "does not fit float32"),
        (np.float32([1, 1e5]), "float16", "does not fit float16"),
        (np.array([1, 1e5], jnp.bfloat16), "float16", "does not fit float16"),
        (np.float32([1, 2]), "int32", "expected int32, got float32"),
        (np.complex64([1, 1j]), "float32", "expected float32, got complex64"),
    ],
)
def test_a_value_that_does_not_fit_is_not_narrowed(given, dtype, message, path):
    save_file({"a": given}, path)
    model = Bag(a=np.zeros(2, dtype))
    assert_refused(model, path, message)
    if given.itemsize < 8:
        with pytest.raises(CheckpointError, match=message):
            model.load_state_dict({"a": jnp.asarray(given)})


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.int64([-(2**31), 2**31 - 1]), "int32"),
        (np.int64([0, 2**40]), "float32"),
        (np.uint8([0, 1]), "bool"),
        (np.float64([0.1, -np.inf]), "float32"),
        (np.float32([0.1, np.nan]), "bfloat16"),
        (np.array([0.1, 3], jnp.bfloat16), "float16"),
    ],
)
def test_a_value_that_fits_takes_the_models_dtype(given, dtype, path):
    save_file({"a": given}, path)
    mk.load(model := Bag(a=np.zeros(2, dtype)), path)
    assert bits(model) == bits(Bag(a=given.astype(dtype)))


@pytest.mark.parametrize("data", [np.uint32([1, 2, 3]), np.float32(1)])
def test_a_key_takes_only_its_own_kind_of_data(data, path):
    save_file({"key": np.asarray(data)}, path)
    assert_refused(Bag(key=jax.random.key(0)), path, "key: expected")


def test_a_loaded_array_is_not_the_callers_memory():
    memory = np.zeros(2**12 + 16, np.float32)
    given = memory[-memory.ctypes.data % 64 // 4 :][: 2**12]  # aligned, so JAX would not copy it
    model = Bag(a=np.ones(2**12))
    model.load_state_dict({"a": given})
    memory += 1
    assert not model.a.value.any()


def test_a_loaded_model_stays_on_its_device_and_outlives_the_file(path):
    mk.save(classifier(0), path)
    mk.load(model := classifier(1).to(jax.devices()[0]), path)
    path.write_bytes(bytes(path.stat().st_size))
    assert all(array.committed for array in model.state_dict().values())
    assert bits(model) == bits(classifier(0))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("inner", [False, True])
def test_a_wrappers_prefix_is_removed(prefix, inner, path):
    def build(seed):
        return nn.ModuleDict({"module": classifier(seed)}) if inner else classifier(seed)

    save_file({prefix + name: array for name, array in weights(build(0)).items()}, path)
    mk.load(model := build(1), path)
    assert bits(model) == bits(build(0))


def write_shards(folder, homes):
    for name in "ab":
        save_file({name: np.float32([ord(name)])}, folder / f"{name}.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": homes}))
    return index


def test_shards_load_by_their_index_or_their_folder(tmp_path):
    index = write_shards(tmp_path, {"a": "a.safetensors", "b": "b.safetensors"})
    for path in (index, tmp_path):
        mk.load(model := Bag(a=np.zeros(1), b=np.zeros(1)), path)
        assert (model.a.value, model.b.value) == (97, 98)


@pytest.mark.parametrize(
    ("homes", "message"),
    [
        ({"a": "b.safetensors"}, "not there: a in b.safetensors"),
        ({"a": "c.safetensors"}, "could not read .*c.safetensors"),
        ({"a": "../a.safetensors"}, "not an index of shards beside it"),
        ({"a": 1}, "not an index"),
        (["a"], "not an index"),
    ],
)
def test_a_wrong_index_is_refused(homes, message, tmp_path):
    assert_refused(Bag(a=np.zeros(1)), write_shards(tmp_path, homes), message)


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5, "zip"])
def test_a_pickle_is_refused_with_the_way_to_convert_it(protocol, tmp_path):
    path = tmp_path / "pytorch_model.bin"
    if protocol == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("data.pkl", pickle.dumps(Tripwire()))
    else:
        path.write_bytes(pickle.dumps(Tripwire(), protocol))
    for given in (path, tmp_path):
        assert_refused(Tied(), given, "Convert it with safetensors.torch.save_file")


def test_what_is_not_a_checkpoint_is_named(path):
    assert_refused(Tied(), path, "No such file")
    assert_refused(Tied(), path.parent, "a folder with no model.safetensors")
    path.touch()
    assert_refused(Tied(), path, "is empty")
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(Tied(), path, "git lfs pull")
    save_file({"a.w": np.array(2.0)}, path, {"modkit.format": "2"})
    assert_refused(Tied(), path, "format '2'.* later release")
    header = b'{"a.w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    assert_refused(Tied(), path, r"does not read: a.w \(F4\)")


@pytest.mark.parametrize("function", [mk.save, mk.load])
def test_misuse_is_refused(function, path):
    model = Tied()
    with pytest.raises(ArgumentTypeError, match="a module, a holder or a Trainer"):
        function(model.state_dict(), path)
    with pytest.raises(StateError, match="outside of any transform"):
        jax.jit(lambda: function(model, path))()


@pytest.mark.parametrize("strict", [True, False])
def test_names_that_differ_by_a_prefix_get_the_renaming_that_loads_them(tmp_path, strict):
    bare = nn.Sequential(*(nn.Linear(1, 1) for _ in range(4)))
    wrapped = nn.ModuleDict({"model": nn.Sequential(*(nn.Linear(1, 1) for _ in range(4)))})
    for saved, target in (bare, wrapped), (wrapped, bare):
        mk.save(saved, tmp_path / "file")
        with pytest.raises(mk.CheckpointError, match="and 3 more") as caught:
            mk.load(target, tmp_path / "file", strict=strict)
        rename = eval(str(caught.value).partition("rename=")[2])
        assert mk.load(target, tmp_path / "file", rename=rename) == ([], [])
