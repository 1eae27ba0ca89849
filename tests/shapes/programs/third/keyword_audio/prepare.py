"""Writes stereo tones as WAV files, one folder for each keyword."""

from pathlib import Path

import numpy as np
from scipy.io import wavfile

RATE = 800
rng = np.random.default_rng(0)
for index, word in enumerate(["yes", "no", "up", "down", "stop"]):
    folder = Path("clips") / word
    folder.mkdir(parents=True, exist_ok=True)
    for take in range(3):
        t = np.arange(rng.integers(150, 260)) / RATE
        tone = np.sin(2 * np.pi * 40 * (index + 1) * t)
        stereo = np.stack([tone, 0.5 * tone], axis=1) + rng.normal(0, 0.05, (len(t), 2))
        wavfile.write(folder / f"{take}.wav", RATE, stereo.astype(np.float32))
