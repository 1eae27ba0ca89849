"""Files pass between modkit and PyTorch, as each writes them."""

import numpy as np
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file, save_model

import modkit as mk
from modkit import nn
from modkit.errors import CheckpointError

X = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)


def convolutional(nn):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 5))


def tied(nn):
    model = nn.Sequential(nn.Embedding(7, 3), nn.Linear(3, 7))
    model[1].weight = model[0].weight
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def theirs():
    torch.manual_seed(0)
    model = convolutional(torch.nn)
    model(torch.tensor(X))  # moves the running statistics
    return model.eval()


def assert_same_state(ours, theirs):
    got, want = ours.state_dict(), theirs.state_dict()
    assert list(got) == list(want)
    for name, tensor in want.items():
        np.testing.assert_array_equal(np.float32(got[name]), tensor.float().numpy(), err_msg=name)


def test_pytorch_loads_our_file_and_computes_the_same(theirs, path, seeded):
    ours = convolutional(nn)
    ours(X)
    mk.save(ours, path)
    theirs.load_state_dict(load_file(path))
    assert_same_state(ours, theirs)
    want = theirs(torch.tensor(X)).detach()
    np.testing.assert_allclose(ours.eval()(X), want, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorch_loads_our_narrow_file(dtype, theirs, path):
    mk.save(ours := convolutional(nn).to(np.dtype(dtype)), path)
    assert load_file(path)["0.weight"].dtype == getattr(torch, dtype)
    theirs.load_state_dict(load_file(path))
    assert_same_state(ours, theirs)


def test_pytorch_loads_our_tied_file(path):
    mk.save(ours := tied(nn), path)
    (theirs := tied(torch.nn)).load_state_dict(load_file(path))
    assert_same_state(ours, theirs)


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_we_load_any_float_dtype(dtype, theirs, path):
    save_file(theirs.to(getattr(torch, dtype)).state_dict(), path)
    mk.load(ours := convolutional(nn), path)
    assert ours[0].weight.dtype == np.float32
    assert_same_state(ours, theirs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing torch.compile
@pytest.mark.parametrize(
    "wrap",
    [
        torch.nn.DataParallel,
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.compile(torch.nn.DataParallel(model), backend="eager"),
    ],
)
def test_we_load_a_wrapped_model(wrap, theirs, path):
    state = wrap(theirs).state_dict()
    assert "0.weight" not in state
    save_file(state, path)
    mk.load(ours := convolutional(nn), path)
    assert_same_state(ours, theirs.cpu())


def test_we_load_hugging_faces_shards(theirs, tmp_path):
    save_torch_state_dict(theirs.state_dict(), tmp_path, max_shard_size=400)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    mk.load(ours := convolutional(nn), tmp_path)
    assert_same_state(ours, theirs)


def test_we_load_a_file_with_one_name_of_a_tied_pair(path):
    save_model(theirs := tied(torch.nn), str(path))
    assert len(load_file(path)) == 2
    mk.load(ours := tied(nn), path)
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_refused_and_the_advice_works(zipped, theirs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(theirs.state_dict(), "model.pt", _use_new_zipfile_serialization=zipped)
    ours = convolutional(nn)
    with pytest.raises(CheckpointError, match="Convert it with ") as refusal:
        mk.load(ours, "model.pt")
    advice = str(refusal.value).partition("Convert it with ")[2]
    exec(f"import safetensors.torch, torch; {advice}")
    mk.load(ours, "model.safetensors")
    assert_same_state(ours, theirs)


def test_the_advice_for_a_pickle_works_for_tied_and_channels_last_weights(tmp_path, monkeypatch):
    def build(nn):
        return nn.Sequential(tied(nn), convolutional(nn))

    monkeypatch.chdir(tmp_path)
    theirs, ours = build(torch.nn).to(memory_format=torch.channels_last), build(nn)
    torch.save(theirs.state_dict(), "it's.pt")
    with pytest.raises(CheckpointError, match="Convert it with ") as refusal:
        mk.load(ours, "it's.pt")
    exec("import safetensors.torch, torch; " + str(refusal.value).partition("Convert it with ")[2])
    mk.load(ours, "model.safetensors")
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_tensors_that_numpy_has_no_dtype_for_load(theirs, dtype):
    ours = convolutional(nn)
    ours.load_state_dict(theirs.to(dtype).state_dict(keep_vars=True))
    assert_same_state(ours, theirs)
