"""cuDNN's fused attention."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.backend import backends

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.attention import Attention

_WIDEST = 128
"""Newer GPUs take wider heads, but only with some releases of cuDNN."""


def _refuse(op: Attention, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := why_not_shapes(op.query_shape, op.key_shape, op.value_shape):
        return reason
    (queries, width), keys = op.query_shape[-2:], op.key_shape[-2]
    if op.dtype not in (jnp.bfloat16, jnp.float16):
        return f"takes bfloat16 and float16, got {op.dtype}"
    if op.mask_shapes:
        return "takes no mask: a query that may see no key would attend to all of them"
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
    if attrs.derivatives != "none" and (queries % 2 or keys % 2):
        return f"has a backward pass only for even lengths, got {queries} and {keys}"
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
    op: Attention, query: Array, key: Array, value: Array, masks: tuple[()], rng: None
) -> Array:
    query, key, value = (
        x.astype(op.dtype).swapaxes(1, 2) for x in op.with_four_axes(query, key, value)
    )
    output = jax.nn.dot_product_attention(
        query, key, value, scale=op.scale, is_causal=op.causal, implementation="cudnn"
    )
    return output.swapaxes(1, 2).reshape(op.out_shape)


IMPLEMENTATIONS = [Implementation("cudnn", Attention, _run, _refuse, "gpu", "reverse")]
