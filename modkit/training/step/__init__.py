"""A training step: traced from the loss, compiled, and run without waiting for it."""
