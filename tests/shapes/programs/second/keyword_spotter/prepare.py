import numpy as np

rng = np.random.default_rng(3)
np.save("mels.npy", rng.normal(size=(18, 40, 13)).astype(np.float32))  # clip, frame, band
np.save("labels.npy", rng.integers(0, 6, size=18))
