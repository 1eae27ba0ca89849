"""Times what a call costs, on MLPs too small for arithmetic to matter: python -m benchmarks.calls

It also times a step on a sparse table.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx

import modkit as mk
from benchmarks import sparse, tables, zoo
from benchmarks.timing import interleaved
from benchmarks.zoo import in_torch, jax_calls
from benchmarks.zoo.cases import Case, stack
from benchmarks.zoo.jax_calls import ADAM

WIDTH = 64
Calls = dict[str, Callable[[], Any]]


def _by_hand(arrays: list[jax.Array], x: jax.Array) -> jax.Array:
    for weight, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
        x = jax.nn.relu(x @ weight.T + bias)
    return x @ arrays[-2].T + arrays[-1]


def _arrays(case: Case) -> list[jax.Array]:
    return list(zoo.loaded(case, "modkit").state_dict().values())


def forward(case: Case) -> Calls:
    x, arrays = jnp.asarray(case.data(case.batch)[0]), _arrays(case)
    flax, (equinox, _) = zoo.loaded(case, "Flax"), zoo.loaded(case, "Equinox")
    by_hand, by_flax = jax.jit(_by_hand), nnx.jit(lambda model, x: model(x))
    by_equinox = eqx.filter_jit(lambda model, x: jax.vmap(model)(x))

    def fastest(library: str) -> Callable[[], Any]:
        return zoo.runner(library).inference(zoo.loaded(case, library), case, case.batch)

    return {
        "modkit": fastest("modkit"),
        "by hand": lambda: by_hand(arrays, x),
        "`nnx.jit`": lambda: by_flax(flax, x),
        "`eqx.filter_jit`": lambda: by_equinox(equinox, x),
        "PyTorch": fastest("PyTorch"),
    }


def _loss(model: Any, x: Any, y: Any) -> Any:
    return ((model(x) - y) ** 2).mean()


def _under_nnx_jit(model: Any, batch: tuple[Any, ...]) -> Callable[[], Any]:
    @nnx.jit(donate_argnums=(0, 1))
    def step(model: Any, optimizer: Any, batch: tuple[Any, ...]) -> Any:
        value, grads = nnx.value_and_grad(_loss)(model, *batch)
        optimizer.update(model, grads)
        return value

    return partial(step, model, nnx.Optimizer(model, ADAM, wrt=nnx.Param), batch)


def _under_filter_jit(model: Any, batch: tuple[Any, ...]) -> Callable[[], Any]:
    @eqx.filter_jit(donate="all-except-first")
    def step(batch: tuple[Any, ...], model: Any, moments: Any) -> Any:
        value, grads = eqx.filter_value_and_grad(lambda m: _loss(jax.vmap(m), *batch))(model)
        updates, moments = ADAM.update(grads, moments)
        return (eqx.apply_updates(model, updates), moments), value

    start = model, ADAM.init(eqx.filter(model, eqx.is_array))
    return jax_calls.threaded(lambda state, *batch: step(batch, *state), start, batch)


def steps(case: Case) -> Calls:
    data = np.random.default_rng(0).standard_normal((2, case.batch, WIDTH), np.float32)
    batch, tensors = tuple(map(jnp.asarray, data)), tuple(map(in_torch.tensor, data))
    trainer = mk.Trainer(zoo.loaded(case, "modkit"), ADAM, _loss)

    def objective(arrays: list[jax.Array], rest: None, *batch: jax.Array) -> Any:
        return _loss(partial(_by_hand, arrays), *batch), rest

    return {
        "modkit": lambda: trainer.step(*batch),
        "by hand": jax_calls.stepping(objective, _arrays(case), None, batch),
        "`nnx.jit`": _under_nnx_jit(zoo.loaded(case, "Flax"), batch),
        "`eqx.filter_jit`": _under_filter_jit(zoo.loaded(case, "Equinox")[0], batch),
        "PyTorch": in_torch.stepping(zoo.loaded(case, "PyTorch"), _loss, tensors),
    }


TABLES: dict[str, dict[str, Callable[[], Calls]]] = {
    "MLP": {
        f"{task}, {depth} layers": partial(make, stack(depth, WIDTH))
        for task, make in (("call", forward), ("step", steps))
        for depth in (4, 24)
    },
    "sparse": {"step, 4,096 rows of a million": partial(sparse.steps, 4096)},
}


def check_agreement(calls: Calls) -> None:
    """All start from the same weights, so their first few results must be the same."""
    results = {name: np.array([call().tolist() for _ in range(3)]) for name, call in calls.items()}
    ours = results["modkit"]
    for name, result in results.items():
        np.testing.assert_allclose(result, ours, atol=5e-3 * np.abs(ours).max(), err_msg=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=" or ".join(TABLES))
    wanted, wait_for_torch = parser.parse_args().tables, in_torch.start()

    def wait(result: Any) -> None:
        wait_for_torch(result) if isinstance(result, torch.Tensor) else result.block_until_ready()

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}.")
    for table in wanted:
        rows = []
        for title, make in TABLES[table].items():
            calls = make()
            check_agreement(calls)
            pair = [interleaved(calls, 11, queued=queued, wait=wait) for queued in (True, False)]
            cells = (" / ".join(f"{1e6 * times[name]:,.0f}" for times in pair) for name in calls)
            rows.append([title, *cells])
        print("", tables.markdown(["µs, in a loop / waiting for each", *calls], rows), sep="\n")


if __name__ == "__main__":
    main()
