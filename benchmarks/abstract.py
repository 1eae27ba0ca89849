"""The time and memory to build a Llama of 7 billion parameters under ``mk.abstract``.

    python -m benchmarks.abstract

It is the first model of its process, so nothing is cached. It needs Linux.
"""

import time

import jax

import modkit as mk
from benchmarks.memory import reset_peak, resident
from examples.llama import Config, Llama

SEVEN_BILLION = Config(32000, 4096, 11008, 34, 32, 32, tie_word_embeddings=False)


def main() -> None:
    jax.devices()
    reset_peak()
    before, start = resident("VmRSS"), time.perf_counter()
    with mk.abstract():
        model = Llama(SEVEN_BILLION)
    seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
    count = sum(parameter.size for parameter in model.parameters())
    print(f"{count / 1e9:.1f} billion parameters in {seconds:.2f} s and {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
