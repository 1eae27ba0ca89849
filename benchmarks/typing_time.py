"""Times mypy with the plugin against mypy without it: cold, warm and after edits.

    python -m benchmarks.typing_time [FOLDER...]

Each folder is a training project of several files, with a model.py and a data.py. The default is
those that the shape checker is scored on. A figure is the fastest of several runs, taken in turns.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "tests" / "shapes" / "programs" / "first"
COLD_RATIO, EDIT_SECONDS = 1.15, 0.3
"""The plugin may cost this much."""


class Workspace:
    """A copy of one project at a time, and a cache for each configuration."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.sources, self.edits = folder, folder / "project", 0
        config = (ROOT / "examples" / "mypy.ini").read_text()
        (folder / "plugin.ini").write_text(config)
        (folder / "plain.ini").write_text(config.replace("plugins", "# plugins"))

    def open(self, project: Path) -> None:
        shutil.rmtree(self.sources, ignore_errors=True)
        shutil.copytree(project, self.sources)

    def edit(self, name: str) -> None:
        self.edits += 1
        with (self.sources / name).open("a") as file:
            file.write(f"assert {self.edits}\n")

    def clear(self) -> None:
        for cache in self.folder.glob("cache-*"):
            shutil.rmtree(cache)

    def check(self, config: str) -> float:
        options = ["--config-file", f"../{config}.ini", "--cache-dir", f"../cache-{config}"]
        command = [sys.executable, "-m", "mypy", *options, "."]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=self.sources, capture_output=True, text=True)
        if done.returncode > 1:  # 1 is for type errors, which projects as people write them have
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - start


def compare(workspace: Workspace, change: Callable[[], None], runs: int) -> tuple[float, float]:
    """The seconds without the plugin and with it, after this change."""
    pairs = []
    for _ in range(runs):
        change()
        pairs.append((workspace.check("plain"), workspace.check("plugin")))
    return min(plain for plain, _ in pairs), min(plugin for _, plugin in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", type=Path, default=sorted(PROGRAMS.iterdir()))
    parser.add_argument("--cold", type=int, default=1, help="how many projects are timed cold")
    parser.add_argument("--runs", type=int, default=3, help="of each of the other cases")
    options = parser.parse_args()
    print(f"{'':40}{'plain':>8}{'plugin':>8}{'ratio':>7}{'extra':>8}")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        for number, project in enumerate(options.projects):
            workspace.open(project)
            cases = {"cold": workspace.clear} if number < options.cold else {}
            cases["warm"] = lambda: None
            cases |= {f"{n} edited": partial(workspace.edit, n) for n in ("model.py", "data.py")}
            for name, change in cases.items():
                is_cold = name == "cold"
                plain, plugin = compare(workspace, change, 1 if is_cold else options.runs)
                over = plugin > (COLD_RATIO * plain if is_cold else plain + EDIT_SECONDS)
                missed |= over
                case = f"{project.name}, {name}"
                figures = f"{plain:7.2f}s{plugin:7.2f}s{plugin / plain:7.2f}{plugin - plain:+7.2f}s"
                print(f"{case:40}{figures}{'  over the limit' * over}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
