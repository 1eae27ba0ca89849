import numpy as np
from hypothesis import strategies as st

from tests.nn.registry import Bools, Case, Floats, Ints, Layer, cases, mostly, rarely, sizes


class Forbidden(Bools):
    """A mask that never hides the first key: PyTorch gives NaN for a row with none left."""

    def fill(self, rng):
        mask = super().fill(rng, 0.4)
        mask[..., 0] = False
        return mask


class Additive(Forbidden):
    """Scores to add, some of them −inf."""

    def fill(self, rng):
        noise = rng.standard_normal(self.shape)
        return np.where(super().fill(rng), -np.inf, noise).astype(np.float32)


class Setting:
    """The sizes and the layout that one call's arrays share."""

    def __init__(self, draw):
        self.draw = draw
        self.heads = draw(st.sampled_from([2, 1, 3]))
        # Over fewer features a layer norm's gradients are mostly rounding error.
        self.width = self.heads * draw(st.integers(3, 4))
        self.batch = draw(st.sampled_from([(2,), (), (1,), (3,)]))
        self.batch_first = draw(st.booleans())
        self.mask_kind = draw(st.sampled_from([Forbidden, Additive]))

    def spoilt(self, size):
        return self.draw(mostly(size, one_in=30))

    def sequence(self, steps, width=None):
        axes = (*self.batch, steps) if self.batch_first else (steps, *self.batch)
        return Floats(*axes, self.spoilt(width or self.width))

    def masks(self, names, queries, keys):
        """Some of the keywords ``names``: an attention mask, a padding mask and a causal flag."""
        mask, padding, causal = names
        every_head = (int(np.prod(self.batch)) * self.heads,)
        keywords = {}
        kind = self.draw(st.sampled_from(["none", "shared", "each head", "causal"]))
        if kind == "causal":
            above = ~np.tri(queries, keys, dtype=bool)
            additive = np.where(above, -np.inf, 0).astype(np.float32)
            keywords = {mask: above if self.mask_kind is Forbidden else additive, causal: True}
        elif kind != "none":
            leading = () if kind == "shared" else every_head
            keywords[mask] = self.mask_kind(*leading, queries, self.spoilt(keys))
        if self.draw(st.booleans()):
            shape = (*self.batch, self.spoilt(keys))
            integers = self.draw(rarely(30))
            keywords[padding] = Ints(*shape, high=2) if integers else self.mask_kind(*shape)
        return keywords

    def layer_options(self):
        return {
            "dim_feedforward": self.draw(sizes),
            "dropout": self.draw(st.sampled_from([0.0, 0.3])),
            "activation": self.draw(mostly(self.draw(st.sampled_from(["relu", "gelu"])), "swish")),
            "layer_norm_eps": self.draw(st.sampled_from([1e-5, 0.1])),
            "batch_first": self.batch_first,
            "norm_first": self.draw(st.booleans()),
            "bias": not self.draw(st.booleans()),
        }

    def stacked(self, name, layer):
        if name.endswith("Layer"):
            return layer
        norm = Layer("LayerNorm", self.width) if self.draw(st.booleans()) else None
        return Layer(name, layer, self.draw(st.integers(1, 2)), norm)


def masked_case(layer, inputs, keywords, dropout):
    # PyTorch drops a mask that comes with a causal flag, and its gradient with it.
    constant = tuple(name for name, value in keywords.items() if isinstance(value, np.ndarray))
    return Case(layer, inputs, keywords, random=dropout > 0, constant=constant, tolerance=3e-4)


@cases("MultiheadAttention", examples=12)
def multihead_attention(draw, name):
    setting = Setting(draw)
    queries, keys = draw(sizes), draw(sizes)
    keywords = setting.masks(("attn_mask", "key_padding_mask", "is_causal"), queries, keys)
    options = {
        "dropout": draw(st.sampled_from([0.0, 0.3])),
        "bias": not draw(st.booleans()),
        "add_bias_kv": draw(st.booleans()),
        "add_zero_attn": draw(st.booleans()),
        "kdim": draw(st.none() | sizes),
        "vdim": draw(st.none() | sizes),
        "batch_first": setting.batch_first,
    }
    # Asked for no weights, PyTorch's causal flag hides the added keys too, against the mask given.
    added = options["add_bias_kv"] or options["add_zero_attn"]
    keywords["need_weights"] = not draw(st.booleans()) or (added and "is_causal" in keywords)
    keywords["average_attn_weights"] = draw(st.booleans())
    inputs = [
        setting.sequence(queries),
        setting.sequence(keys, options["kdim"]),
        setting.sequence(setting.spoilt(keys), options["vdim"]),
    ]
    layer = Layer(name, setting.width, draw(mostly(setting.heads, 5, 30)), **options)
    return masked_case(layer, inputs, keywords, options["dropout"])


@cases("TransformerEncoderLayer", "TransformerEncoder", examples=4)
def encoder(draw, name):
    setting = Setting(draw)
    steps, options = draw(sizes), setting.layer_options()
    layer = Layer("TransformerEncoderLayer", setting.width, setting.heads, **options)
    mask = "src_mask" if name.endswith("Layer") else "mask"
    keywords = setting.masks((mask, "src_key_padding_mask", "is_causal"), steps, steps)
    inputs = [setting.sequence(steps)]
    return masked_case(setting.stacked(name, layer), inputs, keywords, options["dropout"])


def named_masks(setting, part, queries, keys):
    names = (f"{part}_mask", f"{part}_key_padding_mask", f"{part}_is_causal")
    return setting.masks(names, queries, keys)


@cases("TransformerDecoderLayer", "TransformerDecoder", examples=3)
def decoder(draw, name):
    setting = Setting(draw)
    steps, remembered, options = draw(sizes), draw(sizes), setting.layer_options()
    layer = Layer("TransformerDecoderLayer", setting.width, setting.heads, **options)
    keywords = named_masks(setting, "tgt", steps, steps)
    keywords |= named_masks(setting, "memory", steps, remembered)
    inputs = [setting.sequence(steps), setting.sequence(remembered)]
    return masked_case(setting.stacked(name, layer), inputs, keywords, options["dropout"])


@cases("Transformer", examples=3)
def transformer(draw, name):
    setting = Setting(draw)
    source, target, options = draw(sizes), draw(sizes), setting.layer_options()
    layer = Layer(name, setting.width, setting.heads, 1, 1, **options)
    keywords = named_masks(setting, "src", source, source)
    keywords |= named_masks(setting, "tgt", target, target)
    keywords |= named_masks(setting, "memory", target, source)
    inputs = [setting.sequence(source), setting.sequence(target)]
    return masked_case(layer, inputs, keywords, options["dropout"])


@cases("RotaryEmbedding")
def rotary(draw, name):
    rotary_dim, unturned, steps = 2 * draw(sizes), draw(st.integers(0, 2)), draw(sizes)
    leading = draw(st.sampled_from([(2, 2), (3,), ()]))
    layer = Layer(
        name,
        rotary_dim + unturned,
        draw(st.sampled_from([10000.0, 50.0])),
        interleaved=draw(st.booleans()),
        rotary_dim=rotary_dim if unturned else None,
        frequencies=draw(st.sampled_from([None, [0.5] * draw(mostly(rotary_dim // 2))])),
        scale=draw(st.sampled_from([1.0, 1.2])),
    )
    inputs = [Floats(*leading, steps, draw(mostly(rotary_dim + unturned)))]
    if draw(st.booleans()):
        batch = leading[:1] if draw(st.booleans()) else ()
        inputs.append(Ints(*batch, draw(mostly(steps)), high=50))
    return Case(layer, inputs, oracle=False)
