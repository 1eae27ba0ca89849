"""JAX's transforms, carrying buffers, random keys, checks and hooks."""
