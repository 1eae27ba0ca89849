"""A package's lazy exports, and what to write in place of a name that it lacks."""

import difflib
import importlib
from collections.abc import Callable
from typing import Any

import lazy_loader

_PACKAGES = {"modkit": "mk", "modkit.nn": "nn", "modkit.nn.functional": "nn.functional"}

_FROM_OTHER_LIBRARIES = {
    "DataParallel": "give mk.Trainer a mesh",
    "Dense": "use nn.Linear(in_features, out_features)",
    "LinearCrossEntropyOptions": "leave it out: the loss always works in blocks",
    "SyncBatchNorm": "use nn.BatchNorm2d, whose statistics on a mesh are the whole batch's",
    "Tensor": "use jax.Array",
    "compile": "use mk.ModuleHolder(model)",
    "jit": "use mk.ModuleHolder(model)",
    "manual_seed": "use mk.seed",
    "no_grad": "a call records no graph, so leave it out; in a loss, use jax.lax.stop_gradient",
    "optim": "optimizers come from Optax, as in mk.Trainer(model, optax.adam(1e-3), loss_fn)",
    "tensor": "use jax.numpy.asarray",
    "utils": "clip gradients with optax.clip_by_global_norm, and give fit any iterable of batches",
}


def attach(
    package: str, file: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The package's ``__getattr__``, ``__dir__`` and ``__all__``, from its stub."""
    load, listing, names = lazy_loader.attach_stub(package, file)

    def get(name: str) -> Any:
        if name in names:
            return load(name)
        cure = "" if name.startswith("_") else _cure(name)
        raise AttributeError(f"{package} has no {name!r}{cure}")

    return get, listing, names


def _cure(name: str) -> str:
    if name in _FROM_OTHER_LIBRARIES:
        return f": {_FROM_OTHER_LIBRARIES[name]}"
    if name.startswith("Lazy"):
        return (
            f": use nn.{name.removeprefix('Lazy')}, and give it its input's size. "
            "With a wrong one, mypy or `modkit check` tells the right one"
        )
    known = {
        export: f"{short}.{export}"
        for package, short in _PACKAGES.items()
        for export in importlib.import_module(package).__all__
    }
    if name in known:
        return f": use {known[name]}"
    # Capitals are ignored, except the first, which tells a layer from its function.
    spellings = {export[0] + export[1:].lower(): full for export, full in known.items()}
    near = difflib.get_close_matches(name[:1] + name[1:].lower(), spellings, n=1, cutoff=0.8)
    return f". Did you mean {spellings[near[0]]}?" if near else ""
