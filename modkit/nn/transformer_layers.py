"""One layer of a Transformer's encoder, and one of its decoder."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentTypeError
from modkit.nn.arguments import Device, DType, check_choice, place
from modkit.nn.attention import MultiheadAttention
from modkit.nn.dropout import Dropout
from modkit.nn.functional.activations import gelu, relu
from modkit.nn.functional.cache import KVCache
from modkit.nn.inputs import floating
from modkit.nn.linear import Linear
from modkit.nn.normalization import LayerNorm

Activation: TypeAlias = Literal["relu", "gelu"] | Callable[[Array], Array]


class _Block(Module):
    """Self-attention and a feed-forward network, each a residual branch with a norm.

    A subclass sets its attention layers before this constructor and its activation after, which
    gives the parameters PyTorch's order.
    """

    self_attn: MultiheadAttention
    activation: Callable[[Array], Array]

    def __init__(
        self, d_model: int, hidden: int, dropout: float, eps: float, norm_first: bool, bias: bool
    ) -> None:
        self.norm_first = norm_first
        self.linear1 = Linear(d_model, hidden, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(hidden, d_model, bias)
        self.norm1 = LayerNorm(d_model, eps, bias=bias)
        self.norm2 = LayerNorm(d_model, eps, bias=bias)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)

    def new_cache(self, batch_size: int | None, capacity: int) -> KVCache:
        """An empty cache for ``forward_cached``."""
        return self.self_attn.new_cache(batch_size, capacity)

    def _branch(self, norm: LayerNorm, x: Array) -> Array:
        return norm(x) if self.norm_first else x

    def _join(self, norm: LayerNorm, x: Array, branch: Array) -> Array:
        return x + branch if self.norm_first else norm(x + branch)

    def _self_attend(
        self, x: Operand, mask: Operand | None, padding: Operand | None, is_causal: bool
    ) -> Array:
        x = floating(x, op="attention")
        y = self._branch(self.norm1, x)
        y, _ = self.self_attn(y, y, y, padding, False, mask, is_causal=is_causal)
        return self._join(self.norm1, x, self.dropout1(y))

    def _self_attend_cached(
        self, x: Operand, cache: KVCache, padding: Operand | None
    ) -> tuple[Array, KVCache]:
        x = floating(x, op="attention")
        y, cache = self.self_attn.forward_cached(self._branch(self.norm1, x), cache, padding)
        return self._join(self.norm1, x, self.dropout1(y)), cache

    def _feed_forward(self, x: Array, norm: LayerNorm, dropout: Dropout) -> Array:
        hidden = self.activation(self.linear1(self._branch(norm, x)))
        return self._join(norm, x, dropout(self.linear2(self.dropout(hidden))))


class TransformerEncoderLayer(_Block):
    """Self-attention, then a feed-forward network.

    Each is a residual branch, normalised after the sum, or before the branch if ``norm_first``.
    Shapes, masks, ``is_causal`` and ``batch_first`` are :class:`MultiheadAttention`'s.

    The output has the input's shape. Each part starts as a layer of its own class does.

    Args:
        d_model: The width of the input and the output.
        nhead: The number of attention heads, which divides ``d_model``.
        dim_feedforward: The width inside the feed-forward network.
        dropout: The rate for attention weights, the network's hidden layer and each branch.
        activation: ``"relu"``, ``"gelu"`` or a function.
        layer_norm_eps: The norms' ``eps``.
        batch_first: Whether the batch axis comes before time.
        norm_first: Whether to normalise before each branch, and not after the sum.
        bias: Whether the linear layers and the norms have biases.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        *,
        batch_first: bool,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        super().__init__(d_model, dim_feedforward, dropout, layer_norm_eps, norm_first, bias)
        self.activation = _function_of(activation, "TransformerEncoderLayer")
        place(self, device, dtype)

    def forward(
        self,
        src: Operand,
        src_mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        is_causal: bool = False,
    ) -> Array:
        x = self._self_attend(src, src_mask, src_key_padding_mask, is_causal)
        return self._feed_forward(x, self.norm2, self.dropout2)

    def forward_cached(
        self, src: Operand, cache: KVCache, src_key_padding_mask: Operand | None = None
    ) -> tuple[Array, KVCache]:
        """The causal ``forward`` for the tokens that follow those in ``cache``; and the new cache.

        ``src_key_padding_mask`` is ``(batch, capacity)``.
        """
        x, cache = self._self_attend_cached(src, cache, src_key_padding_mask)
        return self._feed_forward(x, self.norm2, self.dropout2), cache


class TransformerDecoderLayer(_Block):
    """:class:`TransformerEncoderLayer`, with attention to ``memory`` between its two parts.

    The output has the input's shape. Each part starts as a layer of its own class does.

    Args:
        d_model: The width of the input and the output.
        nhead: The number of attention heads, which divides ``d_model``.
        dim_feedforward: The width inside the feed-forward network.
        dropout: The rate for attention weights, the network's hidden layer and each branch.
        activation: ``"relu"``, ``"gelu"`` or a function.
        layer_norm_eps: The norms' ``eps``.
        batch_first: Whether the batch axis comes before time.
        norm_first: Whether to normalise before each branch, and not after the sum.
        bias: Whether the linear layers and the norms have biases.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        *,
        batch_first: bool,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.multihead_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first
        )
        super().__init__(d_model, dim_feedforward, dropout, layer_norm_eps, norm_first, bias)
        self.norm3 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout3 = Dropout(dropout)
        self.activation = _function_of(activation, "TransformerDecoderLayer")
        place(self, device, dtype)

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Operand | None = None,
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Array:
        x = self._self_attend(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._cross_attend(x, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        return self._feed_forward(x, self.norm3, self.dropout3)

    def forward_cached(
        self,
        tgt: Operand,
        memory: Operand,
        cache: KVCache,
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
    ) -> tuple[Array, KVCache]:
        """The causal ``forward`` for the tokens that follow those in ``cache``; and the new cache.

        ``tgt_key_padding_mask`` is ``(batch, capacity)``. ``memory`` is projected on each call.
        """
        x, cache = self._self_attend_cached(tgt, cache, tgt_key_padding_mask)
        x = self._cross_attend(x, memory, memory_mask, memory_key_padding_mask, is_causal=False)
        return self._feed_forward(x, self.norm3, self.dropout3), cache

    def _cross_attend(
        self,
        x: Array,
        memory: Operand,
        mask: Operand | None,
        padding: Operand | None,
        is_causal: bool,
    ) -> Array:
        y = self._branch(self.norm2, x)
        y, _ = self.multihead_attn(y, memory, memory, padding, False, mask, is_causal=is_causal)
        return self._join(self.norm2, x, self.dropout2(y))


def _function_of(activation: Activation, op: str) -> Callable[[Array], Array]:
    if isinstance(activation, str):
        check_choice("activation", activation, ("relu", "gelu"), op=op)
        return relu if activation == "relu" else gelu
    if isinstance(activation, type) or not callable(activation):
        raise ArgumentTypeError(
            f"needs a name, a function or a layer as its activation, got {activation!r}", op=op
        )
    return activation
