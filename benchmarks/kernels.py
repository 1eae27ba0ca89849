"""Times single operations: ``python -m benchmarks.kernels [--no-torch] [word ...]``.

Each runs in stock JAX, on modkit's kernels and in PyTorch, on arrays that are channels-last in
memory, as they are between two layers. Words pick the cases whose names contain one of them.
"""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import modkit as mk
from benchmarks import tables
from benchmarks.kernel_cases import CASES, Case, Function
from benchmarks.timing import interleaved
from modkit import kernels
from modkit.nn import functional


def _moved(library: Any, x: Any, source: int, destination: int) -> Any:
    return library.moveaxis(x, source, destination) if x.ndim else x


def _in_jax(case: Case, function: Function, jit: Function, arrays: list[Any]) -> list[Any]:
    """The forward pass, and both passes. ``arrays`` are the result's gradient and the operands."""

    def forward(key: jax.Array, x: jax.Array, *rest: jax.Array) -> Any:
        if case.repeats:
            return lax.fori_loop(0, case.repeats, lambda _, x: function(x, *rest), x)
        with mk.rng(key):
            return function(x, *rest)

    def both(key: jax.Array, grad: jax.Array, *operands: jax.Array) -> Any:
        y, pull = jax.vjp(partial(forward, key), *operands)
        return y, *pull(grad)

    # These are the kernels that a holder's call and a Trainer's step get.
    infer = jit(kernels.attributes(derivatives="none")(forward))
    train = jit(kernels.attributes(derivatives="reverse")(both))
    key = jax.random.key(0)
    return [partial(infer, key, *arrays[1:]), partial(train, key, *arrays)]


def _in_torch(case: Case, arrays: list[Any]) -> list[Function]:
    import torch

    axis = case.channel_axis
    grad, x, *rest = (torch.tensor(np.asarray(each)) for each in arrays)
    operands = [each.requires_grad_() for each in (x.movedim(-1, axis), *rest)]

    def forward() -> Any:
        y = operands[0]
        for _ in range(case.repeats or 1):
            y = case.call(torch.nn.functional, y, *operands[1:])
        return _moved(torch, y, axis, -1)

    def both() -> Any:
        y = forward()
        first, *rest = torch.autograd.grad(y, operands, grad)
        return y.detach(), first.movedim(axis, -1), *rest

    return [torch.no_grad()(forward), both]


def rivals(case: Case, with_torch: bool) -> dict[str, list[Any]]:
    """Each library's forward pass and both passes, checked to give the same numbers."""
    axis = case.channel_axis

    def ours(x: jax.Array, *rest: jax.Array) -> jax.Array:
        return _moved(jnp, case.call(functional, jnp.moveaxis(x, -1, axis), *rest), axis, -1)

    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x, *rest = map(normal, case.shapes)
    operands = np.moveaxis(x, axis, -1), *rest
    like = operands[0] if case.random else jax.eval_shape(case.stock, *operands)
    arrays = [jax.device_put(np.array(each, order="C")) for each in (normal(like.shape), *operands)]
    calls = {
        "stock": _in_jax(case, case.stock, jax.jit, arrays),
        "modkit": _in_jax(case, ours, kernels.jit, arrays),
    }
    if with_torch:
        calls["PyTorch"] = _in_torch(case, arrays)
    wanted, *others = ([np.asarray(each) for each in both()] for _, both in calls.values())
    for results in () if case.random else others:
        for got, want in zip(results, wanted, strict=True):
            assert np.abs(got - want).max() <= 1e-4 * np.abs(want).max(), f"{case} disagrees"
    return calls


def _temporaries(call: partial[Any]) -> int:
    jitted: Any = call.func
    return jitted.lower(*call.args).compile().memory_analysis().temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    arguments = parser.parse_args()
    names = "stock / modkit" if arguments.no_torch else "stock / modkit / PyTorch"
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}.\n")
    passes = ["forward, ms", "and backward, ms", "its temporaries, MiB"]
    print(tables.markdown([names, "input", *passes], []))
    for title, case in CASES.items():
        if any(word in title for word in arguments.words):
            calls, figures = rivals(case, not arguments.no_torch), []
            for alike in zip(*calls.values(), strict=True):
                named = dict(zip(calls, alike, strict=True))
                times = interleaved(named, rounds=5, burst=0.02, wait=jax.block_until_ready)
                figures.append([f"{1e3 * seconds:.2f}" for seconds in times.values()])
            figures.append(
                [f"{_temporaries(calls[n][1]) / 2**20:.1f}" for n in ("stock", "modkit")]
            )
            size = "x".join(map(str, case.shapes[0]))
            print(tables.row([title, size, *map(" / ".join, figures)]), flush=True)


if __name__ == "__main__":
    main()
