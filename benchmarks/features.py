"""Times each feature beside its fastest peer, as a model grows: python -m benchmarks.features

The usual model is an MLP of 10 layers of 128. The others have ten times its layers, or ten times
its parameters in as many layers. A time that grows more than tenfold grows faster than its job.
benchmarks.typing_time does the same for mypy.
"""

import argparse
import tempfile
from pathlib import Path

import jax

from benchmarks import tables
from benchmarks.feature_calls import FEATURES, Calls, Subject
from benchmarks.timing import interleaved
from benchmarks.zoo import in_torch
from benchmarks.zoo.cases import stack

SIZES = {"usual": stack(10, 128), "10x layers": stack(100, 128), "10x parameters": stack(10, 405)}


def cell(calls: Calls, rounds: int) -> str:
    """modkit's milliseconds, and its fastest peer's."""
    times = interleaved(calls, rounds, burst=0.02, wait=jax.block_until_ready)
    ours = tables.number(1e3 * times.pop("modkit"))
    if not times:
        return ours
    peer = min(times, key=times.__getitem__)
    return f"{ours} / {tables.number(1e3 * times[peer])} {peer}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only features with one of these")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    in_torch.start()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}.\n")
    print(tables.markdown(["ms, modkit / the fastest peer", *SIZES], []))
    with tempfile.TemporaryDirectory() as folder:
        subjects = [Subject(case, Path(folder)) for case in SIZES.values()]
        for name, feature in FEATURES.items():
            if any(word in name for word in options.words):
                cells = [cell(feature(subject), options.rounds) for subject in subjects]
                print(tables.row([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
