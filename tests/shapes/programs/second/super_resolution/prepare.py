import os

import numpy as np
from PIL import Image

os.makedirs("photos/all", exist_ok=True)
for n in range(4):
    noise = np.random.default_rng(n).integers(256, size=(25, 32, 3), dtype=np.uint8)
    Image.fromarray(noise).save(f"photos/all/{n}.jpg")
