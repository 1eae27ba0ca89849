"""Applies an Optax optimizer to the trainable parameters."""
