"""Every implementation of the three convolution operations, against the definition."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from modkit import kernels, nn
from modkit.kernels import Conv, ConvTranspose, ConvWeightGrad, cpu
from modkit.kernels.cpu import bfloat16
from modkit.kernels.dispatching import registry
from tests.kernels import oracles
from tests.kernels.oracles import FLOAT32, assert_close, conv2d, convs, normal

few = settings(max_examples=settings().max_examples // 3)


def check(name, conv, kinds=(Conv, ConvTranspose, ConvWeightGrad), tolerance=2e-5):
    """Runs an implementation whether or not it would accept: most refuse small cases as slow."""
    x, weight, grad = (
        normal(conv.input_shape),
        normal(conv.weight_shape, 1),
        normal(conv.out_shape, 2),
    )
    ops = {Conv: conv, ConvTranspose: conv.transposed, ConvWeightGrad: ConvWeightGrad(conv)}
    runs = {each.operation: each.run for each in cpu.IMPLEMENTATIONS if each.name == name}

    def run(x, weight, grad):
        operands = {Conv: (x, weight), ConvTranspose: (grad, weight), ConvWeightGrad: (x, grad)}
        return [
            (registry.REFERENCE.run if name == "reference" else runs[kind])(
                ops[kind], *operands[kind]
            )
            for kind in kinds
        ]

    wanted = dict(zip(ops, oracles.convolve(conv, x, weight, grad), strict=True))
    for kind, got in zip(kinds, kernels.jit(run)(x, weight, grad), strict=True):
        assert_close(got, wanted[kind], tolerance)


@few
@given(convs())
def test_reference(conv):
    check("reference", conv)


@given(convs())
@example(conv2d(2, 3, 4, 5, window=1, stride=2))
@example(conv2d(3, 2, 3, 35, stride=2))  # The weight gradient cuts it into bands.
@example(Conv((2, 4, 3, 4, 5), (6, 2, 2, 3, 1), FLOAT32, (2, 1, 2), ((1, 0),) * 3, (1, 1, 2), 2))
@example(Conv((2, 3, 7, 8), (4, 3, 2, 3), FLOAT32, (2, 3), ((0, 0), (2, 1)), (1, 1)))  # A tiling.
@example(conv2d(2, 3, 4, 2))  # The window is larger than the image.
def test_channels_last(conv):
    check("channels_last", conv)


@pytest.mark.parametrize("name", ["reference", "channels_last"])
@pytest.mark.parametrize("padding", [((-1, 0), (-2, 2)), ((1, 0), (4, -2))])
def test_negative_padding_and_padding_wider_than_the_window(name, padding):
    """XLA's own CPU convolution reads the wrong elements for these, with enough channels."""
    check(name, Conv((3, 16, 5, 18), (16, 16, 2, 2), FLOAT32, (1, 1), padding, (1, 1)))


def test_channels_last_sums_a_large_weight_gradient_in_chunks():
    conv = Conv((67, 1, 80_000), (1, 1, 2), FLOAT32, (1000,), ((0, 0),), (1,))
    check("channels_last", conv, [ConvWeightGrad])


@few
@given(convs(groups=1))
@example(conv2d(2, 3, 4, 1))  # All but one element of the window only ever meet padding.
@example(conv2d(2, 3, 9, 2, stride=2))
@example(conv2d(1, 3, 9, 2, window=1))
@example(Conv((2, 3, 1), (4, 3, 1), FLOAT32, (3,), ((1, 1),), (1,)))  # It reads only padding.
@example(Conv((2, 3, 2), (4, 3, 1), FLOAT32, (2,), ((0, 1),), (1,)))
def test_patches(conv):
    check("patches", conv)


@few
@given(convs())
def test_overlap_add(conv):
    check("overlap_add", conv, [ConvTranspose])


@few
@given(convs())
@example(conv2d(2, 24, 24, 5, stride=2, groups=3))  # A group fills a vector.
def test_elementwise(conv):
    check("elementwise", conv, [Conv, ConvTranspose])


@few
@given(convs(groups=3, inputs=1))
@example(Conv((2, 3, 71), (6, 1, 3), FLOAT32, (2,), ((3, 1),), (2,), 3))
@example(Conv((1, 2, 90), (2, 1, 3), FLOAT32, (1,), ((0, 0),), (20,), 2))
@example(conv2d(2, 3, 3, 19, stride=2, groups=3))
@example(conv2d(2, 3, 3, 17, groups=3))
def test_depthwise(conv):
    check("elementwise", conv)


def test_a_memory_limit_counts_the_partial_sums_of_a_wide_depthwise_window():
    conv = Conv((8, 64, 56, 56), (64, 1, 15, 15), FLOAT32, (1, 1), ((7, 7),) * 2, (1, 1), 64)
    op = ConvWeightGrad(conv)  # XLA counts 114 MB of temporaries for it.
    chosen = [
        kernels.explain(op, kernels.Attributes(memory_limit=megabytes << 20), "cpu").chosen
        for megabytes in (60, 150)
    ]
    assert chosen == ["channels_last", "elementwise"]


@few
@given(convs(groups=1, rank=2, window=3, stride=1, dilation=1))
@example(Conv((2, 3, 9, 8), (2, 3, 3, 3), FLOAT32, (1, 1), ((0, 2), (2, 0)), (1, 1)))
def test_winograd(conv):
    check("winograd", conv)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["bfloat16_rows", "patches"])
