import json
from pathlib import Path

import numpy as np

vocab_size = json.loads(Path("config.json").read_text())["vocab_size"]
np.random.default_rng(0).integers(vocab_size, size=600).astype(np.uint16).tofile("train.bin")
