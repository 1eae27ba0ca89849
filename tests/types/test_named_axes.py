from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn, return_type_of_forward
from modkit.core.state.random import SOURCE
from modkit.nn import functional as F


def floats(*shape):
    return mk.TensorType(jnp.float32, shape)


class Of(mk.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@dataclass
class Pair:
    first: jax.Array
    second: object


def test_containers_keywords_and_plain_values_go_through():
    def forward(pair, *, more, times):
        return {"z": (jnp.tile(pair.first, times), None), "a": Pair(more[0] + pair.second, times)}

    given = Pair(floats("n"), np.ones(3))
    result = return_type_of_forward(Of(forward), given, more=[floats("n", 3)], times=2)
    assert result == {"z": (floats("2*n"), None), "a": Pair(floats("n", 3), 2)}
    assert list(result) == ["z", "a"]


def test_nothing_is_computed_or_changed(seeded):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())
    seen, before, key = [], model.state_dict(), SOURCE.get().stream.state.copy()
    model[0].register_forward_hook(lambda *call: seen.append(call))
    for subject in model, mk.ModuleHolder(model):
        assert return_type_of_forward(subject, floats("batch", 3)) == floats("batch", 4)
        assert return_type_of_forward(subject, floats(10**9, 3)) == floats(10**9, 4)
    assert all(array is before[name] for name, array in model.state_dict().items())
    assert (seen, SOURCE.get().stream.state.tolist()) == ([], key.tolist())


def test_it_adds_nothing_to_a_trace_and_works_inside_compiled_code():
    layer = nn.Linear(3, 4)

    def forward(x):
        return jnp.zeros(return_type_of_forward(layer, mk.types.type_of(x)).shape)

    assert mk.ModuleHolder(Of(forward))(np.ones((2, 3))).shape == (2, 4)
    with mk.trace() as log:
        forward(np.ones((2, 3)))
    assert not log.events


def test_derived_sizes_are_expressions():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Flatten())
    assert return_type_of_forward(model, floats("b", 3, "2*h", 6)) == floats("b", "8*h - 8")
    (_, size) = return_type_of_forward(model, floats(1, 3, "h", "w")).shape
    names = {"floordiv": int.__floordiv__, "h": 9, "w": 12}
    assert eval(size, names) == model(np.ones((1, 3, 9, 12))).shape[1]


def test_a_named_size_is_assumed_to_pass_the_models_guards():
    def forward(x):
        if x.shape[0] > 16:
            raise ValueError("too long")
        assert x.shape[0] >= 2
        return x[1:]

    assert return_type_of_forward(Of(forward), floats("time")) == floats("time - 1")
    positions = Of(lambda x: x + jnp.arange(16.0)[: x.shape[0]])
    assert return_type_of_forward(positions, floats("time")) == floats("time")


def test_a_result_that_depends_on_a_comparison_is_refused():
    same = Of(lambda x: x + 1 if x.shape[0] > 4 else x)
    assert return_type_of_forward(same, floats("n")) == floats("n")
    with pytest.raises(mk.ShapeError, match=r"float32\[4\].* if n >= 5, and .*\[n\].* if n <= 4"):
        return_type_of_forward(Of(lambda x: x[:4] if x.shape[0] > 4 else x), floats("n"))


def test_a_branch_that_cannot_be_traced_is_not_taken_for_a_guard():
    looping = Of(lambda x: x if x.shape[0] > 4 else [x[i] for i in range(x.shape[0])])
    with pytest.raises((TypeError, jax.errors.InconclusiveDimensionOperation)):
        return_type_of_forward(looping, floats("n"))


def test_the_error_is_the_mistake_and_not_a_guard_before_it():
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.Conv1d(5, 4, 3))
    with pytest.raises(mk.ShapeError, match=r"1 \(Conv1d\) takes 5 channels, got 4 in \(b, 4, t"):
        return_type_of_forward(model, floats("b", 3, "t"))


def test_a_size_that_must_be_a_multiple_is_written_as_one():
    with pytest.raises(mk.ShapeError, match="that 2 divides") as caught:
        return_type_of_forward(nn.PixelUnshuffle(2), floats(1, "h", 4))
    assert "'16*h'" in caught.value.__notes__[-1]
    assert return_type_of_forward(nn.PixelUnshuffle(2), floats(1, "2*h", 4)) == floats(4, "h", 2)


@pytest.mark.parametrize(
    ("subject", "given", "message"),
    [
        (nn.ReLU, floats(3), "pass a model, not the class ReLU"),
        (nn.ReLU(), mk.TensorType(float), r"an element and a shape, got float32\[...\]"),
        (nn.ReLU(), floats("batch size"), "an axis is a size, a name .* got 'batch size'"),
        (nn.ReLU(), floats("a, b"), "an axis is a size, a name"),
        (nn.ReLU(), floats("..."), "an axis is a size, a name"),
    ],
)
def test_what_cannot_be_traced_is_refused(subject, given, message):
    with pytest.raises(mk.ModkitError, match=message):
        return_type_of_forward(subject, given)


def test_no_forward_gives_none():
    assert return_type_of_forward(nn.ModuleList(), floats(3)) is None


# Each makes a table from the sizes, which for a named size has to be made on the device.
TABLES = {
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "places": lambda x: F.max_pool2d(x, 2, 3, 1, 2, ceil_mode=True, return_indices=True),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (3, None)),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, (3, 1), return_indices=True),
    "global max": lambda x: F.adaptive_max_pool2d(x, 1),
    "reflect": lambda x: F.pad(x, (0, 1, 2, -1), "reflect"),
    "circular": lambda x: F.pad(x, (1, 0, -1, 2), "circular"),
    "by a named amount": lambda x: F.pad(x, (0, 0, 0, x.shape[2])),
    "nearest": lambda x: F.interpolate(x, scale_factor=1.5),
    "to a named size": lambda x: F.interpolate(x[:, :, :2], x.shape[2:], None, "bilinear", True),
    "antialias": lambda x: F.interpolate(x, (2, 3), mode="bicubic", antialias=True),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_named_image_size_gives_the_same_numbers(name):
    named = jax.export.symbolic_shape("1, 2, h, 4", constraints=["h >= 3"])
    exported = jax.export.export(jax.jit(TABLES[name]))(jax.ShapeDtypeStruct(named, np.float32))
    images = [np.random.default_rng(h).random((1, 2, h, 4), np.float32) for h in (5, 9)]

    @jax.jit
    def both(images):
        return list(map(exported.call, images)), list(map(TABLES[name], images))

    for got, want in zip(*map(jax.tree.leaves, both(images)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
