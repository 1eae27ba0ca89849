import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modkit as mk
from modkit import kernels, nn
from modkit.nn import functional as F
from tests.nn.sequence import assert_close, compiling_nothing, eager_and_compiled, normal, quickly

pytestmark = pytest.mark.usefixtures("seeded")


class Decode(mk.Module):
    """Rotary, grouped-query attention of four heads, with two of them as keys and values."""

    def __init__(self):
        self.rotary = nn.RotaryEmbedding(6)

    def forward(self, x, cache, mask=None):
        turned = self.rotary(x, cache.positions(x.shape[-2]))
        return F.cached_attention(turned, turned[:, :2], x[:, 2:], cache, mask, enable_gqa=True)

    def at_once(self, x, mask=None):
        turned = self.rotary(x)
        return F.scaled_dot_product_attention(
            turned, turned[:, :2], x[:, 2:], mask, is_causal=True, enable_gqa=True
        )


X = normal(2, 4, 5, 6)


def new_cache(capacity=5, dtype=jnp.float32):
    return nn.KVCache.empty(2, 2, capacity, 6, dtype)


def test_decoding_matches_causal_attention_and_compiles_once():
    model = mk.ModuleHolder(Decode())
    padding = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1]], bool)[:, None, None]
    prompt, cache = model(X[:, :, :2], new_cache(7), padding)
    third, cache = model(X[:, :, 2:3], cache, padding)
    with compiling_nothing():
        fourth, cache = model(X[:, :, 3:4], cache, padding)
        fifth, cache = model(X[:, :, 4:], cache, padding)
    assert cache.length == 5
    want = model.compiled(Decode.at_once)(X, padding[..., :5])
    assert_close(np.concatenate([prompt, third, fourth, fifth], axis=2), want)


def test_a_cache_is_a_scan_carry():
    def decode(model, cache):
        tokens = np.moveaxis(X, 2, 0)[:, :, :, None]
        _, outputs = jax.lax.scan(lambda cache, x: model(x, cache)[::-1], cache, tokens)
        return jnp.moveaxis(outputs[:, :, :, 0], 0, 2), model.at_once(X)

    assert_close(*quickly(decode)(Decode(), new_cache()))


@eager_and_compiled
def test_overflow_raises_and_leaves_the_cache_usable(wrap):
    class Append(mk.Module):
        def forward(self, cache, x):
            return cache.append(x, -x)

    append = wrap(Append())
    cache = append(new_cache(), X[:, :2, :3])
    with pytest.raises(mk.IndexRangeError, match="3 more would pass its capacity of 5"):
        append(cache, X[:, :2, :3])
    full = append(cache, X[:, :2, 3:])
    assert_close((full.keys, full.values), (X[:, :2], -X[:, :2]), 0)
    assert cache.length == 3


def test_more_tokens_than_the_capacity_raise_even_under_a_bare_jit():
    with pytest.raises(mk.IndexRangeError, match="capacity of 4"):
        jax.jit(nn.KVCache.append)(new_cache(4), X[:, :2], X[:, :2])


def test_overflow_gives_nan_where_nothing_can_raise():
    step = jax.jit(lambda model, cache: model(X[:, :, :3], cache))
    fits, cache = step(Decode(), new_cache())
    overflows, _ = step(Decode(), cache)
    assert np.isfinite(fits).all()
    assert np.isnan(overflows).all()


@pytest.mark.parametrize(
    ("given", "stored"), [(jnp.bfloat16, jnp.float32), (jnp.float32, jnp.bfloat16)]
)
def test_the_cache_and_the_output_keep_their_own_dtypes(given, stored):
    output, cache = mk.ModuleHolder(Decode())(X.astype(given), new_cache(5, stored))
    assert (output.dtype, cache.keys.dtype, cache.values.dtype) == (given, stored, stored)


def test_a_cache_pickles():
    cache = nn.KVCache(jnp.asarray(X), jnp.asarray(-X), jnp.int32(3))
    assert_close(pickle.loads(pickle.dumps(cache)), cache, 0)


@pytest.mark.parametrize(
    ("key", "value"), [((1, 2, 1, 6),) * 2, ((2, 1, 6),) * 2, ((2, 2, 1, 6), (2, 2, 1, 3))]
)
def test_keys_and_values_must_fit_the_cache(key, value):
    with pytest.raises(mk.ShapeError, match="KVCache"):
        new_cache().append(normal(*key), normal(*value))


def test_each_new_query_needs_its_key():
    with pytest.raises(mk.ShapeError, match="one key for each query"):
        F.cached_attention(X[:, :2, :1], X[:, :2], X[:, :2], new_cache())


def test_bad_arguments_are_refused():
    with pytest.raises(mk.ArgumentError, match="capacity"):
        new_cache(0)
    with pytest.raises(mk.ArgumentTypeError, match="floating-point"):
        new_cache(5, jnp.int32)


def in_two_parts(step, x, cache):
    """``step`` on the first three tokens and then on the rest; time is the first axis."""
    first, cache = step(x[:3], cache)
    return jnp.concatenate([first, step(x[3:], cache)[0]])


