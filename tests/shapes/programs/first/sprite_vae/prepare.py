import numpy as np

rng = np.random.default_rng(0)
sprites = (rng.random((21, 16, 16)) > 0.7).astype(np.uint8) * 255
np.savez("sprites.npz", images=sprites)