@few
@given(convs(groups=1))
@example(conv2d(2, 3, 4, 5, window=1, stride=2))
@example(Conv((2, 3, 7, 8), (4, 3, 2, 3), FLOAT32, (2, 3), ((0, 0), (2, 1)), (1, 1)))  # A tiling.
def test_products_in_bfloat16(name, conv):
    with kernels.autocast():
        check(name, conv, tolerance=1e-2)


def test_bfloat16_winograd():
    check("bfloat16_winograd", conv2d(2, 8, 8, 10), tolerance=3e-2)


def test_only_a_training_step_rounds_winograds_points(monkeypatch):
    monkeypatch.setattr(bfloat16, "has_instructions", lambda: True)
    chosen = [
        kernels.explain(
            conv2d(16, 64, 64, 32), kernels.Attributes("bfloat16", training=each), "cpu"
        ).chosen
        for each in (False, True)
    ]
    assert chosen == ["winograd", "bfloat16_winograd"]


def test_winograd_in_chunks_of_which_the_last_is_short():
    check("winograd", conv2d(113, 128, 2, 20))


@few
@given(convs(), st.data())
def test_a_transposed_convolution_and_its_gradients(conv, data):
    extra = tuple(
        data.draw(st.integers(0, max(pair) - 1))
        for pair in zip(conv.stride, conv.dilation, strict=True)
    )
    # It is the transpose of a convolution whose input is longer by the output padding.
    shape = replace(conv.transposed, output_padding=extra).out_shape
    assume(min(shape) > 0)
    padding = tuple(
        (low, high - more) for (low, high), more in zip(conv.padding, extra, strict=True)
    )
    longer = replace(conv, input_shape=shape, padding=padding)
    x, weight, grad = normal(conv.out_shape), normal(conv.weight_shape, 1), normal(shape, 2)
    bias = normal(shape[1], 3)

    def transpose(*operands):
        return kernels.conv_transpose(
            *operands,
            stride=conv.stride,
            padding=conv.padding,
            output_padding=extra,
            dilation=conv.dilation,
            groups=conv.groups,
        )

    @kernels.jit
    def both_ways(x, weight, bias, grad):
        y, pull = jax.vjp(transpose, x, weight, bias)
        return y, *pull(grad)

    dx, y, dw = oracles.convolve(longer, grad, weight, x)
    y, db = y + bias.reshape(-1, *[1] * len(extra)), np.moveaxis(grad, 1, 0).reshape(len(bias), -1)
    for got, want in zip(both_ways(x, weight, bias, grad), (y, dx, dw, db.sum(1)), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_keeps_its_dtype_and_rounds_once(dtype):
    conv = conv2d(8, 6, 6, 12, groups=6, dtype=dtype)
    operands = [
        normal(s).astype(dtype) for s in (conv.input_shape, conv.weight_shape, conv.out_shape)
    ]

    @kernels.jit
    def both_ways(x, weight, grad):
        y, pull = jax.vjp(lambda *a: kernels.dispatch(conv, *a), x, weight)
        return y, *pull(grad)

    for got, want in zip(both_ways(*operands), oracles.convolve(conv, *operands), strict=True):
        assert got.dtype == dtype
        assert_close(got, want, float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("wanted", [(0, 1), (0,), (1,)])
def test_gradients_that_wait_for_each_other_are_unchanged(wanted):
    conv = conv2d(2, 16, 2, 64, window=1)
    x, weight, grad = map(normal, (conv.input_shape, conv.weight_shape, conv.out_shape))

    def loss(*operands):
        with kernels.differentiated("reverse"):
            return jnp.vdot(nn.functional.conv2d(*operands), grad)

    both = np.einsum("nohw,ocij->nchw", grad, weight), np.einsum("nohw,nchw->oc", grad, x)
    with kernels.running_here():
        gradients = kernels.jit(jax.grad(loss, wanted))(x, weight)
    for position, got in zip(wanted, gradients, strict=True):
        assert_close(got.squeeze(), both[position])


def test_an_empty_batch_gives_an_empty_result_and_a_zero_gradient():
    conv = conv2d(0, 3, 4, 5)
    x, weight = jnp.zeros(conv.input_shape), jnp.ones(conv.weight_shape)
    y, pull = jax.vjp(lambda w: kernels.dispatch(conv, x, w), weight)
    assert y.shape == (0, 4, 5, 5)
    np.testing.assert_array_equal(pull(y)[0], np.zeros(conv.weight_shape))


@pytest.mark.parametrize(
    ("conv", "forward", "transpose", "weight_grad"),
    [
        (conv2d(32, 3, 32, 32), "elementwise", "channels_last", "channels_last"),
        (conv2d(32, 16, 64, 16), "channels_last", "channels_last", "channels_last"),
        (conv2d(32, 128, 128, 16), "winograd", "winograd", "winograd"),
        (conv2d(1, 512, 512, 7), "patches", "patches", "patches"),
        (conv2d(32, 96, 96, 32, stride=2, groups=96), *["elementwise"] * 3),
        (conv2d(32, 128, 128, 16, groups=32), "elementwise", "elementwise", "channels_last"),
        (conv2d(8, 3, 64, 64, window=7, stride=2), "channels_last", "overlap_add", "channels_last"),
        (conv2d(32, 3, 32, 32, dtype=np.int32), "reference", "reference", "reference"),
    ],
)
def test_the_cpu_choice(conv, forward, transpose, weight_grad):
    ops = conv, conv.transposed, ConvWeightGrad(conv)
    chosen = [kernels.explain(op, kernels.Attributes(), "cpu").chosen for op in ops]
    assert chosen == [forward, transpose, weight_grad]
