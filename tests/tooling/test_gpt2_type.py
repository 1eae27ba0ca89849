import jax.numpy as jnp

import modkit as mk
from examples.gpt2 import GPT2, Config


def test_gpt2_keeps_a_named_batch_and_length():
    model = GPT2(Config(vocab_size=11, n_embd=24, n_layer=2))
    logits = mk.return_type_of_forward(model, mk.TensorType(jnp.int32, ("batch", "time")))
    assert logits == mk.TensorType(jnp.float32, ("batch", "time", 11))
