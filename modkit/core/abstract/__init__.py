"""Runs a model on types in place of arrays."""
