from pathlib import Path

import numpy as np
from PIL import Image

rng = np.random.default_rng(0)
for split, count in [("train", 3), ("val", 3)]:
    for name in ["bolt", "nut", "screw", "washer"]:
        folder = Path("images") / split / name
        folder.mkdir(parents=True, exist_ok=True)
        for i in range(count):
            pixels = rng.integers(0, 256, (30, 36, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{i}.png")
