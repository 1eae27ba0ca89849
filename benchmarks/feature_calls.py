"""Each public feature as a call, beside what does the same job in the other libraries."""

import copy
import os
import pickle
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.torch
import torch
from flax import nnx

import modkit as mk
from benchmarks import zoo
from benchmarks.zoo import in_modkit, in_torch, jax_calls, networks
from benchmarks.zoo.cases import Case

Calls = dict[str, Callable[[], Any]]
FEATURES: dict[str, Callable[["Subject"], Calls]] = {}


class Subject:
    """One model in every library, with a batch. What compiles is shared between features."""

    def __init__(self, case: Case, folder: Path) -> None:
        self.case, self.folder = case, folder
        self.ours, self.flax, (self.equinox, _), self.torch = map(self.fresh, zoo.MODULES)
        self.data = case.data(case.batch)
        self.x, self.y = map(jnp.asarray, self.data)
        self.tensors = in_torch.tensor(self.data[0]), in_torch.tensor(self.data[1]).long()
        self.loss = networks.loss(in_modkit.LIBRARY, case)
        self.holder = mk.ModuleHolder(self.fresh("modkit"))
        self.trainer = mk.Trainer(self.fresh("modkit"), jax_calls.ADAM, self.loss)

    def fresh(self, library: str) -> Any:
        return zoo.loaded(self.case, library)

    @cached_property
    def peers_calls(self) -> Calls:
        case, peers = self.case, ("Equinox", "PyTorch")
        return {n: zoo.runner(n).inference(self.fresh(n), case, case.batch) for n in peers}

    @cached_property
    def peers_steps(self) -> Calls:
        return {n: zoo.runner(n).training(self.fresh(n), self.case) for n in ("Equinox", "PyTorch")}

    def equinox_loss(self, model: Any) -> jax.Array:
        return jax_calls.cross_entropy(jax.vmap(model)(self.x), self.y)

    def torch_gradients(self) -> Any:
        loss = torch.nn.functional.cross_entropy(self.torch(self.tensors[0]), self.tensors[1])
        return torch.autograd.grad(loss, list(self.torch.parameters()))


def feature(name: str) -> Callable[[Any], Any]:
    return lambda calls: FEATURES.setdefault(name, calls)


@feature("build")
def _(s: Subject) -> Calls:
    return {name: partial(zoo.runner(name).build, s.case) for name in zoo.MODULES}


@feature("eager call")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: s.ours(s.x),
        "Flax": lambda: s.flax(s.x),
        "PyTorch": s.peers_calls["PyTorch"],
    }


@feature("eager `mk.grad`")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: mk.grad(s.loss)(s.ours, s.x, s.y),
        "Equinox": lambda: eqx.filter_grad(s.equinox_loss)(s.equinox),
        "PyTorch": s.torch_gradients,
    }


@feature("eager `mk.vmap`")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: mk.vmap(s.ours)(s.x),
        "Equinox": lambda: jax.vmap(s.equinox)(s.x),
        "PyTorch": torch.no_grad()(lambda: torch.vmap(s.torch)(s.tensors[0])),
    }


@feature("holder, first call")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: mk.ModuleHolder(s.ours.clone())(s.x),
        "Equinox": lambda: eqx.filter_jit(lambda m, x: jax.vmap(m)(x))(s.equinox, s.x),
    }


@feature("holder, call")
def _(s: Subject) -> Calls:
    return {"modkit": lambda: s.holder(s.x), **s.peers_calls}


@feature("holder, call after a switch of mode")
def _(s: Subject) -> Calls:
    def switching(model: Any, x: Any) -> Callable[[], Any]:
        return lambda: model.train(not model.training)(x)

    ours = switching(s.holder, s.x)
    ours()  # the other mode compiles too
    return {"modkit": ours, "PyTorch": torch.no_grad()(switching(s.torch, s.tensors[0]))}


@feature("a model as an argument of `jax.jit`")
def _(s: Subject) -> Calls:
    call = jax.jit(lambda model, x: model(x))
    mapped = eqx.filter_jit(lambda model, x: jax.vmap(model)(x))
    return {
        "modkit": lambda: call(s.ours, s.x),
        "Flax": lambda: call(s.flax, s.x),
        "Equinox": lambda: mapped(s.equinox, s.x),
    }


@feature("`mk.functional` and `mk.update`")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: mk.update(s.ours, *mk.functional(s.ours)[1:]),
        "Flax": lambda: nnx.update(s.flax, nnx.split(s.flax)[1]),
        "Equinox": lambda: [eqx.combine(*eqx.partition(s.equinox, eqx.is_array))].clear(),
    }


@feature("Trainer, step")
def _(s: Subject) -> Calls:
    return {"modkit": lambda: s.trainer.step(s.x, s.y), **s.peers_steps}


@feature("Trainer, step on NumPy arrays")
def _(s: Subject) -> Calls:
    return {"modkit": lambda: s.trainer.step(*s.data)}


@feature("Trainer, step after `state_dict`")
def _(s: Subject) -> Calls:
    def ours() -> jax.Array:
        s.trainer.model.state_dict()
        return s.trainer.step(s.x, s.y)

    return {"modkit": ours}


