"""Times mypy with the plugin against mypy without it: cold, warm and after edits.

The project is a user's: a small CNN in a holder, and a file of sizes that it imports. Each figure
is the fastest of several runs, taken in turns.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
RATIO, SECONDS = 1.15, 0.15
"""The plugin may cost this much on the small CNN, by either measure."""
DEEP = "10x the layers, edited"

SIZES = "def width() -> int:\n    return 64 + 0 * {edit}\n"
MODEL = """\
import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn
from sizes import width


class Block(mk.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        self.conv1 = nn.Conv2d(c_in, c_out, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(c_out)
        self.conv2 = nn.Conv2d(c_out, c_out, 3, padding=1)
        self.skip = nn.Conv2d(c_in, c_out, 1, stride=2)

    def forward(self, x: jax.Array) -> jax.Array:
        return jax.nn.relu(self.conv2(jax.nn.relu(self.norm(self.conv1(x)))) + self.skip(x))


class CNN(mk.Module):
    def __init__(self, classes: int) -> None:
        self.body = nn.Sequential(Block(3, 16), nn.MaxPool2d(2), Block(16, 32), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(512, width()), nn.ReLU(), nn.Linear(64, classes))

    def forward(self, x: jax.Array) -> jax.Array:
        return self.head(self.body(x))


class Net(mk.ModuleHolder[CNN]): ...


Net(10)(jnp.ones(({edit} + 1, 3, 32, 32)))
"""
_BLOCKS = "".join(f"Block({width}, {width + 1}), " for width in range(16, 36))
DEEP_MODEL = MODEL.replace("Block(16, 32),", f"{_BLOCKS}Block(36, 512),")


class Project:
    """A folder with the sources, and a cache for each configuration."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.edits = folder, 0
        config = (ROOT / "examples" / "mypy.ini").read_text()
        (folder / "plugin.ini").write_text(config)
        (folder / "plain.ini").write_text(config.replace("plugins", "# plugins"))
        self.edit("sizes.py", SIZES)
        self.edit("model.py", MODEL)

    def edit(self, name: str, template: str) -> None:
        # mypy misses an edit that keeps both a file's size and the second of its last change.
        self.edits += 1
        (self.folder / name).write_text(template.format(edit=self.edits) + "#" * self.edits)

    def clear(self) -> None:
        for cache in self.folder.glob("cache-*"):
            shutil.rmtree(cache)

    def check(self, config: str) -> float:
        options = ["--config-file", f"{config}.ini", "--cache-dir", f"cache-{config}"]
        # Without the plugin, a Sequential returns Any.
        command = [sys.executable, "-m", "mypy", *options, "--no-warn-return-any", "model.py"]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - start


def compare(project: Project, change: Callable[[], None], runs: int) -> tuple[float, float]:
    """The seconds without the plugin and with it, after this change."""
    pairs = []
    for _ in range(runs):
        change()
        pairs.append((project.check("plain"), project.check("plugin")))
    return min(plain for plain, _ in pairs), min(plugin for _, plugin in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold-runs", type=int, default=2)
    parser.add_argument("--runs", type=int, default=5, help="of each of the other cases")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        cases: dict[str, tuple[Callable[[], None], int]] = {
            "cold": (project.clear, arguments.cold_runs),
            "warm": (lambda: None, arguments.runs),
            "the model edited": (lambda: project.edit("model.py", MODEL), arguments.runs),
            "a body in another file": (lambda: project.edit("sizes.py", SIZES), arguments.runs),
            DEEP: (
                lambda: project.edit("model.py", DEEP_MODEL),
                arguments.runs,
            ),
        }
        print(f"{'':24}{'plain':>8}{'plugin':>8}{'ratio':>7}{'extra':>8}")
        missed = False
        for name, (change, runs) in cases.items():
            plain, plugin = compare(project, change, runs)
            over = name != DEEP and plugin > max(RATIO * plain, plain + SECONDS)
            missed |= over
            figures = f"{plain:7.2f}s{plugin:7.2f}s{plugin / plain:7.2f}{plugin - plain:+7.2f}s"
            print(f"{name:24}{figures}{'  over the limit' * over}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
