from contextlib import contextmanager

import jax.numpy as jnp
import pytest

import modkit as mk
from modkit import kernels, nn

X = mk.TensorType(jnp.float32, (2, 2, 8))
CONVOLUTIONS = (kernels.Conv, kernels.ConvTranspose, kernels.ConvWeightGrad)


def reference(op, *operands):
    return op.reference(*operands)


@contextmanager
def registered(*implementations):
    for each in implementations:
        kernels.register(each)
    yield
    for each in implementations:
        kernels.unregister(each)


@pytest.fixture(scope="module", autouse=True)
def extra_implementations():
    def strided(op, attrs, hint):
        return "takes a stride of 1" if op.stride != (1,) else None

    def paired(op, attrs, hint):
        return None if hint and hint.name == "plain" else "follows plain only"

    with registered(
        kernels.Implementation("plain", kernels.Conv, reference, strided, engine="tpu"),
        kernels.Implementation("paired", kernels.ConvWeightGrad, reference, paired, engine="tpu"),
        kernels.Implementation("served", kernels.Gelu, reference, derivatives="none"),
    ):
        yield


def convolutions(choices):
    return [
        (row.layer.split()[0], type(row.explanation.op).__name__, row.explanation.chosen, row.hint)
        for row in choices.rows
        if isinstance(row.explanation.op, CONVOLUTIONS)
    ]


def test_each_operation_has_its_choice_and_refusals_on_the_engine_asked_for():
    model = mk.ModuleHolder(nn.Sequential(nn.Conv1d(2, 2, 3), nn.Conv1d(2, 2, 3, stride=2)))
    choices = mk.explain(model, X, engine="tpu")
    assert convolutions(choices) == [("0", "Conv", "plain", None), ("1", "Conv", "reference", None)]
    line = next(line for line in str(choices).splitlines() if "takes a stride" in line)
    assert " ".join(line.split()) == (
        "1 (Conv1d) Conv -> float32[2, 2, 2] reference plain: takes a stride of 1"
    )
    assert "plain: is for the tpu engine, not gpu" in str(mk.explain(model, X, engine="gpu"))
    with pytest.raises(mk.ArgumentError, match="engine must be one of"):
        mk.explain(model, X, engine="abacus")


@pytest.mark.parametrize("wrap", [lambda layer: layer, nn.Remat])
def test_training_adds_the_backward_operations_that_a_step_needs(wrap):
    model = nn.Sequential(nn.Conv1d(2, 2, 3), wrap(nn.Conv1d(2, 2, 3, stride=2)))
    rows = convolutions(mk.explain(model, X, engine="tpu", training=True))
    assert sorted(rows[2:]) == [
        ("0", "ConvWeightGrad", "paired", "plain"),
        ("1", "ConvTranspose", "reference", "reference"),
        ("1", "ConvWeightGrad", "reference", "reference"),
    ]
    model[0].freeze()
    rows = convolutions(mk.explain(model, X, engine="tpu", training=True))
    assert rows[2:] == [("1", "ConvWeightGrad", "reference", "reference")]


def test_an_implementation_for_inference_is_refused_in_training():
    model = nn.Repeat(nn.GELU, 2)
    assert [row.explanation.chosen for row in mk.explain(model, X).rows] == ["served"] * 2
    refusals = mk.explain(model, X, training=True).rows[1].explanation.refusals
    assert refusals["served"] == "has 'none' derivatives, and 'reverse' are needed"


def test_what_forward_itself_forces_is_shown():
    class Careful(nn.GELU):
        def forward(self, x):
            with kernels.forcing("reference"):
                return super().forward(x)

    assert [row.explanation.chosen for row in mk.explain(Careful(), X).rows] == ["reference"]