@feature("Trainer, `gradients`")
def _(s: Subject) -> Calls:
    return {"modkit": lambda: s.trainer.gradients(s.x, s.y), "PyTorch": s.torch_gradients}


def _fitting(count: int, s: Subject) -> Calls:
    def loop(step: Callable[[], Any]) -> float:
        losses = [step() for _ in range(count)]
        return sum(map(float, losses)) / count

    peers = {name: partial(loop, step) for name, step in s.peers_steps.items()}
    return {"modkit": lambda: s.trainer.fit([(s.x, s.y)] * count, progress=False), **peers}


for _count in 10, 100:
    FEATURES[f"Trainer, `fit` on {_count} batches"] = partial(_fitting, _count)


@feature("Trainer, `evaluate` on 100 batches")
def _(s: Subject) -> Calls:
    params, static = eqx.partition(s.equinox, eqx.is_array)

    def loss(params: Any, x: jax.Array) -> jax.Array:
        return jax_calls.cross_entropy(jax.vmap(eqx.combine(params, static))(x), s.y)

    theirs = jax_calls.calling(loss, params, s.x)
    return {
        "modkit": lambda: s.trainer.evaluate([(s.x, s.y)] * 100),
        "Equinox": lambda: sum(map(float, [theirs() for _ in range(100)])),
    }


def _alike(action: Callable[[Any], Any], s: Subject) -> Calls:
    """For what modkit and PyTorch spell alike."""
    ours, theirs = s.fresh("modkit"), s.fresh("PyTorch")
    return {"modkit": lambda: action(ours), "PyTorch": lambda: action(theirs)}


for _name, _action in {
    "`parameters`": lambda model: len(list(model.parameters())),
    "`state_dict`": lambda model: len(model.state_dict()),
    "`state_dict` and `load_state_dict`": lambda model: model.load_state_dict(model.state_dict()),
    "`eval` and `train`": lambda model: model.eval().train().training,
    "`repr`": repr,
    "`pickle`, there and back": lambda model: len(pickle.loads(pickle.dumps(model))),
}.items():
    FEATURES[_name] = partial(_alike, _action)


@feature("`clone`")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: len(s.ours.clone()),
        "Flax": lambda: len(nnx.clone(s.flax).layers),
        "PyTorch": lambda: copy.deepcopy(s.torch),
    }


@feature("`to` bfloat16 and back")
def _(s: Subject) -> Calls:
    ours, theirs = s.fresh("modkit"), s.fresh("PyTorch")
    return {
        "modkit": lambda: ours.to(jnp.bfloat16).to(jnp.float32)[-1].bias.value,
        "PyTorch": lambda: theirs.to(torch.bfloat16).to(torch.float32),
    }


def _durably(write: Callable[[Path], None], path: Path) -> None:
    """Like ``mk.save``, it returns once the file is on the disk."""
    write(path)
    with path.open() as file:
        os.fsync(file.fileno())


@feature("`mk.save`")
def _(s: Subject) -> Calls:
    write = partial(safetensors.torch.save_model, s.torch)
    return {
        "modkit": lambda: mk.save(s.ours, s.folder / "ours"),
        "PyTorch": lambda: _durably(write, s.folder / "theirs"),
    }


@feature("`mk.load`")
def _(s: Subject) -> Calls:
    mk.save(s.ours, path := s.folder / "ours")
    return {
        "modkit": lambda: mk.load(s.ours, path),
        "PyTorch": lambda: safetensors.torch.load_model(s.torch, path),
    }


@feature("Trainer, `mk.save` and `mk.load`")
def _(s: Subject) -> Calls:
    path, model = s.folder / "run", s.fresh("PyTorch")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    in_torch.stepping(model, networks.loss(in_torch.LIBRARY, s.case), s.tensors, optimizer)()

    def ours() -> None:
        mk.save(s.trainer, path)
        mk.load(s.trainer, path)

    def theirs() -> None:
        _durably(partial(torch.save, [model.state_dict(), optimizer.state_dict()]), path)
        for part, state in zip((model, optimizer), torch.load(path), strict=True):
            part.load_state_dict(state)

    return {"modkit": ours, "PyTorch": theirs}


@feature("`mk.summary`")
def _(s: Subject) -> Calls:
    return {
        "modkit": lambda: str(mk.summary(s.ours, s.x)),
        "Flax": lambda: nnx.tabulate(s.flax, s.x),
    }


@feature("`mk.explain`")
def _(s: Subject) -> Calls:
    return {"modkit": lambda: str(mk.explain(s.ours, s.x))}


@feature("`mk.trace` of a holder's call")
def _(s: Subject) -> Calls:
    def traced() -> str:
        with mk.trace() as log:
            s.holder(s.x)
        return str(log)

    return {"modkit": traced}


@feature("`mk.export`")
def _(s: Subject) -> Calls:
    shape = jax.export.symbolic_shape(f"batch, {s.x.shape[1]}")

    def theirs() -> bytearray:
        forward = jax.jit(lambda x: jax.vmap(s.equinox)(x))
        export = jax.export.export(forward, platforms=("cpu", "cuda", "tpu"))
        return export(jax.ShapeDtypeStruct(shape, np.float32)).serialize()

    return {"modkit": lambda: mk.export(s.ours, s.x), "Equinox": theirs}
