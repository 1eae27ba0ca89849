"""Writes a made-up table of customers: categories, numbers, and whether they left."""

import json
from pathlib import Path

import numpy as np

schema = json.loads(Path("schema.json").read_text())
rng, rows = np.random.default_rng(0), 48
columns = [rng.integers(count, size=rows) for count in schema["categorical"].values()]
columns += [rng.gamma(2.0, size=rows) for _ in schema["numeric"]]
columns.append(rng.random(rows) < 0.3)
header = ",".join([*schema["categorical"], *schema["numeric"], "churned"])
np.savetxt("customers.csv", np.column_stack(columns), "%g", ",", header=header, comments="")
