"""Hugging Face's ``transformers``: its configs, tokenizers and processors."""

import re

from modkit.shapes.dialects.python.stdlib import transparent
from modkit.shapes.dialects.transformers import pretrained, tokenizing  # noqa: F401
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.eval.native import CLASSES, NativeClass, implements

_TOKENIZER = re.compile(r"^transformers\.\w*Tokenizer(Fast)?$")

CLASSES["transformers.modeling_layers.GradientCheckpointingLayer"] = NativeClass(
    {}, ("torch.nn.Module",)
)
implements(
    "transformers",
    "utils.auto_docstring utils.can_return_tuple integrations.use_kernel_forward_from_hub",
)(transparent)

DIALECT = Dialect(
    canonical=lambda name: _TOKENIZER.sub("transformers.PreTrainedTokenizer", name),
    lookup=pretrained.lookup,
    is_never_read=True,  # Its import machinery and docstring decorators take seconds to follow.
)
