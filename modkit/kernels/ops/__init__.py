"""The operations: for each a descriptor and a reference in plain JAX."""
