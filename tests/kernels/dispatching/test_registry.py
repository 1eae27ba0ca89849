"""The lists: order, refusals, registering, forcing and the hint."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

from modkit import devices, kernels
from modkit.errors import ArgumentError, ArgumentTypeError, NoImplementationError, ShapeError
from modkit.kernels import Attributes, Conv, ConvWeightGrad, Implementation
from tests.kernels.oracles import FLOAT32, conv2d

WIDE, POINT = conv2d(32, 128, 128, 16), conv2d(1, 1, 1, 1, window=1)


@pytest.fixture
def register():
    added = []
    yield lambda *args, **kwargs: added.append(kernels.register(Implementation(*args, **kwargs)))
    for each in added:
        kernels.unregister(each)


def names(*args):
    return [each.name for each in kernels.implementations(*args)]


def product(x=2.0, weight=3.0):
    """``x * weight``, as a convolution."""
    operands = (jnp.full((1, 1, 1, 1), each) for each in (x, weight))
    return kernels.dispatch(POINT, *operands).sum()


def negated(op, *operands):
    return -op.reference(*operands)


def test_each_engine_has_its_own_list_which_ends_in_the_reference():
    expected = ["winograd", "channels_last", "reference"]
    assert names(WIDE, Attributes(), "cpu") == expected
    assert names(WIDE, Attributes(), devices.device("cpu")) == expected
    assert names(WIDE, Attributes(), "gpu") == names(WIDE, Attributes(), "tpu") == ["reference"]


def test_attributes_shorten_the_list():
    assert names(WIDE, Attributes(precision="highest"), "cpu") == ["channels_last", "reference"]
    assert names(WIDE, Attributes(memory_limit=12 << 20), "cpu") == ["channels_last", "reference"]
    assert names(WIDE, Attributes(memory_limit=0), "cpu") == ["reference"]


def test_the_iteration_is_lazy(register):
    asked = []
    register("second", Conv, negated, lambda *case: asked.append(case))
    register("first", Conv, negated)
    accepting = kernels.implementations(WIDE)
    assert (next(accepting).name, asked) == ("first", [])
    assert (next(accepting).name, len(asked)) == ("second", 1)


def test_explain_shows_every_choice_and_refusal():
    float32 = "refuses: multiplies in bfloat16, on a processor that has instructions for it"
    assert str(kernels.explain(conv2d(8, 16, 32, 8), Attributes(), "cpu")).splitlines()[1:] == [
        "  elementwise        refuses: is faster for at most 4 input channels a group, got 16",
        f"  bfloat16_rows      {float32}",
        f"  bfloat16_winograd  {float32}",
        "  winograd           refuses: is faster from 32 channels, got 16",
        "  patches            refuses: is faster for at most 256 windows, got 512",
        "  channels_last      chosen",
        "  narrow             refuses: is for the gpu engine, not cpu",
        "  reference          accepts",
    ]


def test_compiled_code_follows_registering_and_forcing(register):
    compiled = jax.jit(product)
    assert compiled() == 6
    register("negated", Conv, negated)
    assert compiled() == -6
    with kernels.forcing("reference"):
        assert compiled() == 6
        assert kernels.explain(POINT).chosen == "reference"
    assert compiled() == product() == -6


def test_compiled_code_follows_attributes(register):
    register("negated", Conv, negated, scratch=lambda op: 100)
    compiled = jax.jit(product)
    assert compiled() == -6
    with kernels.attributes(memory_limit=99):
        assert compiled() == 6


def test_a_backward_pass_gets_the_forward_choice_as_its_hint(register):
    def after_mine(op, attrs, hint):
        return None if hint and hint.name == "mine" else "needs its own forward pass"

    register("mine", ConvWeightGrad, negated, after_mine)
    assert jax.grad(product, 1)(2.0, 3.0) == 2
    register("mine", Conv, lambda op, *operands: op.reference(*operands))
    assert jax.grad(product, 1)(2.0, 3.0) == -2


def test_forcing_inside_a_function_holds_for_its_backward_pass(register):
    register("negated", ConvWeightGrad, negated)
    assert jax.grad(kernels.forcing("reference")(product), 1)(2.0, 3.0) == 2


def test_a_forced_implementation_that_refuses_gives_the_reasons():
    with kernels.forcing("winograd"), pytest.raises(NoImplementationError, match="a 3x3 window"):
        product()


def test_a_forced_implementation_does_not_reach_another_platform():
    with kernels.forcing("channels_last"), pytest.raises(NoImplementationError, match="not tpu"):
        jax.export.export(jax.jit(product), platforms=["tpu"])()


def test_a_wrong_result_names_the_implementation(register):
    register("flat", Conv, lambda op, x, weight: x.ravel())
    with pytest.raises(ShapeError, match=r"'flat' must give float32\[1, 1, 1, 1\], got .*\[1\]"):
        product()


def test_bad_arguments_are_refused():
    with pytest.raises(ArgumentError, match=r"there are .*'winograd'"), kernels.forcing("fast"):
        pass
    with pytest.raises(ArgumentError, match="already has an implementation named 'reference'"):
        kernels.register(Implementation("reference", Conv, negated))
    with pytest.raises(ArgumentError, match="was not registered"):
        kernels.unregister(Implementation("mine", Conv, negated))
    with pytest.raises(ArgumentError, match="engine must be one of"):
        kernels.explain(WIDE, engine="abacus")
    with pytest.raises(ArgumentTypeError, match="descriptor class"):
        Implementation("mine", WIDE, negated)
    with pytest.raises(ArgumentTypeError, match="operation descriptor"):
        kernels.explain("conv")


@dataclass(frozen=True)
class Square(kernels.Operation):
    """A user's operation, which JAX differentiates through its implementations."""

    out_shape = ()
    out_dtype = FLOAT32

    def reference(self, x):
        return x * x


