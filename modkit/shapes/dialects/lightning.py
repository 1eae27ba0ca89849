"""Lightning: ``Trainer.fit`` gives each loader's batches to the module's steps."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from modkit.shapes.dialects.torch.tensors import TORCH
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.objects import ABSENT, Function, Instance, Many, Maybe, Partial, is_module
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Value
from modkit.shapes.eval import attributes, calls, loops, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, ignore, implements
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.machine import Machine

_HOME = re.compile(r"^(pytorch_lightning|lightning\.pytorch)\b")
_CHANGING_HOOK = re.compile(r"on_\w+_(start|transfer)|transfer_batch_to_device|configure_model")
_STATE = "hparams trainer device dtype logger current_epoch global_step global_rank local_rank"
_STEPS = {"train": "training_step", "val": "validation_step"}


def _save_hyperparameters(m: Machine, self: Instance, *chosen: Value, **options: Value) -> None:
    """Keep the constructor's arguments as ``hparams``, if they are all in the caller's frame."""
    caller = m.frame.function
    if caller is not None and caller.owner is self.cls and not chosen:
        names = calls.signature_of(caller.node, False).names[1:]
        given = {name: m.frame.scope.get(name, UNKNOWN) for name in names}
        m.heap.set(self.attrs, "hparams", m.call(External("types.SimpleNamespace"), **given))


_METHODS: dict[str, Callable[..., Value]] = {
    "save_hyperparameters": _save_hyperparameters,
    "prepare_data": ignore,
    "setup": ignore,
}
_ATTRIBUTES = dict.fromkeys(_STATE.split(), UNKNOWN)
CLASSES["lightning.LightningDataModule"] = NativeClass(_METHODS, attributes=_ATTRIBUTES)
CLASSES["lightning.LightningModule"] = NativeClass(
    _METHODS | dict.fromkeys(("log", "log_dict", "print", "manual_backward"), ignore),
    ("torch.nn.Module",),
    attributes=_ATTRIBUTES,
)


@dataclass(eq=False)
class _Trainer(Custom):
    def attribute(self, m: object, name: str) -> Value:
        return Builtin(_fit) if name == "fit" else UNKNOWN


@implements("lightning", "Trainer")
def _trainer(m: Machine, callbacks: Value = None, precision: Value = 32, **options: Value) -> Value:
    """A trainer, unless a user's callback may change the model or a precision casts the batch."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    is_plain = precision in (16, 32, "32-true", "16-mixed", "bf16-mixed")
    return _Trainer() if is_plain and Instance not in map(type, listed) else UNKNOWN


def _fit(
    m: Machine,
    model: Value,
    train_dataloaders: Value = None,
    val_dataloaders: Value = None,
    datamodule: Value = None,
    **options: Value,
) -> Value:
    if attributes.special(m, train_dataloaders, "train_dataloader") is not ABSENT:
        datamodule, train_dataloaders = train_dataloaders, None
    owners = [model] if datamodule is None else [datamodule, model]
    if not is_module(model) or not all(map(_is_followed, owners)):
        return escape(m, *owners)
    for owner in owners:
        m.call(attributes.get(m, owner, "prepare_data"))
        m.call(attributes.get(m, owner, "setup"), stage="fit")
    m.call(attributes.get(m, model, "train"), Maybe())
    for stage, loader in {"train": train_dataloaders, "val": val_dataloaders}.items():
        make = attributes.special(m, owners[0], f"{stage}_dataloader")
        if loader is None and make is not ABSENT:
            loader = m.call(make)
        _run_steps(m, model, _STEPS[stage], loader)
    return None


def _is_followed(owner: Value) -> bool:
    """Whether this is a known object with no hook that may change the model or its batches."""
    return type(owner) is Instance and not any(
        _CHANGING_HOOK.fullmatch(name) for cls in owner.cls.mro for name in cls.scope
    )


def _run_steps(m: Machine, model: Instance, name: str, loader: Value) -> None:
    step = model.cls.find(name)
    if type(step) is not Function or loader is None:
        return
    if type(loader) is not Instance:  # Several loaders are combined in ways that are not followed.
        forget(m, Partial(step, model))
        return
    index = [UNKNOWN] * (len(step.node.args.args) > 2)

    def body(batch: Value) -> None:
        m.call(step, model, batch, *index)

    loops.for_each(m, [Many(sequences.any_item(sequences.items_of(m, loader)))], body)


DIALECT = Dialect(arrays=TORCH, canonical=lambda name: _HOME.sub("lightning", name))
