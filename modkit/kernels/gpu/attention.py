"""cuDNN's fused attention."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.backend import backends

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import DType, why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.attention import Attention
from modkit.kernels.ops.product import operand_dtype
from modkit.kernels.ops.windows import pad_axes

_WIDEST = 128
"""Newer GPUs take wider heads, but only with some releases of cuDNN."""

_HIDDEN = {"bfloat16": -(2.0**40), "float16": -(2.0**15)}
"""The bias of a key that is masked. cuDNN subtracts biases, so it takes no infinity."""


def _refuse(op: Attention, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := why_not_shapes(op.query_shape, op.key_shape, op.value_shape):
        return reason
    (queries, width), keys = op.query_shape[-2:], op.key_shape[-2]
    if attrs.operand_dtype(op.dtype).name not in _HIDDEN:
        return f"takes bfloat16 and float16, or float32 under autocast, got {op.dtype}"
    if op.dropout:
        return "takes no dropout: JAX gives cuDNN no random key"
    if width % 8 or width > _WIDEST:
        return f"takes heads whose width is a multiple of 8 up to {_WIDEST}, got {width}"
    if op.value_shape[-1] != width:
        return "takes values as wide as the keys"
    if op.grouped and op.key_shape[-3] != op.value_shape[-3]:
        return "takes as many heads of values as of keys"
    if min(queries, keys) == 1:
        return "takes more than one query and more than one key"
    if op.causal and queries != keys:
        return "is causal only with one key for each query"
    if jax.sharding.get_abstract_mesh().size > 1:
        return "takes no mesh: it fails unless queries, keys and values are split alike"
    # JAX asks the installed cuDNN for its version while it traces.
    gpus = backends()["cuda"].local_devices() if "cuda" in backends() else []
    if not gpus or any(float(gpu.compute_capability) < 8 for gpu in gpus):
        return "needs an NVIDIA GPU of compute capability 8.0 or more in this machine"
    return None


def _run(
    op: Attention, query: Array, key: Array, value: Array, masks: tuple[Array, ...], rng: None
) -> Array:
    # Weights that are split bring their mesh along in the types, where no refusal sees it.
    if any(jax.typeof(x).sharding.mesh.size > 1 for x in (query, key, value, *masks)):
        return op.reference(query, key, value, masks, rng)
    dtype, (queries, keys) = operand_dtype(op.dtype), op.scores_shape[-2:]
    # The backward pass takes only even lengths.
    query, key, value = (
        pad_axes(x.astype(dtype).swapaxes(1, 2), 1, ((0, x.shape[2] % 2),))
        for x in op.with_four_axes(query, key, value)
    )
    bias = blind = lengths = None
    if masks:
        bias, blind = _bias(op, masks, dtype)
        bias = pad_axes(bias, 2, ((0, 0), (0, keys % 2)), _HIDDEN[dtype.name])
        bias = pad_axes(bias, 2, ((0, queries % 2),))
    elif keys % 2 and not op.causal:
        lengths = jnp.full(len(key), keys, np.int32)
    output = jax.nn.dot_product_attention(
        query,
        key,
        value,
        bias,
        scale=op.scale,
        is_causal=op.causal,
        key_value_seq_lengths=lengths,
        implementation="cudnn",
    )
    output = output[:, :queries].swapaxes(1, 2)
    output = output if blind is None else jnp.where(blind, 0, output)
    return output.reshape(op.out_shape).astype(op.dtype)


def _bias(op: Attention, masks: tuple[Array, ...], dtype: DType) -> tuple[Array, Array]:
    """The masks as one finite array of four axes, and which queries may see no key."""
    shape = (1,) * (4 - len(op.scores_shape)) + op.scores_shape
    total = jnp.zeros((1,) * (len(shape) - 2) + shape[-2:], np.float32)
    for mask in (*masks, jnp.tri(shape[-1], dtype=bool)) if op.causal else masks:
        total = jnp.where(mask, total, -jnp.inf) if mask.dtype == jnp.bool_ else total + mask
    if math.prod(total.shape[:-3]) > 1:
        total = jnp.broadcast_to(total, shape[:-3] + total.shape[-3:])
    total = total.reshape(-1, *total.shape[-3:])
    # The softmax ignores a row's offset, and without it the largest biases are rounded least.
    peak = lax.stop_gradient(total).max(-1, keepdims=True)
    blind = peak == -jnp.inf
    bias = jnp.where(blind, 0, jnp.maximum(total - jnp.where(blind, 0, peak), _HIDDEN[dtype.name]))
    return bias.astype(dtype), blind


IMPLEMENTATIONS = [Implementation("cudnn", Attention, _run, _refuse, "gpu", "reverse")]
