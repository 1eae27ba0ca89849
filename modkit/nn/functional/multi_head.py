"""Multi-head attention: projecting into heads, PyTorch's masks and extra keys, and merging."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.affine import linear
from modkit.nn.functional.attention import attend, read_mask, scores_shape
from modkit.nn.functional.cache import KVCache, cached_attention
from modkit.nn.functional.dropouts import dropout_rate
from modkit.nn.inputs import check_shape, floating, widened

_OP = "multi_head_attention"


def multi_head_attention_forward(
    query: Operand,
    key: Operand,
    value: Operand,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Operand | None,
    in_proj_bias: Operand | None,
    bias_k: Operand | None,
    bias_v: Operand | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Operand,
    out_proj_bias: Operand | None,
    training: bool | None = None,
    key_padding_mask: Operand | None = None,
    need_weights: bool = True,
    attn_mask: Operand | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Operand | None = None,
    k_proj_weight: Operand | None = None,
    v_proj_weight: Operand | None = None,
    static_k: Operand | None = None,
    static_v: Operand | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Array, Array | None]:
    """:class:`~modkit.nn.MultiheadAttention` on ``(time, batch, features)``, as in PyTorch.

    ``static_k`` and ``static_v``, each ``(batch * num_heads, S, head_dim)``, replace the projected
    keys and values. ``training`` is as in :func:`dropout`.
    """
    check_heads(embed_dim_to_check, num_heads, op=_OP)
    if bias_k is not None and (static_k is not None or static_v is not None):
        raise ArgumentError("cannot add bias_k and bias_v to static keys or values", op=_OP)
    q, k, v = project_heads(
        (query, key, value),
        embed_dim_to_check,
        None if use_separate_proj_weight else in_proj_weight,
        (q_proj_weight, k_proj_weight, v_proj_weight),
        in_proj_bias,
        num_heads,
        batch_first=False,
    )
    heads, weights = attend_heads(
        q,
        k if static_k is None else _static_heads(static_k, "static_k", q),
        v if static_v is None else _static_heads(static_v, "static_v", q),
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        key_padding_mask=key_padding_mask,
        attn_mask=attn_mask,
        is_causal=is_causal,
        dropout_p=dropout_rate(dropout_p, training, "dropout_p", op=_OP),
        need_weights=need_weights,
    )
    output = linear(merge_heads(heads, batch_first=False), out_proj_weight, out_proj_bias)
    return output, reported_weights(weights, average_attn_weights)


def check_heads(embed_dim: int, num_heads: int, *, op: str) -> None:
    """Refuse a width that does not split into this many heads."""
    check_int("embed_dim", embed_dim, op=op)
    check_int("num_heads", num_heads, op=op)
    if embed_dim % num_heads:
        raise ArgumentError(f"cannot split {embed_dim} features into {num_heads} heads", op=op)


def _read_projections(
    embed_dim: int, packed: Operand | None, separate: Sequence[Operand | None], bias: Operand | None
) -> list[tuple[Array, Array | None]]:
    """The weight and bias for the queries, the keys and the values."""
    if packed is not None:
        packed = floating(packed, "in_proj_weight", op=_OP)
        check_shape("in_proj_weight", packed, (3 * embed_dim, embed_dim), op=_OP)
        weights = jnp.split(packed, 3)
    else:
        weights = [floating(each, "weight", op=_OP) for each in separate if each is not None]
        if len(weights) != 3:
            raise ArgumentError("needs in_proj_weight, or all three separate weights", op=_OP)
    for weight in weights:
        if weight.ndim != 2 or weight.shape[0] != embed_dim:
            raise ShapeError(f"takes weights of {embed_dim} rows, got {weight.shape}", op=_OP)
    if bias is None:
        return [(weight, None) for weight in weights]
    bias = floating(bias, "in_proj_bias", op=_OP)
    check_shape("in_proj_bias", bias, (3 * embed_dim,), op=_OP)
    return list(zip(weights, jnp.split(bias, 3), strict=True))


def project_heads(
    inputs: Sequence[Operand],
    embed_dim: int,
    packed: Operand | None,
    separate: Sequence[Operand | None],
    bias: Operand | None,
    num_heads: int,
    batch_first: bool,
) -> list[Array]:
    """The query, key and value as ``(batch, heads, time, head_dim)``, or without the batch."""
    projections = _read_projections(embed_dim, packed, separate, bias)
    names = ("query", "key", "value")
    arrays = [floating(given, name, op=_OP) for name, given in zip(names, inputs, strict=True)]
    for name, x, (weight, _) in zip(names, arrays, projections, strict=True):
        if x.ndim not in (2, 3):
            axes = "batch, time" if batch_first else "time, batch"
            raise ShapeError(
                f"takes a {name} of ({axes}, features) or (time, features), got {x.shape}", op=_OP
            )
        if x.shape[-1] != weight.shape[1]:
            raise ShapeError(
                f"takes {weight.shape[1]} {name} features, got {x.shape[-1]} in {x.shape}", op=_OP
            )
    # Self-attention takes one product, and leaves the weight whole.
    if packed is not None and inputs[0] is inputs[1] and inputs[0] is inputs[2]:
        projected = jnp.split(linear(arrays[0], packed, bias), 3, axis=-1)
    else:
        projected = [linear(x, *pair) for x, pair in zip(arrays, projections, strict=True)]
    heads: list[Array] = []
    for x, features in zip(arrays, projected, strict=True):
        split = features.reshape((*x.shape[:-1], num_heads, embed_dim // num_heads))
        heads.append(jnp.moveaxis(split, _time_axis(x.ndim == 3, batch_first), -2))
    q, k, v = heads
    if q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
        raise ShapeError(
            f"takes one batch size and one value for each key, with batch_first={batch_first}, "
            f"got query {inputs[0].shape}, key {inputs[1].shape} and value {inputs[2].shape}",
            op=_OP,
        )
    return heads


def merge_heads(heads: Array, batch_first: bool) -> Array:
    """Heads side by side again, in the layout that :func:`project_heads` was given."""
    moved = jnp.moveaxis(heads, -2, _time_axis(heads.ndim == 4, batch_first))
    return moved.reshape((*moved.shape[:-2], moved.shape[-2] * moved.shape[-1]))


def attend_heads(
    q: Array,
    k: Array,
    v: Array,
    *,
    bias_k: Operand | None,
    bias_v: Operand | None,
    add_zero_attn: bool,
    key_padding_mask: Operand | None,
    attn_mask: Operand | None,
    is_causal: bool,
    dropout_p: float,
    need_weights: bool,
) -> tuple[Array, Array | None]:
    """Each head's output and weights. Here a boolean mask is true where attention is forbidden."""
    shape = scores_shape(q, k, v, False, op=_OP)
    masks = _read_masks(key_padding_mask, attn_mask, shape)
    if is_causal and (bias_k is not None or add_zero_attn):
        masks.append(~jnp.tri(shape[-2], shape[-1], dtype=bool))
        is_causal = False
    if bias_k is not None and bias_v is not None:
        k, v = _with_learnt_token(k, bias_k, "bias_k"), _with_learnt_token(v, bias_v, "bias_v")
    elif bias_k is not None or bias_v is not None:
        raise ArgumentError("needs both bias_k and bias_v, or neither", op=_OP)
    if add_zero_attn:
        k, v = _pad_end(k, -2, 1), _pad_end(v, -2, 1)
    # Every query may see the added tokens: both kinds of mask say so with a zero.
    masks = [_pad_end(mask, -1, k.shape[-2] - shape[-1]) for mask in masks]
    masks = [_allowing(mask) for mask in masks]
    return attend(q, k, v, masks, dropout_p, is_causal=is_causal, need_weights=need_weights, op=_OP)


