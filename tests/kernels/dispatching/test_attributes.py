import jax
import pytest

from modkit import kernels
from modkit.errors import ArgumentError
from modkit.kernels.dispatching.attributes import current_attributes


def seen_under(transform):
    seen = []
    transform(lambda x: seen.append(kernels.derivatives()) or x)(1.0)
    return seen


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.jacfwd, jax.checkpoint])
def test_a_declaration_holds_at_its_own_trace_level_only(transform):
    with kernels.differentiated("reverse"):
        assert kernels.derivatives() == "reverse"
        assert seen_under(transform) == ["any"]
    assert kernels.derivatives() == "any"


def test_the_users_attribute_reaches_every_level():
    with kernels.attributes(derivatives="reverse"), kernels.differentiated("any"):
        assert kernels.derivatives() == "reverse"
        assert seen_under(jax.jit) == ["reverse"]


def test_attributes_nest_and_follow_jaxs_precision():
    with jax.default_matmul_precision("high"), kernels.attributes(memory_limit=0):
        assert current_attributes() == kernels.Attributes("high", "any", 0)
        with kernels.attributes(precision="highest"):
            assert current_attributes() == kernels.Attributes("highest", "any", 0)


@pytest.mark.parametrize(
    "bad", [{"derivatives": "forward"}, {"memory_limit": -1}, {"precision": "exact"}]
)
def test_bad_attributes_are_refused(bad):
    with pytest.raises(ArgumentError, match=next(iter(bad))), kernels.attributes(**bad):
        pass
