"""Multi-head attention."""

from typing import Literal, overload

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.nn import init
from modkit.nn.arguments import Device, DType, check_choice, check_int, check_number, place
from modkit.nn.functional import multi_head
from modkit.nn.functional.cache import KVCache
from modkit.nn.linear import Linear


class MultiheadAttention(Module):
    """Attention in ``num_heads`` heads, from a query, a key and a value to ``(output, weights)``.

    Inputs are ``(batch, time, features)`` if ``batch_first``, which has no default, and
    ``(time, batch, features)`` if not; or ``(time, features)``. For ``L`` queries and ``S`` keys,
    ``key_padding_mask`` is ``(batch, S)`` and ``attn_mask`` is ``(L, S)`` or
    ``(batch * num_heads, L, S)``. A boolean mask is true where attention is **forbidden**, the
    opposite of ``scaled_dot_product_attention``'s; a floating-point one is added to the scores.

    Unlike in PyTorch, ``is_causal`` is no mere hint: it applies the causal mask, on top of any
    other. A query that may see no key has weights of zero, so its output is ``out_proj``'s bias.

    ``embed_dim`` is the width of the query and the output, and by default of the key (``kdim``) and
    the value (``vdim``). ``dropout`` is the share of the attention weights that training drops.
    ``add_bias_kv`` appends a trained key and value, and ``add_zero_attn`` one of zeros. The input
    projections start Xavier-uniform, ``out_proj`` as a ``Linear`` does, and the biases at 0.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        *,
        batch_first: bool,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        op = "MultiheadAttention"
        multi_head.check_heads(embed_dim, num_heads, op=op)
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.head_dim = embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        check_int("kdim", self.kdim, op=op)
        check_int("vdim", self.vdim, op=op)
        check_number("dropout", dropout, 0, 1, op=op)
        check_choice("batch_first", batch_first, (True, False), op=op)
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def projection(rows: int, columns: int) -> Parameter:
            return Parameter(init.xavier_uniform((rows, columns)))

        packed = self.kdim == embed_dim and self.vdim == embed_dim
        self.in_proj_weight = projection(3 * embed_dim, embed_dim) if packed else None
        self.q_proj_weight = None if packed else projection(embed_dim, embed_dim)
        self.k_proj_weight = None if packed else projection(embed_dim, self.kdim)
        self.v_proj_weight = None if packed else projection(embed_dim, self.vdim)
        self.in_proj_bias = Parameter(init.zeros((3 * embed_dim,))) if bias else None
        self.bias_k = Parameter(init.xavier_normal((1, 1, embed_dim))) if add_bias_kv else None
        self.bias_v = Parameter(init.xavier_normal((1, 1, embed_dim))) if add_bias_kv else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if bias:
            self.out_proj.bias = Parameter(init.zeros((embed_dim,)))
        place(self, device, dtype)

    @overload
    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: Literal[True] = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array]: ...

    @overload
    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        *,
        need_weights: Literal[False],
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, None]: ...

    @overload
    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]: ...

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        q, k, v = self._project(query, key, value)
        output, weights = self._attend(
            q, k, v, key_padding_mask, attn_mask, is_causal, need_weights
        )
        return output, multi_head.reported_weights(weights, average_attn_weights)

    def new_cache(self, batch_size: int | None, capacity: int) -> KVCache:
        """An empty cache for :meth:`forward_cached`, in this layer's dtype."""
        weight = self.in_proj_weight if self.k_proj_weight is None else self.k_proj_weight
        assert weight is not None
        return KVCache.empty(batch_size, self.num_heads, capacity, self.head_dim, weight.dtype)

    def forward_cached(
        self, x: Operand, cache: KVCache, key_padding_mask: Operand | None = None
    ) -> tuple[Array, KVCache]:
        """Causal self-attention for the tokens that follow those in ``cache``; and the new cache.

        ``key_padding_mask`` is ``(batch, capacity)``.
        """
        q, k, v = self._project(x, x, x)
        if self.bias_k is None and not self.add_zero_attn and not (self.training and self.dropout):
            heads, cache = multi_head.attend_cached_heads(q, k, v, cache, key_padding_mask)
            return self.out_proj(multi_head.merge_heads(heads, self.batch_first)), cache
        hidden = multi_head.hidden_slots(cache, q)
        cache = cache.append(k, v)
        k, v = cache.keys.astype(k.dtype), cache.values.astype(v.dtype)
        output, _ = self._attend(
            q, k, v, key_padding_mask, hidden, is_causal=False, need_weights=False
        )
        return output, cache

    def _project(self, query: Operand, key: Operand, value: Operand) -> list[Array]:
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        return multi_head.project_heads(
            (query, key, value),
            self.embed_dim,
            self.in_proj_weight,
            separate,
            self.in_proj_bias,
            self.num_heads,
            self.batch_first,
        )

    def _attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        key_padding_mask: Operand | None,
        attn_mask: Operand | None,
        is_causal: bool,
        need_weights: bool,
    ) -> tuple[Array, Array | None]:
        heads, weights = multi_head.attend_heads(
            q,
            k,
            v,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
        )
        return self.out_proj(multi_head.merge_heads(heads, self.batch_first)), weights
