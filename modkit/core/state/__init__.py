"""State under JAX's transforms: cells, random keys, checks, and the scopes that carry them."""
