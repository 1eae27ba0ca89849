import socket
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def start(folder, example, *arguments):
    command = [sys.executable, EXAMPLES / example, *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def test_the_character_gpt_trains_resumes_and_samples(tmp_path):
    (tmp_path / "text").write_text("the cat sat on the mat. " * 40)
    for epochs in 1, 2:
        run = start(tmp_path, "char_gpt.py", "text", "--epochs", epochs, "--batches", 70)
        heading, sample = run.communicate()[0].split("\n", 1)
        assert (run.returncode, heading) == (0, f"After {70 * epochs} steps:")
    assert sample.count("cat sat on the") > 8


def test_two_processes_reach_the_same_loss(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    runs = [start(tmp_path, "several_machines.py", address, 2, rank) for rank in range(2)]
    try:
        first, second = (run.communicate(timeout=240)[0].splitlines()[-1] for run in runs)
    finally:
        for run in runs:
            run.kill()
    assert first == second
    assert float(first.split()[1]) < 0.5
    assert (tmp_path / "several_machines.safetensors").exists()