@jax.custom_gradient
def marked_square(x):
    return x * x, lambda grad: -grad


def square(x):
    return kernels.dispatch(Square(), x)


def test_a_custom_vjp_runs_only_where_the_mode_is_known_to_be_reverse(register):
    register("marked", Square, lambda op, x: marked_square(x), derivatives="reverse")
    x = jnp.float32(3)
    assert (jax.grad(square)(x), jax.hessian(square)(x)) == (6, 2)
    assert jax.grad(kernels.differentiated("reverse")(square))(x) == -1
    with kernels.attributes(derivatives="reverse"):
        assert jax.jit(jax.grad(square))(x) == -1


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_a_users_operation_follows_the_platform(register, platform):
    register("power", Square, lambda op, x: jnp.exp(2 * jnp.log(x)), engine="gpu")
    exported = jax.export.export(jax.jit(jax.grad(square)), platforms=[platform])(jnp.float32(3))
    assert ("stablehlo.exponential" in exported.mlir_module()) == (platform == "cuda")


@dataclass(frozen=True)
class Halves(kernels.Operation):
    """Two results, from operands that are a tuple and None."""

    out_shape = ((2,), ())
    out_dtype = (FLOAT32, FLOAT32)

    def reference(self, pair, absent):
        return pair[0] / 2, pair[1] / 2


def test_an_operation_may_have_several_results_which_are_all_checked(register):
    pair = jnp.full(2, 4.0), jnp.float32(6)
    first, second = kernels.dispatch(Halves(), pair, None)
    assert (first.tolist(), second) == ([2, 2], 3)
    register("short", Halves, lambda op, pair, absent: pair[0])
    with pytest.raises(ShapeError, match=r"'short' must give \(.*, .*\), got"):
        kernels.dispatch(Halves(), pair, None)


def test_code_that_runs_here_traces_one_choice_for_like_calls_and_is_never_exported(register):
    traced = []
    for engine in ("cpu", "gpu", "tpu"):
        register(engine, Square, lambda op, x, e=engine: traced.append(e) or x * x, engine=engine)
    twice = jax.jit(lambda x: square(square(x)))
    with kernels.running_here():
        assert twice(jnp.float32(2)) == 16
    assert sorted(traced) == sorted({"cpu", jax.default_backend()})
    jax.export.export(twice, platforms=["tpu"])(jnp.float32(2))
    assert "tpu" in traced
