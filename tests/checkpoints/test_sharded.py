"""Filling an abstract model that is split over four simulated devices."""

import tempfile
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import modkit as mk
from modkit import nn
from tests.checkpoints.subjects import bits, run_script


def test_on_four_devices():
    assert run_script("tests.checkpoints.test_sharded", JAX_NUM_CPU_DEVICES="4") == "done\n"


def build(dtype):
    mk.seed(0)
    model = nn.Sequential(nn.Linear(1024, 1024), nn.BatchNorm1d(1024), nn.Linear(1024, 1024))
    model[2].weight = model[0].weight
    return model.to(dtype).eval()


def abstract(spec, dtype=np.float32):
    with mk.abstract():
        model = build(dtype)
    return mk.shard(model, jax.make_mesh((2, 2), ("a", "b")), {"0.weight": spec})


def check(folder):
    real = build(np.float32)
    mk.save(real, folder / "ours")
    state = {name: np.asarray(array) for name, array in real.state_dict().items()}
    save_file(state, folder / "theirs")
    for file, spec, dtype, shard in [
        ("ours", jax.P(("a", "b")), np.float32, (256, 1024)),
        ("theirs", jax.P(None, "b"), np.float32, (1024, 512)),
        ("ours", jax.P("b", "a"), jnp.bfloat16, (512, 512)),
    ]:
        model = abstract(spec, dtype)
        tracemalloc.start()
        mk.load(model, folder / file)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak - kept < state["0.weight"].nbytes * (1.1 if file == "ours" else 0.3)
        assert {s.data.shape for s in model[2].weight.value.addressable_shards} == {shard}
        assert bits(model) == bits(build(dtype))

    x = np.ones((4, 1024), np.float32)
    (model := abstract(jax.P("a"))).load_state_dict(state)
    np.testing.assert_allclose(mk.ModuleHolder(model)(x), real(x), atol=1e-5)

    state["2.weight"] = state["2.weight"].copy()
    state["2.weight"][-1, -1] += 1
    save_file(state, folder / "untied")
    with pytest.raises(mk.CheckpointError, match="are tied in the model, but differ"):
        mk.load(abstract(jax.P("a", "b")), folder / "untied")
    data = bytearray((folder / "ours").read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "ours").write_bytes(data)
    with pytest.raises(mk.CheckpointError, match="damaged"):
        mk.load(abstract(jax.P("a")), folder / "ours")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        check(Path(name))
    print("done")
