"""Calls of modkit's functions that run, and are almost surely wrong."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.values import Value
from modkit.shapes.rules import suspects
from modkit.shapes.rules.op import tail
from modkit.shapes.state.facts import depends_on_data


def _loss(name: str, arguments: dict[str, Value]) -> str:
    scores = arguments.get("input")
    if type(scores) is not Array:
        return ""
    if complaint := suspects.across_batch(scores):
        return f"{name} {complaint}"
    if name == "cross_entropy" and scores.meaning == suspects.PROBABILITIES:
        return "cross_entropy is given a softmax, and applies one itself; pass the logits"
    return ""


def _causal(arguments: dict[str, Value]) -> str:
    query, key = arguments.get("query"), arguments.get("key")
    if arguments.get("is_causal") is not True or type(query) is not Array or type(key) is not Array:
        return ""
    queries, keys = tail(query.shape)[-2:-1], tail(key.shape)[-2:-1]
    if queries == (1,) and keys and (dims.less(1, keys[0]) or depends_on_data(keys[0])):
        return (
            f"is_causal=True lets the one query see only the first of {keys[0]} keys; "
            "when decoding, leave it out or use cached_attention"
        )
    return ""


def _mask(arguments: dict[str, Value]) -> str:
    mask = arguments.get("mask")
    if type(mask) is Array and mask.meaning == suspects.FLAGS:
        return (
            f"the attention mask {show(mask.shape)} is booleans cast to floats, which are added to "
            "the scores and hide nothing; pass the booleans"
        )
    return ""


WATCHERS: dict[str, Callable[[dict[str, Value]], str]] = {
    **{
        name: partial(_loss, name)
        for name in ("cross_entropy", "nll_loss", "kl_div", "binary_cross_entropy")
    },
    "attend": _causal,
    "read_mask": _mask,
}
