"""The Llama example against Hugging Face's model: with the published weights, and at a toy size."""

import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.llama import modeling_llama

import modkit as mk
from examples import llama
from modkit import nn

PROMPTS = [llama.chat("Name three rivers of Europe, and say where they end."), llama.chat("Hello")]
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
TOY = llama.Config(49152, 32, 48, 2, 2, 1, rope_theta=100.0, rope_scaling=LLAMA_3)


@pytest.fixture(scope="module")
def folder():
    return llama.download()


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def their_config(config):
    settings = dataclasses.asdict(config)
    return transformers.LlamaConfig(**settings, max_position_embeddings=256, initializer_range=0.3)


def tensors(*arrays):
    return [torch.tensor(np.asarray(array)).long() for array in arrays]


@pytest.mark.sweep
def test_the_published_model_gives_the_logits_of_transformers(folder, tokenizer):
    ids, mask = llama.encode(tokenizer, PROMPTS)
    oracle = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        want = oracle(*tensors(ids, mask, mask.cumsum(1) - 1)).logits.numpy()
    got = np.asarray(llama.load_model(folder)(ids, mask))
    np.testing.assert_allclose(got[mask], want[mask], rtol=0, atol=1e-3)


@pytest.mark.sweep
def test_a_left_padded_batch_is_continued_as_by_transformers(tokenizer):
    torch.manual_seed(0)
    oracle = transformers.LlamaForCausalLM(their_config(TOY)).eval()
    ids, mask = llama.encode(tokenizer, PROMPTS)
    given, attended = tensors(ids, mask)

    def continued(end):
        options = {"do_sample": False, "eos_token_id": end, "pad_token_id": end}
        whole = oracle.generate(given, attention_mask=attended, max_new_tokens=60, **options)
        return whole[:, ids.shape[1] :].tolist()

    end = continued(2)[1][5]  # so that one row ends early
    model = llama.Llama(dataclasses.replace(TOY, eos_token_id=end))
    model.load_state_dict({k.removeprefix("model."): v for k, v in oracle.state_dict().items()})
    sample = mk.ModuleHolder(model.eval()).compiled(llama.sample)
    assert sample(ids, mask, 60, 0.0).tolist() == continued(end)
    assert sample(ids, mask, 60, 1.0).tolist() != sample(ids, mask, 60, 1.0).tolist()


@pytest.mark.sweep
def test_an_adapter_is_trained_and_saved_without_the_frozen_weights(tokenizer, tmp_path, seeded):
    model, path = mk.ModuleHolder(llama.Llama(TOY)), tmp_path / "adapter.safetensors"
    fresh = mk.ModuleHolder(model.get().clone())
    losses = llama.finetune(model, tokenizer, path, epochs=3)
    assert losses[-1] < losses[0]
    assert path.stat().st_size < 50_000
    llama.add_adapter(fresh)
    mk.load(fresh, path, only="trainable")
    jax.tree.map(np.testing.assert_array_equal, fresh.state_dict(), model.state_dict())


@pytest.mark.parametrize("scaling", [LLAMA_3, YARN])
def test_given_frequencies_turn_as_in_transformers(scaling):
    config = their_config(dataclasses.replace(TOY, rope_scaling=scaling))
    frequencies, scale = ROPE_INIT_FUNCTIONS[scaling["rope_type"]](config, "cpu")
    x, positions = torch.randn(2, 2, 3, 16), torch.tensor([[0, 1, 2], [100, 101, 250]])
    angles = modeling_llama.LlamaRotaryEmbedding(config)(x, positions)
    want, _ = modeling_llama.apply_rotary_pos_emb(x, x, *angles)
    layer = nn.RotaryEmbedding(16, frequencies=frequencies.numpy(), scale=scale)
    np.testing.assert_allclose(mk.ModuleHolder(layer)(x, positions), want, atol=1e-4)
