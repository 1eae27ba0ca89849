"""Whatever happens to a save, the previous file or the new one is there."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import modkit as mk
from modkit.checkpoints.replacing import replacing
from tests.checkpoints.crashing import version, version_in
from tests.checkpoints.subjects import run_script


@pytest.mark.sweep
def test_neither_kills_nor_a_full_disk_lose_the_file(tmp_path):
    report = json.loads(run_script("tests.checkpoints.crashing", tmp_path))
    kills, full_disk = report["kills"], report["full_disk"]
    assert len(kills["versions"]) == 200
    assert set(kills["versions"]) == {1, 2}  # killed both before the rename and after it
    assert kills["most_left"] == 1
    assert "File too large" in full_disk["error"]
    assert (full_disk["version"], full_disk["files"]) == (1, ["model"])


def test_ctrl_c_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    mk.save(version(1), path := tmp_path / "model")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mk.save(version(2), path)
    assert version_in(path, version(0)) == 1
    assert list(tmp_path.iterdir()) == [path]


def test_the_data_is_flushed_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, flushes = tmp_path / "model", []
    monkeypatch.setattr(os, "fsync", lambda fd: flushes.append((os.fstat(fd), path.exists())))
    mk.save(version(1), path)
    assert [(status.st_ino, there) for status, there in flushes] == [
        (path.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]


def test_a_disk_without_modes_or_flushes_of_folders_takes_a_save(tmp_path, monkeypatch):
    def chmod(*args, **kwargs):
        raise OSError(errno.EPERM, "as on FAT")

    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), tmp_path.stat()):
            raise OSError(errno.EINVAL, "as on SMB")

    monkeypatch.setattr(os, "chmod", chmod)
    monkeypatch.setattr(os, "fsync", fsync)
    mk.save(version(1), tmp_path / "file")
    assert version_in(tmp_path / "file", version(0)) == 1


def test_a_save_under_way_is_left_alone_by_another(tmp_path):
    with replacing(path := tmp_path / "model") as draft:
        draft.write_text("slow")
        os.utime(draft.parent, (0, 0))
        mk.save(version(1), path)
    assert path.read_text() == "slow"


def test_what_was_left_of_another_file_goes_after_a_day(tmp_path):
    old, recent, foreign = (tmp_path / f".{n}.partial" for n in ("modkit-0-a", "modkit-0-b", "c"))
    for folder in (old, recent, foreign):
        folder.mkdir()
        (folder / "draft").touch()
    for folder in (old, foreign):
        os.utime(folder, (0, 0))
    mk.save(version(1), path := tmp_path / "model")
    assert set(tmp_path.iterdir()) == {path, recent, foreign}


def test_a_file_can_be_loaded_while_it_is_replaced(tmp_path):
    def keep_replacing():
        for n in range(100):
            with replacing(path) as draft:
                draft.write_bytes(files[n % 2])

    path, files, probe = tmp_path / "model", [], version(0)
    for n in (1, 2):
        mk.save(version(n), path)
        files.append(path.read_bytes())
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_replacing)
        while not writer.done():
            assert version_in(path, probe) in (1, 2)
    writer.result()
