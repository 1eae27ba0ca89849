"""The one comparison of a modkit layer with PyTorch's."""

import re
import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import modkit as mk
from modkit import kernels, nn
from tests.nn.ways import QUICK_COMPILE

torch.set_num_threads(1)

TORCH_REFUSALS = (
    AssertionError,
    IndexError,
    RuntimeError,
    TypeError,
    ValueError,
    ZeroDivisionError,
)


@dataclass
class Run:
    """What one call gave: everything is NumPy, and gradients are by name."""

    outputs: object
    gradients: dict
    state: dict


def call_plainly(layer, *args, **kwargs):
    return layer(*args, **kwargs)


def assert_parity(case, call_torch=call_plainly):
    """Check that modkit and PyTorch both refuse ``case``, or agree on everything about it.

    That is the state dict in both directions, and in each mode the outputs, the gradients of
    inputs and parameters, and the state afterwards. ``call_torch(layer, *args, **kwargs)`` adapts
    a call that PyTorch spells differently. Returns whether numbers were compared.
    """
    # Training goes first, so that evaluation uses the statistics which it leaves.
    modes = [False] if case.random else [True, False]
    if case.stricter:
        _assert_refused(case, modes[0], "it is meant to")
        return False
    try:
        theirs = _build_torch(case)
        initial = _state_of(theirs)
        loaded = _perturb(theirs, case)
        expected = [_run_torch(theirs.train(mode), case, call_torch) for mode in modes]
    except TORCH_REFUSALS as refusal:
        _assert_refused(case, modes[0], f"PyTorch does: {refusal!r}")
        return False

    ours = case.build(nn)
    _assert_same_initial_state(ours, initial)
    theirs.load_state_dict({k: torch.tensor(np.array(v)) for k, v in ours.state_dict().items()})
    ours.load_state_dict(loaded)
    for mode, want, got in zip(
        modes, expected, _run_modkit(ours, case, modes, expected), strict=True
    ):
        _assert_same_run(got, want, case.tolerance, "training" if mode else "evaluation")
    return True


def assert_close(got, want, tolerance=1e-4, what=""):
    """Equal shapes, kinds of dtype and values, relative to the largest finite one."""
    got, want = np.asarray(got), _to_numpy(want)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, PyTorch's is {want.shape}"
    assert got.dtype.kind == want.dtype.kind, f"{what}: {got.dtype}, PyTorch's is {want.dtype}"
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=what)


def _assert_refused(case, training, why):
    args, kwargs = case.arguments()
    try:
        case.build(nn).train(training)(*args, **kwargs)
    except mk.ModkitError:
        return
    pytest.fail(f"modkit does not refuse this, and {why}")


def _to_numpy(value):
    return value.detach().numpy().copy() if torch.is_tensor(value) else np.asarray(value)


def _state_of(layer):
    return {name: _to_numpy(value) for name, value in layer.state_dict().items()}


def _build_torch(case):
    torch.manual_seed(case.seed)
    with warnings.catch_warnings(action="ignore"):
        return case.build(torch.nn, torch.tensor, None if case.oracle is True else case.oracle)


def _perturb(layer, case):
    """Move the state off its initial ones and zeros, which hide mistakes, and return it."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        for buffer in layer.buffers():
            if buffer.is_floating_point():
                buffer.add_(0.5 * torch.rand_like(buffer))
    return _state_of(layer)


def _assert_same_initial_state(ours, theirs):
    state = ours.state_dict()
    assert list(state) == list(theirs)
    for name, want in theirs.items():
        assert state[name].shape == want.shape, name
        if np.isin(want, (0, 0.25, 1)).all():
            assert_close(state[name], want, 0, f"initial {name}")


def _flatten_inputs(case, args, kwargs):
    """The call's leaves, its structure, and the positions of the leaves to differentiate."""
    with_paths, structure = jax.tree.flatten_with_path((args, kwargs))
    varied = [
        position
        for position, (path, leaf) in enumerate(with_paths)
        if isinstance(leaf, np.ndarray)
        and leaf.dtype.kind == "f"
        and (path[1].key if path[0].idx else path[1].idx) not in case.constant
    ]
    return [leaf for _, leaf in with_paths], structure, varied


