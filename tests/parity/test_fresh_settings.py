"""Compiled code sees a change to a setting that lives in another library's object."""

import jax.numpy as jnp
import pydantic
import pytest
import torch

import modkit as mk
from tests.core.models import Scale

ONE = jnp.float32(1)


class Loss(pydantic.BaseModel):
    gain: float = 1.0


class Config(pydantic.BaseModel, extra="allow", validate_assignment=True):
    loss: Loss = Loss()


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda c: c.loss.gain, lambda c: setattr(c, "loss", Loss(gain=2))),
        (lambda c: c.model_dump()["loss"]["gain"], lambda c: setattr(c.loss, "gain", 2.0)),
        (lambda c: c.extra, lambda c: setattr(c, "extra", 2.0)),
    ],
)
def test_a_pydantic_model(read, change):
    config = Config(extra=1.0)
    run = mk.ModuleHolder(Scale()).compiled(lambda m, x: m(x) * read(config))
    assert run(ONE) == 1
    change(config)
    assert run(ONE) == 2


def test_a_tensor_is_watched_and_a_draw_from_pytorch_is_refused():
    weights, holder = torch.ones(2), mk.ModuleHolder(Scale())
    run = holder.compiled(lambda m, x: m(x) * weights[0].item())
    assert run(ONE) == 1
    weights.fill_(2)
    assert run(ONE) == 2
    with pytest.raises(mk.StateError, match="a draw from"):
        holder.compiled(lambda m, x: m(x) * (torch.rand(1).item() < 2))(ONE)
