"""Stacks of Transformer layers, and the whole encoder and decoder."""

from collections.abc import Sequence
from typing import Generic, cast

import jax.numpy as jnp
from jax import Array
from typing_extensions import TypeVar

from modkit.core.graph.moving import on_device
from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError
from modkit.nn import init
from modkit.nn.arguments import Device, DType, check_int, place
from modkit.nn.containers import ModuleList, check_layer
from modkit.nn.functional.cache import KVCache
from modkit.nn.inputs import floating
from modkit.nn.normalization import LayerNorm
from modkit.nn.transformer_layers import (
    Activation,
    TransformerDecoderLayer,
    TransformerEncoderLayer,
)

Layer = TypeVar("Layer", TransformerEncoderLayer, TransformerDecoderLayer)


class _Stack(Module, Generic[Layer]):
    """Copies of one layer, which all start with its weights, and then an optional norm."""

    def __init__(self, layer: Layer, num_layers: int, norm: Module | None) -> None:
        op = type(self).__name__
        check_layer(layer, op=op)
        check_int("num_layers", num_layers, op=op)
        if norm is not None:
            check_layer(norm, op=op)
        self.num_layers = num_layers
        self.layers: ModuleList[Layer] = ModuleList([layer.clone() for _ in range(num_layers)])
        self.norm = norm

    def new_cache(self, batch_size: int | None, capacity: int) -> tuple[KVCache, ...]:
        """An empty cache for each layer, for ``forward_cached``."""
        return tuple(layer.new_cache(batch_size, capacity) for layer in self.layers)

    def _with_caches(self, caches: Sequence[KVCache]) -> list[tuple[Layer, KVCache]]:
        if not isinstance(caches, Sequence) or len(caches) != len(self.layers):
            raise ArgumentError(
                f"needs a cache for each of its {len(self.layers)} layers, as new_cache gives",
                op=type(self).__name__,
            )
        return list(zip(self.layers, caches, strict=True))

    def _normalised(self, x: Array) -> Array:
        return x if self.norm is None else cast(Array, self.norm(x))


class TransformerEncoder(_Stack[TransformerEncoderLayer]):
    """``num_layers`` copies of ``encoder_layer``, then ``norm``.

    ``enable_nested_tensor`` and ``mask_check`` are accepted and have no effect: padded positions
    are computed like any other, where PyTorch's inference fast path gives zeros.

    The copies start with that layer's weights, and take its shapes and masks.
    """

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Operand,
        mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        is_causal: bool | None = None,
    ) -> Array:
        x = floating(src, op="encoder")
        for layer in self.layers:
            x = layer(
                x,
                src_mask=mask,
                src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )
        return self._normalised(x)

    def forward_cached(
        self, src: Operand, caches: Sequence[KVCache], src_key_padding_mask: Operand | None = None
    ) -> tuple[Array, tuple[KVCache, ...]]:
        """Each layer's ``forward_cached`` in turn; and the new caches."""
        x = floating(src, op="encoder")
        updated = []
        for layer, cache in self._with_caches(caches):
            x, cache = layer.forward_cached(x, cache, src_key_padding_mask)
            updated.append(cache)
        return self._normalised(x), tuple(updated)


class TransformerDecoder(_Stack[TransformerDecoderLayer]):
    """``num_layers`` copies of ``decoder_layer``, then ``norm``.

    The copies start with that layer's weights, and take its shapes and masks.
    """

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Module | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Operand | None = None,
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Array:
        x = floating(tgt, op="decoder")
        for layer in self.layers:
            x = layer(
                x,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return self._normalised(x)

    def forward_cached(
        self,
        tgt: Operand,
        memory: Operand,
        caches: Sequence[KVCache],
        memory_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
    ) -> tuple[Array, tuple[KVCache, ...]]:
        """Each layer's ``forward_cached`` in turn; and the new caches."""
        x = floating(tgt, op="decoder")
        updated = []
        for layer, cache in self._with_caches(caches):
            x, cache = layer.forward_cached(
                x, memory, cache, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
            )
            updated.append(cache)
        return self._normalised(x), tuple(updated)


Encoder = TypeVar("Encoder", bound=Module, default=TransformerEncoder)
Decoder = TypeVar("Decoder", bound=Module, default=TransformerDecoder)


class Transformer(Module, Generic[Encoder, Decoder]):
    """An encoder for ``src`` and a decoder for ``tgt``, which attends to the encoder's output.

    As in PyTorch, every matrix is drawn anew with ``xavier_uniform_``, a custom part's included.

    The output has the shape of ``tgt``.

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
        num_encoder_layers: The depth of the encoder.
        num_decoder_layers: The depth of the decoder.
        custom_encoder: A module to use in place of the encoder.
        custom_decoder: A module to use in place of the decoder.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Encoder | None = None,
        custom_decoder: Decoder | None = None,
        layer_norm_eps: float = 1e-5,
        *,
        batch_first: bool,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def layer(kind: type[Layer]) -> Layer:
            return kind(
                d_model,
                nhead,
                dim_feedforward,
                dropout,
                activation,
                layer_norm_eps,
                batch_first=batch_first,
                norm_first=norm_first,
                bias=bias,
            )

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, bias=bias)

        encoder: Module | None = custom_encoder
        if encoder is None:
            encoder = TransformerEncoder(layer(TransformerEncoderLayer), num_encoder_layers, norm())
        decoder: Module | None = custom_decoder
        if decoder is None:
            decoder = TransformerDecoder(layer(TransformerDecoderLayer), num_decoder_layers, norm())
        self.encoder, self.decoder = cast(Encoder, encoder), cast(Decoder, decoder)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)
        place(self, device, dtype)

    def forward(
        self,
        src: Operand,
        tgt: Operand,
        src_mask: Operand | None = None,
        tgt_mask: Operand | None = None,
        memory_mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        tgt_key_padding_mask: Operand | None = None,
        memory_key_padding_mask: Operand | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Array:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        output: Array = self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return output

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: Device = None, dtype: DType = None
    ) -> Array:
        """The causal mask to add to scores: −inf above the diagonal, and 0 elsewhere."""
        check_int("sz", sz, 0, op="generate_square_subsequent_mask")
        mask = jnp.triu(jnp.full((sz, sz), -jnp.inf, dtype or jnp.float32), 1)
        return mask if device is None else on_device(mask, device)
