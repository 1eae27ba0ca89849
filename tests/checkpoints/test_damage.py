"""A damaged file gives the right values or a CheckpointError, and never anything else."""

import numpy as np
import optax
import pytest

import modkit as mk
from modkit.errors import CheckpointError
from tests.checkpoints.subjects import Bag, bits
from tests.core.models import Counter, call


def bag(n):
    # Like shapes and sizes, so that one changed digit or letter can still make a sound header.
    return Bag(b=np.float32([n, 2]), c=np.float32([3, n]), i=np.int32([[n], [4]]))


def trainer(n):
    trainer = mk.Trainer(Counter(), optax.sgd(0.1, momentum=0.9), call)
    for _ in range(n):
        trainer.step(np.float32(1))
    return trainer


def flipped(data, bit):
    copy = bytearray(data)
    copy[bit // 8] ^= 1 << bit % 8
    return copy


def survivors(build, damage, path):
    """How many of the damaged versions of a file load. Those must be right."""
    saved, target = build(1), build(0)
    mk.save(saved, path)
    right, before, data, count = bits(saved), bits(target), path.read_bytes(), 0
    with path.open("r+b", buffering=0) as file:
        for version in damage(data):
            file.seek(0)
            file.write(version)
            file.truncate()
            try:
                mk.load(target, path, strict=False)  # so that only the file's checks can refuse
            except CheckpointError:
                continue
            assert bits(target) == right
            target, count = build(0), count + (version != data)
            before = bits(target)
    assert bits(target) == before
    return count


@pytest.mark.sweep
@pytest.mark.parametrize("build", [bag, trainer])
def test_every_flipped_bit_is_refused(build, tmp_path):
    def damage(data):
        return (flipped(data, bit) for bit in range(8 * len(data)))

    assert survivors(build, damage, tmp_path / "file") == 0


@pytest.mark.parametrize("build", [bag, trainer])
def test_every_truncation_and_a_longer_file_are_refused(build, tmp_path):
    def damage(data):
        return [data + b"\0", *(data[:size] for size in range(len(data)))]

    assert survivors(build, damage, tmp_path / "file") == 0


@pytest.mark.parametrize("build", [bag, trainer])
def test_random_damage_gives_nothing_wrong(build, tmp_path):
    rng = np.random.default_rng(0)

    def damage(data):
        yield data
        for _ in range(300):
            start, other = rng.integers(len(data), size=2)
            size = int(rng.integers(1, 17))
            head, tail = data[:start], data[start + size :]
            for patch in (rng.bytes(size), bytes(size), data[other : other + size], b""):
                yield head + patch + tail

    survivors(build, damage, tmp_path / "file")


def large(n):
    """Two blocks of the checksum, the second with a remainder."""
    return Bag(a=np.random.default_rng(n).random(2**20 + 5001, np.float32), b=np.full(5000, 2.0))


def test_damage_anywhere_in_a_large_tensor_is_refused(tmp_path):
    def swapped(data, first, second, size):
        copy = bytearray(data)
        copy[first : first + size] = data[second : second + size]
        copy[second : second + size] = data[first : first + size]
        return copy

    def damage(data):
        start, row = 8 + int.from_bytes(data[:8], "little"), 8 * 1023
        for byte in [*range(start, len(data), len(data) // 20), len(data) - 20001, len(data) - 1]:
            yield flipped(data, 8 * byte + byte % 8)
        for distance, size in [(4, 4), (8, 8), (row, 8), (row, row), (4096, 4096), (513 * row, 8)]:
            yield swapped(data, start, start + distance, size)
        for end in (start + 2**16, len(data) - 4096, len(data)):
            yield data[: end - 4096] + bytes(4096) + data[end:]

    assert survivors(large, damage, tmp_path / "file") == 0