def _cotangents(case, outputs):
    rng = np.random.default_rng(case.seed + 2)
    return [
        np.asarray(rng.standard_normal(leaf.shape), np.float32) for leaf in jax.tree.leaves(outputs)
    ]


def _run_torch(layer, case, call):
    leaves, structure, varied = _flatten_inputs(case, *case.arguments())
    leaves = [torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    sources = {f"input {i}": leaves[i].requires_grad_() for i in varied}
    sources |= {name: p for name, p in layer.named_parameters() if p.requires_grad}
    # Copies, which a layer with inplace=True may overwrite.
    args, kwargs = structure.unflatten(x.clone() if torch.is_tensor(x) else x for x in leaves)
    layer.zero_grad()
    with warnings.catch_warnings(action="ignore"):
        outputs = call(layer, *args, **kwargs)
        pairs = zip(jax.tree.leaves(outputs), _cotangents(case, outputs), strict=True)
        terms = [(out * torch.tensor(weight)).sum() for out, weight in pairs if out.requires_grad]
        if terms:
            sum(terms).backward()
    gradients = {
        name: _to_numpy(torch.zeros_like(x) if x.grad is None else x.grad.to_dense())
        for name, x in sources.items()
    }
    return Run(jax.tree.map(_to_numpy, outputs), gradients, _state_of(layer))


def _run_modkit(layer, case, modes, expected):
    """One run for each mode, all in one compiled call."""
    leaves, structure, varied = _flatten_inputs(case, *case.arguments())
    # The two declarations choose different kernels; half of the cases take each.
    derivatives = "reverse" if case.seed % 2 else "any"

    def objective(sources, layer, training, weights):
        layer = layer.clone().train(training)  # which this trace owns, and so may write to
        for name, parameter in layer.named_parameters():
            parameter.value = sources.get(name, parameter.value)
        filled = [sources.get(f"input {i}", leaf) for i, leaf in enumerate(leaves)]
        args, kwargs = structure.unflatten(filled)
        with kernels.differentiated(derivatives):
            outputs = layer(*args, **kwargs)
        found = jax.tree.leaves(outputs)
        assert [x.shape for x in found] == [w.shape for w in weights], "the output shapes differ"
        total = sum(jnp.sum(out * weight) for out, weight in zip(found, weights, strict=True))
        return total, (outputs, layer.state_dict())

    def run(layer, inputs):
        layer, runs = layer.clone(), []
        for mode, want in zip(modes, expected, strict=True):
            trained = {name: p.value for name, p in layer.named_parameters() if not p.frozen}
            gradients, (outputs, state) = jax.grad(objective, has_aux=True)(
                inputs | trained, layer, mode, _cotangents(case, want.outputs)
            )
            for name, cell in [*layer.named_parameters(), *layer.named_buffers()]:
                cell.value = state.get(name, cell.value)
            runs.append((outputs, gradients, state))
        return runs

    inputs = {f"input {i}": leaves[i] for i in varied}
    with jax.default_matmul_precision("highest"):
        runs = jax.jit(run, compiler_options=QUICK_COMPILE)(layer, inputs)
    return [Run(*each) for each in runs]


def _assert_same_run(got, want, tolerance, mode):
    # By their text, in which named tuples of the two libraries differ only in their names.
    got_tree, want_tree = (
        re.sub(r"namedtuple\[\w+\]", "", str(jax.tree.structure(run.outputs)))
        for run in (got, want)
    )
    assert got_tree == want_tree
    pairs = zip(jax.tree.leaves(got.outputs), jax.tree.leaves(want.outputs), strict=True)
    for position, (ours, theirs) in enumerate(pairs):
        assert_close(ours, theirs, tolerance, f"output {position} in {mode}")
    assert got.gradients.keys() == want.gradients.keys()
    for name, theirs in want.gradients.items():
        assert_close(got.gradients[name], theirs, tolerance, f"gradient of {name} in {mode}")
    for name, theirs in want.state.items():
        assert_close(got.state[name], theirs, tolerance, f"{name} after {mode}")
