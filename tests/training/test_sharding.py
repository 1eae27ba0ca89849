import socket

import pytest

import modkit as mk
from tests.training import on_devices, runs

PRELUDE = "from tests.training import on_devices; on_devices."


def test_four_devices_train_as_one_does(tmp_path):
    assert runs.start(f"{PRELUDE}four_devices({str(tmp_path)!r})", devices=4).wait() == 0


@pytest.mark.sweep
def test_two_processes_train_as_one_does(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    children = [
        runs.start(f"{PRELUDE}one_of_two_processes({rank}, {port}, {str(tmp_path)!r})", devices=2)
        for rank in range(2)
    ]
    try:
        assert [child.wait(timeout=240) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
            child.wait()
    alone, _ = on_devices.trained(runs.model())
    for name in "replicated", "sharded":
        model = runs.model(seed=3)
        mk.load(model, tmp_path / name)
        on_devices.assert_same(model, alone.model)