def attend_cached_heads(
    q: Array, k: Array, v: Array, cache: KVCache, key_padding_mask: Operand | None
) -> tuple[Array, KVCache]:
    """Each head's output for new tokens, with no dropout and no added keys; and the new cache."""
    masks = _read_masks(key_padding_mask, None, (*q.shape[:-1], cache.capacity))
    return cached_attention(q, k, v, cache, _allowing(masks[0]) if masks else None)


def hidden_slots(cache: KVCache, q: Array) -> Array:
    """A layer's ``attn_mask`` that hides from each new query the slots after its own."""
    hidden = ~cache.causal_mask(q.shape[-2])
    if hidden.ndim == 2:
        return hidden
    return jnp.repeat(hidden[:, 0], q.shape[-3], axis=0)


def reported_weights(weights: Array | None, average: bool) -> Array | None:
    """The attention weights as the caller asked for them: by head, averaged, or not at all."""
    if weights is None:
        return None
    return jnp.mean(weights, axis=-3) if average else weights


def _allowing(mask: Array) -> Array:
    """A layer's mask as the kernel takes it: a boolean one is true where attention is allowed."""
    return ~mask if mask.dtype == jnp.bool_ else mask


def _time_axis(batched: bool, batch_first: bool) -> int:
    return 1 if batched and batch_first else 0


def _read_masks(
    key_padding_mask: Operand | None, attn_mask: Operand | None, shape: tuple[int, ...]
) -> list[Array]:
    """The masks that were given, reshaped to broadcast against scores of this shape."""
    batch, (heads, queries, keys) = shape[:-3], shape[-3:]
    masks = []
    if key_padding_mask is not None:
        padding = read_mask(key_padding_mask, "key_padding_mask", op=_OP)
        check_shape("a key_padding_mask", padding, (*batch, keys), op=_OP)
        masks.append(padding.reshape((*batch, 1, 1, keys)))
    if attn_mask is not None:
        mask = read_mask(attn_mask, "attn_mask", op=_OP)
        if mask.ndim == 3:
            every_head = batch[0] * heads if batch else heads
            check_shape("an attn_mask for each head", mask, (every_head, queries, keys), op=_OP)
            masks.append(mask.reshape(shape))
        else:
            check_shape("an attn_mask", mask, (queries, keys), op=_OP)
            masks.append(mask)
    return masks


def _with_learnt_token(heads: Array, token: Operand, name: str) -> Array:
    count, width = heads.shape[-3], heads.shape[-1]
    token = floating(token, name, op=_OP)
    check_shape(name, token, (1, 1, count * width), op=_OP)
    # Concatenation would refuse a batch that is split over devices beside a token that is not.
    last = jnp.arange(heads.shape[-2] + 1)[:, None] == heads.shape[-2]
    # The token's gradient is a sum over the batch, so it is broadcast in float32.
    joined = jnp.where(last, widened(token).reshape((count, 1, width)), _pad_end(heads, -2, 1))
    return joined.astype(jnp.promote_types(heads.dtype, token.dtype))


def _pad_end(x: Array, axis: int, count: int) -> Array:
    if count == 0:
        return x
    return jnp.pad(x, [(0, count if each == axis else 0) for each in range(-x.ndim, 0)])


def _static_heads(given: Operand, name: str, q: Array) -> Array:
    x = floating(given, name, op=_OP)
    every_head = q.shape[0] * q.shape[1] if q.ndim == 4 else q.shape[0]
    if x.ndim != 3 or x.shape[0] != every_head or x.shape[2] != q.shape[-1]:
        raise ShapeError(
            f"takes {name} of shape ({every_head}, S, {q.shape[-1]}), got {x.shape}", op=_OP
        )
    return x.reshape((*q.shape[:-2], *x.shape[1:]))
