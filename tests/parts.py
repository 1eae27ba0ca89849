"""``pytest --part``: the tests that each of the Makefile's targets runs. By default all run."""

import os
import zlib
from collections import defaultdict

import jax
import pytest

ONE_IN = 5
VERSION_BOUND = ("core", "inspection", "kernels", "mypy_plugin", "training")
"""The folders whose code leans on details of JAX, XLA, mypy or Python that releases change."""
QUICK_COMPILING = "--xla_backend_optimization_level=0"
"""The quick part's time is mostly compiling, which these halve. The other parts run without."""
if jax.__version_info__ < (0, 11):
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=["quick", "sweeps", "newest"],
        help="quick: all but the sweeps, and a sample of each sweep's cases; sweeps: what quick "
        "leaves; newest: of quick, what depends on a library's version and a sample of the rest",
    )


def pytest_configure(config):
    if config.getoption("part") == "quick":
        os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)


def sample(items):
    """One in ``ONE_IN``, rounded up. It is the same on every machine."""
    ranked = sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode()))
    return ranked[: -(-len(ranked) // ONE_IN)]


def quick(items):
    chosen, sweeps = [], defaultdict(list)
    for item in items:
        is_sweep = item.get_closest_marker("sweep")
        (sweeps[item.path, item.originalname] if is_sweep else chosen).append(item)
    return {*chosen, *(item for cases in sweeps.values() if cases[1:] for item in sample(cases))}


def newest(items):
    chosen, files = [], defaultdict(list)
    for item in quick(items):
        (chosen if item.nodeid.split("/")[1] in VERSION_BOUND else files[item.path]).append(item)
    return {*chosen, *(item for tests in files.values() for item in sample(tests))}


PARTS = {"quick": quick, "sweeps": lambda items: set(items) - quick(items), "newest": newest}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if part := config.getoption("part"):
        chosen = PARTS[part](items)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]
