import json
import subprocess
import sys
from pathlib import Path


def test_the_models_benchmark_runs_every_library_and_saves_what_it_prints(tmp_path):
    def run(module, *arguments):
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    saved = tmp_path / "figures.json"
    printed = run("models", "MLP small", "--rounds", "1", "--output", saved)
    figures = json.loads(saved.read_text())["cases"]["MLP small"]
    assert list(figures["step"]) == ["modkit", "Flax", "Equinox", "PyTorch"]
    assert run("tables", saved) == printed
