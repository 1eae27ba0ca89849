"""A run that resumes sees the batches that an unbroken one would, from real loaders."""

import random

import grain
import numpy as np
import optax
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import modkit as mk
from modkit import nn

pytestmark = [
    pytest.mark.filterwarnings("ignore:os.fork"),  # the workers never call JAX
    pytest.mark.filterwarnings("ignore:.*use of fork"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),
]

SIZE, BATCH, EPOCHS = 12, 3, 3


class Rows:
    """Each row is its index. With ``noise``, draws from every global generator are added."""

    def __init__(self, noise=False):
        self.noise, self.reads = noise, 0

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.reads += 1
        noise = torch.rand(()).item() + np.random.rand() + random.random() if self.noise else 0
        return np.float32([int(index) + noise / 4])

    def __repr__(self):
        return "Rows"  # Grain compares this with that in its state


class Stream(data.IterableDataset):
    """A dataset that knows its own place, and counts its own epochs."""

    def __init__(self):
        self.state = {"epoch": 0, "row": 0}

    def __iter__(self):
        while self.state["row"] < SIZE:
            self.state["row"] += 1
            yield np.float32([self.state["row"] + 100 * self.state["epoch"]])
        self.state = {"epoch": self.state["epoch"] + 1, "row": 0}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def generator():
    return torch.Generator().manual_seed(random.getrandbits(30))


def plain(loader=data.DataLoader, noise=False, **options):
    return lambda: loader(Rows(noise), BATCH, shuffle=True, **options)


def sampled(sampler, loader=data.DataLoader, **options):
    return lambda: loader(Rows(), BATCH, sampler=sampler(), **options)


def in_batches(sampler, loader=data.DataLoader):
    return lambda: loader(Rows(), batch_sampler=data.BatchSampler(sampler(), BATCH, False))


def grain_dataset():
    return grain.MapDataset.source(Rows()).shuffle(seed=1).batch(BATCH).to_iter_dataset()


def grain_loader():
    sampler = grain.samplers.IndexSampler(SIZE, shuffle=True, seed=1, num_epochs=1)
    operations = [grain.transforms.Batch(BATCH)]
    return grain.DataLoader(data_source=Rows(), sampler=sampler, operations=operations)


WEIGHTS = range(1, SIZE + 1)
LOADERS = {
    "shuffled": plain(),
    "augmented": plain(noise=True),
    "generator": lambda: plain(generator=generator())(),
    "replacement": sampled(lambda: data.RandomSampler(Rows(), True, generator=generator())),
    "subset": sampled(lambda: data.SubsetRandomSampler(range(SIZE))),
    "weighted": sampled(lambda: data.WeightedRandomSampler(WEIGHTS, SIZE)),
    "distributed": in_batches(lambda: data.DistributedSampler(Rows(), 1, 0)),
    "batches": in_batches(lambda: data.WeightedRandomSampler(WEIGHTS, SIZE, False, generator())),
    "workers": plain(noise=True, num_workers=2),
    "persistent": plain(num_workers=1, persistent_workers=True),
    "persistent generator": lambda: plain(
        num_workers=1, persistent_workers=True, generator=generator()
    )(),
    "stateful": plain(StatefulDataLoader, noise=True),
    "stateful workers": plain(StatefulDataLoader, num_workers=2),
    "stateful persistent": plain(StatefulDataLoader, num_workers=1, persistent_workers=True),
    "stateful weighted": sampled(
        lambda: data.WeightedRandomSampler(WEIGHTS, SIZE), StatefulDataLoader
    ),
    "stateful subset": sampled(
        lambda: data.SubsetRandomSampler(range(SIZE), generator()),
        StatefulDataLoader,
        num_workers=1,
    ),
    "stateful distributed": sampled(
        lambda: StatefulDistributedSampler(Rows(), 1, 0), StatefulDataLoader
    ),
    "stateful batches": in_batches(lambda: data.RandomSampler(Rows()), StatefulDataLoader),
    "stateful stream": lambda: StatefulDataLoader(Stream(), BATCH),
    "grain dataset": grain_dataset,
    "grain loader": grain_loader,
}


class Watcher(mk.callbacks.Callback):
    """Keeps each batch that was trained on, and presses Ctrl-C after some steps."""

    def __init__(self, seen, stop):
        self.seen, self.stop = seen, stop

    def on_step(self, run, values):
        self.seen.append([values[str(row)] for row in range(BATCH)])
        if run.step == self.stop:
            raise KeyboardInterrupt


def loss(model, x):
    return model(x).mean(), {str(row): x[row, 0] for row in range(BATCH)}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """One Trainer serves every run, so that its step is compiled once."""
    trainer, path = mk.Trainer(nn.Linear(1, 1), optax.sgd(0.1), loss), tmp_path_factory.mktemp("s")
    mk.save(trainer, path / "start")

    def run(build, seed, checkpoint, seen, stop=None, epochs=EPOCHS, **options):
        mk.load(trainer, path / "start")
        for library in random.seed, np.random.seed, torch.manual_seed:
            library(seed)
        options |= {"checkpoint": checkpoint, "resume": True, "progress": False}
        return trainer.fit(build(), epochs, callbacks=[Watcher(seen, stop)], **options)

    return run


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_resumes_as_the_unbroken_run_goes_on(start, name, tmp_path):
    build, want, seen = LOADERS[name], [], []
    history = start(build, 0, None, want)
    for seed, stop in (0, 2), (1, 4), (2, 7):  # inside an epoch, at its last batch, in the next
        with pytest.raises(KeyboardInterrupt):
            start(build, seed, tmp_path / "run", seen, stop)
    start(build, 3, tmp_path / "run", seen, epochs=2)
    assert start(build, 4, tmp_path / "run", seen) == history
    assert seen == want


def test_a_validation_loader_that_draws_too_does_not_shift_a_resumed_run(start, tmp_path):
    options = {"validation": plain(noise=True)(), "validate_every": 3}
    build, want, seen = LOADERS["augmented"], [], []
    history = start(build, 0, None, want, **options)
    with pytest.raises(KeyboardInterrupt):
        start(build, 0, tmp_path / "run", seen, 7, **options)
    assert start(build, 1, tmp_path / "run", seen, **options) == history
    assert seen == want


def test_a_loader_with_its_own_state_does_not_read_the_done_batches_again(start, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        start(LOADERS["stateful"], 0, tmp_path / "run", [], 3)
    rows = Rows(noise=True)
    start(lambda: StatefulDataLoader(rows, BATCH, shuffle=True), 1, tmp_path / "run", [], epochs=1)
    assert rows.reads == BATCH


def test_a_grain_iterator_resumes_in_place_of_its_dataset(start, tmp_path):
    want, seen = [], []
    start(grain_dataset, 0, None, want, epochs=1)
    with pytest.raises(KeyboardInterrupt):
        start(lambda: iter(grain_dataset()), 0, tmp_path / "run", seen, 2, epochs=1)
    start(lambda: iter(grain_dataset()), 1, tmp_path / "run", seen, epochs=1)
    assert seen == want


def test_a_batch_sampler_is_reshuffled_across_calls_of_fit():
    trainer, seen = mk.Trainer(nn.Linear(1, 1), optax.sgd(0.1), loss), []
    loader = LOADERS["distributed"]()
    for epochs in 1, 2:
        trainer.fit(loader, epochs, callbacks=[Watcher(seen, None)], progress=False)
    sampler, want = data.DistributedSampler(Rows(), 1, 0), []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        want += sampler
    assert np.ravel(seen).tolist() == want