def test_cached_multihead_attention_matches_the_causal_call():
    layer = nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, batch_first=True)
    x = normal(5, 4)

    def both(layer):
        cached = in_two_parts(layer.forward_cached, x, layer.new_cache(None, 6))
        return cached, layer(x, x, x, is_causal=True)[0]

    assert_close(*quickly(both)(layer))


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_a_cached_stack_matches_the_causal_call(part):
    model = nn.Transformer(4, 2, 2, 2, 4, batch_first=False, norm_first=part == "encoder").eval()
    x, padding = normal(5, 2, 4), np.array([[1, 0, 0, 0, 0], [0, 0, 1, 0, 0]], bool)
    if part == "encoder":
        memory, masks, causal = [], {"src_key_padding_mask": padding}, {"is_causal": True}
    else:
        memory, causal = [normal(3, 2, 4)], {"tgt_is_causal": True}
        masks = {"tgt_key_padding_mask": padding, "memory_key_padding_mask": padding[:, :3]}

    def both(stack):
        def step(x, caches):
            return stack.forward_cached(x, *memory, caches, **masks)

        return in_two_parts(step, x, stack.new_cache(2, 5)), stack(x, *memory, **masks, **causal)

    stack = getattr(model, part)
    assert_close(*quickly(both)(stack), 1e-4)
    with pytest.raises(mk.ArgumentError, match="a cache for each of its 2 layers"):
        stack.forward_cached(x, *memory, stack.new_cache(2, 5)[:1])


def test_rows_that_are_cropped_apart_go_on_as_if_each_were_alone():
    model, lengths = mk.ModuleHolder(Decode()), (4, 2)
    padded = X[:, :, :4].copy()
    padded[1, :, 3:] = np.nan
    cache = model(padded, new_cache(7))[1].crop(lengths)
    got, cache = model(X[:, :, 4:], cache)
    assert cache.length.tolist() == [5, 3]
    for row, length in enumerate(lengths):
        alone = X[row : row + 1, :, [*range(length), 4]]
        assert_close(got[row], model.compiled(Decode.at_once)(alone)[0, :, -1:])


@pytest.mark.parametrize("extra", [False, True])
def test_multihead_attention_takes_a_length_for_each_row(extra):
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=extra, batch_first=True), normal(2, 4, 4)

    def both(layer):
        cache = layer.forward_cached(x[:, :3], layer.new_cache(2, 5))[1].crop([3, 1])
        step = layer.forward_cached(x[[0, 1], [3, 1], None], cache)[0]
        return step[:, 0], layer(x, x, x, is_causal=True)[0][(0, 1), (3, 1)]

    assert_close(*quickly(both)(layer))


def test_cropping_never_lengthens_and_a_row_overflows_by_itself():
    cache = nn.KVCache.empty(2, 2, 5, 6, per_row=True).append(X[:, :2], X[:, 2:])
    assert cache.crop(9).length.tolist() == [5, 5]
    assert cache.crop(cache.length - 2).length.tolist() == [3, 3]
    with pytest.raises(mk.IndexRangeError, match="overflows"):
        Decode()(X[:, :, :1], cache.crop([5, 1]))
    step = quickly(lambda lengths: Decode()(X[:, :, :1], cache.crop(lengths))[0])
    for lengths in ([5, 1], [-1, 1]):
        full, fits = step(np.array(lengths))
        assert np.isnan(full).all()
        assert np.isfinite(fits).all()


def test_reordering_takes_rows_with_their_lengths():
    cache = nn.KVCache(jnp.asarray(X), jnp.asarray(-X), jnp.array([4, 2]))
    beams = cache.reorder([1, 1, 0])
    assert_close(beams, nn.KVCache(X[[1, 1, 0]], -X[[1, 1, 0]], np.array([2, 2, 4])), 0)
    assert new_cache().reorder([1]).length.shape == ()
    assert np.isnan(quickly(cache.reorder)(np.array([-1, 2])).values).all()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda cache: cache.crop(-1), mk.IndexRangeError, "cache.length - n"),
        (lambda cache: cache.crop([1, 2, 3]), mk.ShapeError, r"lengths of shape \(2,\)"),
        (lambda cache: cache.crop(np.float32(1)), mk.ShapeError, "integer lengths"),
        (lambda cache: cache.reorder([0, 2]), mk.IndexRangeError, "rows from 0 to 1, got 2"),
        (lambda cache: cache.reorder(0), mk.ShapeError, "rows of shape"),
        (lambda _: nn.KVCache.empty(None, 2, 5, 6).reorder([0]), mk.ShapeError, "a batch axis"),
        (lambda _: nn.KVCache.empty(None, 2, 5, 6, per_row=True), mk.ArgumentError, "batch_size"),
    ],
)
def test_bad_lengths_and_rows_are_refused(change, error, words):
    with pytest.raises(error, match=words):
        change(new_cache())


@quickly
def in_blocks_and_whole(x, cache, mask):
    def attend(x):
        return F.cached_attention(x, x[:, :2], x[:, 2:], cache, mask, enable_gqa=True)[0]

    results = []
    for name in ("filled", "reference"):
        with kernels.forcing(name, kernels.CachedAttention):
            results.append((attend(x), jax.grad(lambda x: attend(x).sum())(x)))
    return results


@pytest.mark.parametrize("boolean", [True, False])
@settings(max_examples=20)
@given(st.lists(st.integers(0, 295), min_size=2, max_size=2), st.integers(0, 300))
def test_reading_only_the_filled_blocks_changes_no_result(boolean, lengths, padding):
    spare = np.arange(300)[:, None] >= np.reshape(lengths, (2, 1, 1, 1))
    keys, values = normal(2, 2, 2, 300, 6)
    cache = nn.KVCache(3 * keys, np.where(spare, np.nan, values), np.array(lengths))
    mask = np.arange(300) >= padding
    with jax.numpy_rank_promotion("raise"), jax.default_device("cpu"):
        mask = mask if boolean else np.where(mask, normal(2, 1, 1, 300), -np.inf)
        assert_close(*in_blocks_and_whole(X, cache, mask))
